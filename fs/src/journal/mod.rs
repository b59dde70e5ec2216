//! Checkpoints: the devices save what the guest is about to change, so that it can be put back.
//!
//! ```text
//! N/            what was overwritten between checkpoint N and the next
//! N/newest      is removed to tell the devices, in whatever process, that there is a newer one
//! N/files.K     a log of the shares' changes; each writer starts its own
//! N/disk.K      a log of the disk's old clusters
//! N/kept/       the old contents of files
//! ```
//!
//! Old data is written before the change is made, so the journal survives the death of any
//! process. It is synced before each of the guest's own syncs is answered.

mod disk;
mod format;
mod log;

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

pub use self::disk::DiskJournal;
pub(crate) use self::log::{Damage, Log, Stream, sync_folder};

const NEWEST: &str = "newest";

/// A folder of checkpoints. Its owner sees to it that one caller at a time adds or forgets them.
#[derive(Clone, Debug)]
pub struct Journal {
    folder: PathBuf,
    pub(crate) limit: u64,
}

impl Journal {
    /// The journal in `folder`, in which the guest may overwrite `limit` bytes of the shares' old data
    /// between two checkpoints. What it deletes is kept too, and does not count.
    pub fn new(folder: PathBuf, limit: u64) -> Self {
        Self { folder, limit }
    }

    /// The folder itself.
    pub fn path(&self) -> &Path {
        &self.folder
    }

    /// The folder of one checkpoint. Callers may keep files of their own there.
    #[doc(hidden)]
    pub fn folder_of(&self, checkpoint: u64) -> PathBuf {
        self.folder.join(checkpoint.to_string())
    }

    /// The numbers of the checkpoints, oldest first.
    pub fn checkpoints(&self) -> io::Result<Vec<u64>> {
        numbers_in(&self.folder, "")
    }

    /// Takes a checkpoint, and returns its number. It misses what a running guest has not written out.
    pub fn checkpoint(&self) -> io::Result<u64> {
        self.checkpoint_with(|_| Ok(()))
    }

    /// Likewise. `add_files` may add files to its folder first.
    #[doc(hidden)]
    pub fn checkpoint_with(
        &self,
        add_files: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<u64> {
        let last = self.checkpoints()?.pop();
        let draft = self.folder.join("draft");
        unless_absent(fs::remove_dir_all(&draft))?;
        DirBuilder::new().recursive(true).mode(0o700).create(&draft)?;
        File::create(draft.join(NEWEST))?;
        add_files(&draft)?;
        if let Some(last) = last {
            unless_absent(fs::remove_file(self.folder_of(last).join(NEWEST)))?;
        }
        let number = last.unwrap_or(0).saturating_add(1);
        fs::rename(draft, self.folder_of(number)).map(|()| number)
    }

    /// Deletes the checkpoints that are older than `checkpoint`.
    pub fn forget_before(&self, checkpoint: u64) -> io::Result<()> {
        let doomed = self.folder.join("doomed");
        unless_absent(fs::remove_dir_all(&doomed))?;
        self.checkpoints()?.into_iter().take_while(|&old| old < checkpoint).try_for_each(|old| {
            fs::rename(self.folder_of(old), &doomed).and_then(|()| fs::remove_dir_all(&doomed))
        })
    }

    /// Deletes what was saved of the disk since `checkpoint`, for when the disk is gone or is back
    /// there. The newest goes first, so that what is left at any moment still leads there.
    #[doc(hidden)]
    pub fn forget_disk_since(&self, checkpoint: u64) -> io::Result<()> {
        for number in self.checkpoints()?.into_iter().rev().filter(|&it| it >= checkpoint) {
            Stream::Disk.logs(self, number)?.iter().rev().try_for_each(fs::remove_file)?;
        }
        Ok(())
    }

    /// Whether it has heard of no change to the shares.
    #[doc(hidden)]
    pub fn is_empty(&self) -> io::Result<bool> {
        Ok(Stream::Files.total_size(self)? == 0)
    }

    /// How many bytes were saved between `checkpoint` and the next.
    pub fn size_of(&self, checkpoint: u64) -> io::Result<u64> {
        let files = Stream::Files.size(self, checkpoint)?;
        Ok(files.saturating_add(Stream::Disk.size(self, checkpoint)?))
    }
}

/// The numbers that follow `prefix` in the names in `folder`, in order.
fn numbers_in(folder: &Path, prefix: &str) -> io::Result<Vec<u64>> {
    let mut numbers = Vec::new();
    for entry in unless_absent(folder.read_dir())?.into_iter().flatten() {
        let name = entry?.file_name();
        numbers
            .extend(name.to_str().and_then(|name| name.strip_prefix(prefix)?.parse::<u64>().ok()));
    }
    numbers.sort_unstable();
    Ok(numbers)
}

fn unless_absent<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
