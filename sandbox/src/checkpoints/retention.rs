//! How long checkpoints are kept.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use clawk_api::{Cause, Error};
use clawk_message::Context;

use super::{Checkpoint, Timeline, id, limit};
use crate::store::{GIT_COPIES, Home, Record, Sandbox, VM};

const RETIRED: &str = "retired";
/// How long a timeline outlives its sandbox.
const RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);
/// A file in the home that is deleted to get the room for a rollback's records on a full disk.
const RESERVE: &str = "reserve";
const RESERVE_SIZE: u64 = 16 << 20;
const MAX_CHECKPOINTS: usize = 256;

impl Timeline {
    /// Forgets the oldest checkpoints until the rest take half of the limit, but never that of the
    /// work in progress, nor one with a tag. Returns what to say if a tag is in the way. The caller
    /// holds the lock.
    pub(super) fn prune(&self) -> Result<Option<String>, Error> {
        let checkpoints = self.checkpoints()?;
        let Some(too_old) = self.newest_without_room(&checkpoints)? else { return Ok(None) };
        let agent = checkpoints.iter().rfind(|it| it.cause == Cause::Agent).cloned();
        let needed = [agent, self.newest_with_changes()?].into_iter().flatten();
        let first = needed.map(|it| it.number).fold(too_old + 1, u64::min);
        // A tag that is used again means the newer checkpoint.
        let holds_its_tag = |old: &&Checkpoint| {
            let mut newer = checkpoints.iter().filter(|it| it.number > old.number);
            old.tag.is_some() && newer.all(|it| it.tag != old.tag)
        };
        let tagged = checkpoints.iter().find(holds_its_tag).filter(|it| it.number < first);
        self.forget_before(tagged.map_or(first, |it| it.number))?;
        Ok(tagged.and_then(|it| it.tag.as_ref()).map(|tag| {
            format!(
                "the tag {tag} keeps more checkpoints than the journal's limit allows; `clawk checkpoint {} --untag {tag}` lets them go",
                self.name()
            )
        }))
    }

    fn newest_without_room(&self, checkpoints: &[Checkpoint]) -> Result<Option<u64>, Error> {
        let room = limit(&self.home)? / 2;
        let mut total = 0u64;
        for (count, checkpoint) in checkpoints.iter().rev().enumerate() {
            total = total.saturating_add(self.size_of(checkpoint)?);
            if count > 0 && (total > room || count >= MAX_CHECKPOINTS) {
                return Ok(Some(checkpoint.number));
            }
        }
        Ok(None)
    }

    fn forget_before(&self, number: u64) -> Result<(), Error> {
        let first = self.checkpoints()?.into_iter().find(|it| it.number >= number);
        let accepts = first.map_or(u64::MAX, |first| first.accepts.unwrap_or(0));
        let forgotten = self.journal.forget_before(number);
        Ok(forgotten
            .and_then(|()| self.accepts.forget_before(accepts))
            .context("forget checkpoints")?)
    }

    /// Takes a checkpoint and forgets all others, or everything if the sandbox is gone and has
    /// left no work. It works on a full disk, and ends a rollback that could not be finished.
    pub fn forget(&self) -> Result<(), Error> {
        let _lock = self.lock()?;
        self.home.use_reserve();
        self.finish_without_undo()?;
        let has_work = || {
            !matches!(self.unaccepted(), Ok(None)) || self.held().is_ok_and(|held| !held.is_empty())
        };
        if self.sandbox().is_none() && !has_work() {
            return remove_all(&self.folder);
        }
        self.while_still(|| {
            let newest = self.mark(Cause::Request, None).or_else(|_| {
                self.forget_before(u64::MAX).and_then(|()| self.mark(Cause::Request, None))
            })?;
            self.forget_before(newest.number)
        })
    }

    /// Keeps what a rollback of the workspace, an `accept` or `held` could still need.
    fn retire(&self, sandbox: &Sandbox) -> Result<(), Error> {
        let has_all = self.checkpoints()?.first().is_none_or(|it| it.cause == Cause::Creation);
        let is_empty = self.journal.forget_disk_since(0).and_then(|()| self.journal.is_empty());
        let may_have_older_work =
            !has_all && (self.is_isolated() || self.held().map_or(true, |held| !held.is_empty()));
        if is_empty.context("read the journal")? && !may_have_older_work {
            return remove_all(&self.folder);
        }
        let moved = fs::create_dir_all(self.folder.join(VM)).and_then(|()| {
            fs::rename(sandbox.folder().join(GIT_COPIES), self.folder.join(GIT_COPIES))
        });
        Ok(File::create(self.folder.join(RETIRED)).and(moved).context("retire the checkpoints")?)
    }

    /// Whether anything is left of it.
    pub fn exists(&self) -> bool {
        self.folder.exists()
    }
}

impl Sandbox {
    /// Called as it is destroyed, which no trouble here may prevent.
    pub(crate) fn retire_timeline(&self) {
        self.record().iter().for_each(|record| self.retire_timeline_of(record));
    }

    pub(crate) fn retire_timeline_of(&self, record: &Record) {
        let folder = self.home().undo_folder(id(self.name(), record));
        let _ = match Timeline::open(self.home(), folder.clone()) {
            Ok(Some(timeline)) => timeline.retire(self),
            Ok(None) => remove_all(&folder),
            Err(error) => Err(error),
        };
        self.home().expire_timelines();
    }

    /// What a command calls the timeline that it had with this `record`, if that is still kept.
    pub(crate) fn handle_of_timeline(&self, record: &Record) -> Option<String> {
        let folder = self.home().undo_folder(id(self.name(), record));
        Timeline::open(self.home(), folder).ok()?.map(|timeline| timeline.long_handle())
    }
}

impl Home {
    /// Sets the reserve aside, unless that is done or room is short.
    pub(super) fn keep_reserve(&self) {
        let path = self.path().join(RESERVE);
        let has_room = || {
            let volume = rustix::fs::statvfs(self.path());
            volume.is_ok_and(|it| it.f_bavail.saturating_mul(it.f_frsize) > 2 * RESERVE_SIZE)
        };
        if !path.exists()
            && has_room()
            && let Ok(file) = File::create_new(path)
        {
            let _ =
                rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, RESERVE_SIZE);
        }
    }

    pub(super) fn use_reserve(&self) {
        let _ = fs::remove_file(self.path().join(RESERVE));
    }

    pub(crate) fn expire_timelines(&self) {
        for entry in fs::read_dir(self.undo_folder("undo")).into_iter().flatten().flatten() {
            let retired = fs::metadata(entry.path().join(RETIRED)).and_then(|file| file.modified());
            if retired.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > RETENTION)) {
                let _ = remove_all(&entry.path());
            }
        }
    }
}

pub(crate) fn remove_all(path: &Path) -> Result<(), Error> {
    let remove = || match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            open_up(path);
            fs::remove_dir_all(path)
        }),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    };
    Ok(remove().context(format_args!("remove {}", path.display()))?)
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
