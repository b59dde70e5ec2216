//! Taking back what a guest has done.
//!
//! A VM that has a [`journal`](crate::Builder::journal) saves there whatever its guest is about to
//! overwrite, in its shares and on its lasting disk. Once the VM has stopped, both can be returned
//! to any [checkpoint](crate::Vm::checkpoint). `examples/undo.rs` shows it all.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use clawk_devices::blk::{Disk, Durability};
pub use clawk_fs::Journal;
pub use clawk_fs::{Change, History, Obstacle, RollbackOptions, Unrestored, Version};
use clawk_fs::{DiskJournal, Export};

use crate::{Error, Image, Vm};
use clawk_message::Context;

/// Sees to it that there is a checkpoint to record under.
pub(crate) fn begin(journal: Journal) -> Result<Journal, Error> {
    if journal.checkpoints().context("open the journal")?.is_empty() {
        journal.checkpoint().context("open the journal")?;
    }
    Ok(journal)
}

impl Vm {
    /// Takes a checkpoint of the shares and the disk together, and returns its number.
    pub fn checkpoint(&self) -> Result<u64, Error> {
        let none = || Error::Invalid("a checkpoint needs a journal; see `Builder::journal`".into());
        let journal = self.parts.journal.as_ref().ok_or_else(none)?;
        self.while_still(|| Ok(journal.checkpoint().context("take a checkpoint")?))
    }
}

/// What the guest has changed in the shared `folders` since the checkpoint `since`. Their paths must
/// be free of symlinks, as those from [`Share::host_folders`](crate::Share::host_folders) are.
pub fn history(journal: &Journal, folders: &[PathBuf], since: u64) -> Result<History, Error> {
    let exports = Export::of_real_folders(folders).context("read the journal")?;
    Ok(History::read(journal, exports, since).context("read the journal")?)
}

fn open_disk(image: &Image, disk: &Path) -> io::Result<Disk> {
    let overlay = File::options().read(true).write(true).open(disk)?;
    Disk::open(File::open(image.disk())?, overlay, Durability::Lasting)
}

/// Returns the `disk` that was made on `image` to the checkpoint `since`. Take a checkpoint first:
/// going back to that one undoes this. If the journal is damaged, the disk is left as it is.
pub fn roll_back_disk(
    journal: &Journal,
    image: &Image,
    disk: &Path,
    since: u64,
) -> Result<(), Error> {
    let outcome = open_disk(image, disk)
        .and_then(|mut disk| DiskJournal::roll_back(journal, &mut disk, since));
    Ok(outcome.context(format_args!("roll back the disk {}", disk.display()))?)
}

/// Like [`roll_back_disk`], but saves nothing, so it needs no room and cannot be undone. Later
/// checkpoints no longer describe the disk.
pub fn roll_back_disk_for_good(
    journal: &Journal,
    image: &Image,
    disk: &Path,
    since: u64,
) -> Result<(), Error> {
    let outcome = open_disk(image, disk)
        .and_then(|mut disk| DiskJournal::roll_back_for_good(journal, &mut disk, since));
    Ok(outcome.context(format_args!("roll back the disk {}", disk.display()))?)
}
