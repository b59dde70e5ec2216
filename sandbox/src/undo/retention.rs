//! How long checkpoints are kept.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use super::{Cause, Timeline, id, limit};
use crate::error::Context;
use crate::{Error, Home, Sandbox};

const RETIRED: &str = "retired";
/// How long a timeline outlives its sandbox.
const AFTERLIFE: Duration = Duration::from_secs(7 * 24 * 3600);
const MAX_CHECKPOINTS: usize = 256;

impl Timeline {
    /// Forgets the oldest checkpoints until half of the journal is free for what comes next, but
    /// never that of the work in progress. The caller holds the lock.
    pub(super) fn prune(&self) -> Result<(), Error> {
        let (checkpoints, room, mut total) = (self.checkpoints()?, limit()? / 2, 0u64);
        for (count, checkpoint) in checkpoints.iter().rev().enumerate() {
            total = total.saturating_add(self.size_of(checkpoint)?);
            if count > 0 && (total > room || count >= MAX_CHECKPOINTS) {
                let agent = checkpoints.iter().rfind(|it| it.cause == Cause::Agent).cloned();
                let needed = [agent, self.newest_with_changes()?].into_iter().flatten();
                let first = needed.map(|it| it.number).fold(checkpoint.number + 1, u64::min);
                return self.journal.forget_before(first).context("forget old checkpoints");
            }
        }
        Ok(())
    }

    /// Forgets all but the newest checkpoint, or everything if the sandbox is gone.
    pub fn forget(&self) -> Result<(), Error> {
        let _lock = self.lock()?;
        self.check_not_rolling_back()?;
        match self.sandbox().and(self.numbers()?.pop()) {
            Some(newest) => self.journal.forget_before(newest).context("forget the checkpoints"),
            None => remove_all(&self.folder),
        }
    }

    /// Keeps what a rollback of the workspace, or an `accept`, could still need.
    fn retire(&self) -> Result<(), Error> {
        let may_have_older_work =
            self.is_isolated() && self.numbers()?.first().is_some_and(|&first| first > 1);
        let is_empty = self.journal.forget_disk().and_then(|()| self.journal.is_empty());
        if is_empty.context("read the journal")? && !may_have_older_work {
            return remove_all(&self.folder);
        }
        File::create(self.folder.join(RETIRED)).map(drop).context("retire the checkpoints")
    }
}

impl Sandbox {
    /// Called as it is destroyed, which no trouble here may prevent.
    pub(crate) fn retire_timeline(&self) {
        let Ok(record) = self.record() else { return };
        let folder = self.home().undo_folder(id(self.name(), &record));
        let _ = match Timeline::open(self.home(), folder.clone()) {
            Ok(Some(timeline)) => timeline.retire(),
            Ok(None) => remove_all(&folder),
            Err(error) => Err(error),
        };
        self.home().expire_timelines();
    }
}

impl Home {
    pub(crate) fn expire_timelines(&self) {
        for entry in fs::read_dir(self.undo_folder("undo")).into_iter().flatten().flatten() {
            let retired = fs::metadata(entry.path().join(RETIRED)).and_then(|file| file.modified());
            if retired.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > AFTERLIFE)) {
                let _ = remove_all(&entry.path());
            }
        }
    }
}

pub(super) fn remove_all(path: &Path) -> Result<(), Error> {
    let remove = || match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            open_up(path);
            fs::remove_dir_all(path)
        }),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    };
    remove().context(format_args!("remove {}", path.display()))
}

/// Go's module cache, for one, has folders that their owner may not change.
fn open_up(top: &Path) {
    let mut pending = vec![top.to_owned()];
    while let Some(folder) = pending.pop() {
        let _ = fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let entries = folder.read_dir().into_iter().flatten().flatten();
        pending.extend(
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.path()),
        );
    }
}
