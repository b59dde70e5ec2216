//! Returning to a checkpoint, in a way that the next command can finish.

use std::fs::{self, File};
use std::path::PathBuf;

use clawk_vmm::Image;
use serde::{Deserialize, Serialize};

use super::checkpoint::{COMPANIONS, copy_companions};
use super::retention::remove_all;
use super::{Cause, Checkpoint, Timeline};
use crate::error::Context;
use crate::modfile::inert;
use crate::sandbox::DISK;
use crate::stored::Stored;
use crate::{Error, Home, Sandbox};

const PENDING: &str = "rollbacks";

/// What to do about a file that both the guest and the host have changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnConflict {
    /// Change nothing at all.
    Stop,
    /// Keep the host's version.
    KeepMine,
    /// Restore it like any other.
    Force,
}

/// The outcome of a rollback.
#[derive(Debug)]
#[non_exhaustive]
pub struct RolledBack {
    /// Rolling back to this one undoes it.
    pub undo: Checkpoint,
    /// What could not be restored, because something of the user's is in the way.
    pub skipped: Vec<PathBuf>,
    /// The sandbox was running, and is now stopped.
    pub was_running: bool,
}

#[derive(Serialize, Deserialize)]
struct Intent {
    to: u64,
    keep_mine: bool,
}

impl Stored for Intent {
    const FILE: &str = "intent.json";
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        true
    }
}

impl Timeline {
    fn intent_folder(&self) -> PathBuf {
        self.home.path().join(PENDING).join(self.folder.file_name().unwrap_or_default())
    }

    pub(super) fn check_not_rolling_back(&self) -> Result<(), Error> {
        let name = self.name();
        Intent::load(&self.intent_folder())?.map_or(Ok(()), |_| {
            Err(Error::Invalid(format!(
                "a rollback of {name} is not finished; `clawk rollback {name}` tries again"
            )))
        })
    }

    /// Stops the sandbox, and returns its workspace and its disk to `checkpoint`.
    pub fn roll_back(
        &self,
        checkpoint: &Checkpoint,
        on_conflict: OnConflict,
    ) -> Result<RolledBack, Error> {
        let (_lock, to) = (self.lock()?, checkpoint.number);
        let check =
            || if on_conflict == OnConflict::Stop { self.check_conflicts(to) } else { Ok(()) };
        check()?;
        let stopped = self.stop()?;
        let was_running = stopped.as_ref().is_some_and(|(_, was_running)| *was_running);
        if was_running {
            check()?;
        }
        let undo = self.mark(Cause::BeforeRollback, None)?;
        let intent = Intent { to, keep_mine: on_conflict != OnConflict::Force };
        intent.store(&self.home.private_folder(self.intent_folder())?)?;
        Ok(RolledBack { undo, skipped: self.carry_out(&intent)?, was_running })
    }

    /// Returns the daemon's lock and whether it was running, unless the sandbox is gone.
    fn stop(&self) -> Result<Option<(File, bool)>, Error> {
        match self.sandbox().as_ref().map(Sandbox::switch_off).transpose() {
            // An ephemeral sandbox goes with its daemon.
            Err(Error::NoSuchSandbox(_)) => Ok(None),
            outcome => outcome,
        }
    }

    fn check_conflicts(&self, since: u64) -> Result<(), Error> {
        let changes = self.history(since)?.changes().context("compare the workspace")?;
        let conflicts = changes.iter().filter(|change| change.blocks_rollback());
        let list: String =
            conflicts.map(|it| format!("\n  {}", inert(self.shown(&it.path).display()))).collect();
        if list.is_empty() {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "nothing was rolled back, because these were changed on the host as well:{list}\nAdd --keep-mine to keep your versions of them, or --force to roll them back too."
        )))
    }

    /// Doing this twice is the same as doing it once.
    fn carry_out(&self, intent: &Intent) -> Result<Vec<PathBuf>, Error> {
        let skipped = self.history(intent.to)?.roll_back(intent.keep_mine).context("roll back")?;
        if let Some(sandbox) = self.sandbox() {
            let (folder, disk) = (sandbox.folder(), sandbox.folder().join(DISK));
            COMPANIONS.iter().try_for_each(|name| remove_all(&folder.join(name)))?;
            copy_companions(&self.journal.folder_of(intent.to), folder).context("roll back")?;
            if disk.exists() {
                let image = Image::open(&self.home.pinned_folders(&sandbox.record()?).0)?;
                clawk_vmm::undo::roll_back_disk(&self.journal, &image, &disk, intent.to)?;
            }
        }
        self.mark(Cause::AfterRollback, None)?;
        remove_all(&self.intent_folder())?;
        Ok(skipped.iter().map(|path| self.shown(path)).collect())
    }

    /// Returns false if another process is at it.
    fn finish_rollback(&self) -> Result<bool, Error> {
        let lock = File::open(&self.folder).context("open the checkpoints")?;
        if lock.try_lock().is_err() {
            return Ok(false);
        }
        let Some(intent) = Intent::load(&self.intent_folder())? else {
            return remove_all(&self.intent_folder()).map(|()| false);
        };
        let _stopped = self.stop()?;
        self.carry_out(&intent).map(|_| true)
    }
}

impl Home {
    /// Finishes each rollback that was cut short, and says how that went.
    pub fn finish_rollbacks(&self) -> Vec<Result<Timeline, Error>> {
        let finish = |entry: fs::DirEntry| match Timeline::open(
            self,
            self.undo_folder("undo").join(entry.file_name()),
        )? {
            Some(timeline) => Ok(timeline.finish_rollback()?.then_some(timeline)),
            None => remove_all(&entry.path()).map(|()| None),
        };
        let pending = fs::read_dir(self.path().join(PENDING)).into_iter().flatten().flatten();
        pending.filter_map(|entry| finish(entry).transpose()).collect()
    }
}
