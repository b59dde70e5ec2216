//! Taking back what a guest has done.
//!
//! A VM that has a [`journal`](crate::Builder::journal) saves there whatever its guest is about to
//! overwrite, in its shares and on its lasting disk. Once the VM has stopped, both can be returned
//! to any [checkpoint](crate::Vm::checkpoint). `examples/undo.rs` shows it all.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

pub use clawk_devices::Journal;
use clawk_devices::blk::{Disk, Durability};
use clawk_devices::fs::Export;
pub use clawk_devices::fs::{Change, History, Version};

use crate::error::Context;
use crate::{Error, Image, Vm};

/// Sees to it that there is a checkpoint to record under.
pub(crate) fn begin(journal: Journal) -> Result<Journal, Error> {
    let first = |found: Vec<u64>| found.is_empty().then(|| journal.checkpoint()).transpose();
    journal.checkpoints().and_then(first).context("open the journal").map(|_| journal)
}

impl Vm {
    /// Takes a checkpoint of the shares and the disk together, and returns its number.
    pub fn checkpoint(&self) -> Result<u64, Error> {
        let none = || Error::Invalid("a checkpoint needs a journal; see `Builder::journal`".into());
        let journal = self.parts.journal.as_ref().ok_or_else(none)?;
        self.while_still(|| journal.checkpoint().context("take a checkpoint"))
    }
}

/// What the guest has changed in the shared `folders` since the checkpoint `since`. Their paths must
/// be free of symlinks, as those from [`Share::host_folders`](crate::Share::host_folders) are.
pub fn history(journal: &Journal, folders: &[PathBuf], since: u64) -> Result<History, Error> {
    let open = |folder: &PathBuf| match Export::new("share", folder)? {
        export if export.host_folder() == folder => Ok(export),
        _ => Err(io::Error::other(format!("{} now leads elsewhere", folder.display()))),
    };
    let exports = folders.iter().map(open).collect::<io::Result<_>>();
    exports.and_then(|exports| History::read(journal, exports, since)).context("read the journal")
}

/// Returns the `disk` that was made on `image` to the checkpoint `since`. Take a checkpoint first:
/// going back to that one undoes this.
pub fn roll_back_disk(
    journal: &Journal,
    image: &Image,
    disk: &Path,
    since: u64,
) -> Result<(), Error> {
    let roll_back = || {
        let overlay = File::options().read(true).write(true).open(disk)?;
        Disk::open(File::open(image.disk())?, overlay, Durability::Lasting)?
            .roll_back(journal, since)
    };
    roll_back().context(format_args!("roll back the disk {}", disk.display()))
}
