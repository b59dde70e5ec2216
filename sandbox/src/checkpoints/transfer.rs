//! The copies of a sandbox that goes to a remote, or is on one.

use std::io;
use std::path::{Path, PathBuf};

use clawk_api::Error;
use clawk_fs::{Editor, Export};
use clawk_message::Context;

use super::retention::remove_all;
use super::{Timeline, id};
use crate::store::{Record, Sandbox};

impl Sandbox {
    /// The folder of the timeline that it has, or would have, with `record`.
    pub(crate) fn timeline_folder(&self, record: &Record) -> PathBuf {
        self.home().undo_folder(id(self.name(), record))
    }

    /// Likewise, the copy of the tree at `index`.
    pub(crate) fn copy_of_tree(&self, record: &Record, index: usize) -> PathBuf {
        self.timeline_folder(record).join(format!("copy/{index}"))
    }

    /// Makes that copy afresh: from the tree, or from the copy that `origin` has.
    pub(crate) fn copy_tree(
        &self,
        record: &Record,
        index: usize,
        origin: Option<&Timeline>,
    ) -> Result<(), Error> {
        remove_all(&self.copy_of_tree(record, index))?;
        self.draft_timeline(record)?.isolate(index, &record.trees[index], origin)
    }
}

impl Timeline {
    /// Does `work` while no other command changes it, and while its guest stands still.
    pub(crate) fn hold<T>(&self, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        let _lock = self.lock()?;
        self.check_not_rolling_back()?;
        self.while_still(work)
    }

    /// Records what `work` does to the `paths` in `copy` as the guest's doing, which it was.
    pub(crate) fn record_edits(
        &self,
        copy: &Path,
        paths: &[PathBuf],
        work: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        let exports = Export::of_real_folders(&[copy.into()])?;
        let paths: Vec<_> = paths.iter().map(|path| copy.join(path)).collect();
        Editor::new(&self.journal, exports).record(&paths, work)?
    }

    /// For when the disk has left this machine.
    pub(crate) fn forget_disk(&self) -> Result<(), Error> {
        Ok(self.journal.forget_disk_since(0).context("forget the disk's past")?)
    }
}
