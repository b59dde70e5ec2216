//! Returning to a checkpoint, in a way that the next command can finish.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use clawk_api::{Cause, Code, Error, OnConflict, RollbackOptions};
use clawk_message::{Context, sanitize};
use clawk_vmm::undo::{self, Obstacle};
use clawk_vmm::{ByteSize, Image};
use serde::{Deserialize, Serialize};

use super::checkpoint::{COMPANIONS, copy_companions};
use super::retention::remove_all;
use super::{Checkpoint, Timeline};
use crate::client::Activity;
use crate::error::vm_error;
use crate::git::Git;
use crate::store::{DISK, Home, Sandbox, Stored};

const PENDING: &str = "rollbacks";
/// Room for a rollback's own records.
const MARGIN: ByteSize = ByteSize::mib(1);

const GIT_CONFLICT: &str = "\nThose in .git mean that you have used git since. --keep-mine leaves the guest's work in your branches and index wherever you have changed those, and --force takes back your commits and branches there too.";

/// The outcome of a rollback.
#[derive(Debug)]
pub struct RollbackOutcome {
    /// Rolling back to this one undoes it.
    pub undo: Option<Checkpoint>,
    /// What is not as it was, a line each.
    pub failures: Vec<String>,
    /// The paths that the user had changed too, from the top of the workspace.
    pub conflicts: Vec<PathBuf>,
    /// The sandbox was running, and is now stopped.
    pub was_running: bool,
}

#[derive(Serialize, Deserialize)]
struct Intent {
    to: u64,
    keep_mine: bool,
    #[serde(default)]
    without_undo: bool,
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
            Err(Error::new(Code::WrongState, format!("a rollback of {name} is not finished")).hint(format!("any clawk command tries again, and `clawk checkpoint {name} --forget` finishes it with no need for room, but for good")))
        })
    }

    /// Stops the sandbox, and returns its workspace and its disk to `checkpoint`. If commands run
    /// in it, `confirm` is asked first.
    pub fn roll_back(
        &self,
        checkpoint: &Checkpoint,
        options: RollbackOptions,
        confirm: impl FnOnce(Activity) -> Result<(), Error>,
    ) -> Result<RollbackOutcome, Error> {
        let _lock = self.lock()?;
        let mut conflicts = self.check(checkpoint, options)?;
        if options.without_undo {
            self.home.use_reserve();
        }
        if let Some(sandbox) = self.sandbox() {
            sandbox.activity().map_or(Ok(()), confirm)?;
            sandbox.note_interruption(&format!(
                "`clawk rollback` has ended this and returned {} to {checkpoint}; an agent that is started again can resume its conversation",
                self.name()
            ));
        }
        let stopped = self.stop()?;
        let was_running = stopped.as_ref().is_some_and(|(_, was_running)| *was_running);
        if was_running {
            conflicts = self.check(checkpoint, options)?;
        }
        let RollbackOptions { on_conflict, without_undo } = options;
        let undo = (!without_undo).then(|| self.mark(Cause::BeforeRollback, None)).transpose()?;
        let keep_mine = on_conflict != OnConflict::Force;
        let intent = Intent { to: checkpoint.number, keep_mine, without_undo };
        intent.store(&self.home.private_folder(self.intent_folder())?)?;
        let broken = self.broken_repositories();
        let mut failures = self.carry_out(&intent)?;
        for path in self.broken_repositories().iter().filter(|path| !broken.contains(path)) {
            failures.push(format!(
                "{}: its refs now name commits that it no longer has, as after a new clone or a `git gc`",
                sanitize(path.display())
            ));
        }
        Ok(RollbackOutcome { undo, failures, conflicts, was_running })
    }

    /// The trees in which a ref names a missing commit.
    fn broken_repositories(&self) -> Vec<&Path> {
        let is_broken = |path: &&Path| {
            let git = Git::new(&self.home, path).with_git_folder(Some(&path.join(".git")));
            git.run(["rev-parse", "--git-dir"]).is_ok()
                && git.run(["rev-list", "--no-walk", "--all"]).is_err()
        };
        self.about.trees.iter().map(|tree| tree.original()).filter(is_broken).collect()
    }

    /// Returns the daemon's lock and whether it was running, unless the sandbox is gone.
    fn stop(&self) -> Result<Option<(File, bool)>, Error> {
        match self.sandbox().as_ref().map(Sandbox::switch_off).transpose() {
            // An ephemeral sandbox goes with its daemon.
            Err(Error { code: Code::NoSuchSandbox, .. }) => Ok(None),
            outcome => outcome,
        }
    }

    /// Returns the conflicts, unless they stop it.
    fn check(
        &self,
        checkpoint: &Checkpoint,
        options: RollbackOptions,
    ) -> Result<Vec<PathBuf>, Error> {
        let mut conflicts = Vec::new();
        let mut needed = 0u64;
        for history in self.histories(checkpoint)? {
            let changes = history.changes().context("compare the workspace")?;
            let blocking = changes.iter().filter(|change| change.blocks_rollback());
            conflicts.extend(blocking.map(|change| self.shown(&change.path)));
            let room = history.room_needed(options.on_conflict != OnConflict::Force);
            needed = needed.saturating_add(room.context("compare the workspace")?);
        }
        if !conflicts.is_empty() && options.on_conflict == OnConflict::Stop {
            let list: String =
                conflicts.iter().map(|it| format!("\n  {}", sanitize(it.display()))).collect();
            let is_in_git = conflicts.iter().any(|path| path.iter().any(|name| name == ".git"));
            return Err(Error::new(Code::Conflict, format!(
                "nothing was rolled back to {checkpoint}, because these were changed on the host as well:{list}")).hint(format!("Add --keep-mine to keep your versions of them, or --force to roll them back too.{}",
                if is_in_git { GIT_CONFLICT } else { "" }
            )));
        }
        let volume = rustix::fs::statvfs(&self.folder).map_err(io::Error::from);
        let free = volume.map(|it| it.f_bavail.saturating_mul(it.f_frsize)).context("find room")?;
        let needed = needed.saturating_add(MARGIN.bytes());
        if options.without_undo || needed <= free {
            return Ok(conflicts);
        }
        let way =
            self.way_without_room(checkpoint.number, options.on_conflict == OnConflict::KeepMine);
        Err(Error::new(Code::DiskFull, format!(
            "nothing was rolled back: saving what it would remove takes {} MiB in {}, and {} MiB are free.",
            needed.div_ceil(1 << 20),
            sanitize(self.home.path().display()),
            free >> 20,
        )).hint(format!("Make room there, or run `{way}`, which saves nothing.")))
    }

    fn way_without_room(&self, to: u64, keep_mine: bool) -> String {
        let flag = if keep_mine { " --keep-mine" } else { "" };
        format!("clawk rollback {} --to {to}{flag} --no-undo", self.handle())
    }

    /// Doing this twice is the same as doing it once. Returns what is not as it was.
    fn carry_out(&self, intent: &Intent) -> Result<Vec<String>, Error> {
        let checkpoints = self.checkpoints()?;
        let Some(checkpoint) = checkpoints.iter().find(|it| it.number == intent.to) else {
            remove_all(&self.intent_folder())?;
            return Ok(vec![format!("checkpoint {} is gone", intent.to)]);
        };
        if intent.without_undo {
            // Their logs stay, since earlier checkpoints need those.
            for later in checkpoints.iter().filter(|it| it.number > intent.to) {
                remove_all(&self.journal.folder_of(later.number).join(Checkpoint::FILE))?;
            }
        }
        // Without undo the disk needs no room, and makes some.
        let mut failures = Vec::from_iter(self.roll_back_disk(intent)?);
        let restored = self.roll_back_files(checkpoint, intent);
        failures.extend(restored.unwrap_or_else(|error| vec![error.to_string()]));
        // Without it, what follows counts as part of the rollback, which is no cause to be stuck.
        let _ = self.mark(Cause::AfterRollback, None);
        remove_all(&self.intent_folder()).map(|()| failures)
    }

    fn roll_back_files(
        &self,
        checkpoint: &Checkpoint,
        intent: &Intent,
    ) -> Result<Vec<String>, Error> {
        let mut options = undo::RollbackOptions::default();
        options.keep_mine = intent.keep_mine;
        options.discard = intent.without_undo;
        let mut failures = Vec::new();
        let mut lacks_room = false;
        for history in self.histories(checkpoint)? {
            for unrestored in history.roll_back_with(options).context("roll back")? {
                let path = sanitize(self.shown(&unrestored.path).display());
                failures.push(format!("{path}: {}", unrestored.obstacle));
                lacks_room |= matches!(unrestored.obstacle, Obstacle::Failed(error) if error.kind() == io::ErrorKind::StorageFull);
            }
            failures.extend(history.damaged_logs().iter().map(|log| {
                format!("{} is damaged, so more may have changed", sanitize(log.display()))
            }));
        }
        if lacks_room && !intent.without_undo {
            let way = self.way_without_room(intent.to, true);
            failures
                .push(format!("if it is clawk's home that is full, `{way}` needs no room there"));
        }
        let folder = self.companion_folder();
        COMPANIONS.iter().try_for_each(|name| remove_all(&folder.join(name)))?;
        copy_companions(&self.journal.folder_of(intent.to), &folder).context("roll back")?;
        Ok(failures)
    }

    /// Returns why not, if the disk is left as it is.
    fn roll_back_disk(&self, intent: &Intent) -> Result<Option<String>, Error> {
        let Some(sandbox) = self.sandbox().filter(|it| it.folder().join(DISK).exists()) else {
            return Ok(None);
        };
        let disk = sandbox.folder().join(DISK);
        let image =
            Image::open(&self.home.pinned_folders(&sandbox.record()?).0).map_err(vm_error)?;
        let roll_back =
            if intent.without_undo { undo::roll_back_disk_for_good } else { undo::roll_back_disk };
        match roll_back(&self.journal, &image, &disk, intent.to) {
            Err(clawk_vmm::Error::Host { cause, .. })
                if cause.kind() == io::ErrorKind::InvalidData =>
            {
                return Ok(Some(format!("the guest's disk: {cause}")));
            }
            Err(error) => {
                let way = self.way_without_room(intent.to, false);
                return Err(vm_error(error).hint(format!(
                    "Any clawk command tries again. If clawk's home is full, `{way}` needs no room."
                )));
            }
            Ok(()) => {}
        }
        if intent.without_undo {
            self.journal.forget_disk_since(intent.to).context("forget the disk's past")?;
        }
        Ok(None)
    }

    /// Ends a rollback that is under way. The caller holds the lock.
    pub(super) fn finish_without_undo(&self) -> Result<(), Error> {
        let Some(intent) = Intent::load(&self.intent_folder())? else { return Ok(()) };
        let _stopped = self.stop()?;
        self.carry_out(&Intent { without_undo: true, keep_mine: true, ..intent }).map(drop)
    }

    /// Returns what is not as it was, or `None` if there is nothing to finish, or another process
    /// is at it.
    fn finish_rollback(&self) -> Result<Option<Vec<String>>, Error> {
        let lock = File::open(&self.folder).context("open the checkpoints")?;
        if lock.try_lock().is_err() {
            return Ok(None);
        }
        let Some(intent) = Intent::load(&self.intent_folder())? else {
            return remove_all(&self.intent_folder()).map(|()| None);
        };
        let _stopped = self.stop()?;
        self.carry_out(&intent).map(Some)
    }
}

impl Home {
    /// Finishes each rollback that was cut short, so that no call sees a workspace that is half
    /// rolled back.
    pub fn finish_rollbacks(&self) {
        let finish = |entry: fs::DirEntry| match Timeline::open(
            self,
            self.undo_folder("undo").join(entry.file_name()),
        )? {
            Some(timeline) => Ok(timeline.finish_rollback()?.map(|left| (timeline, left))),
            None => remove_all(&entry.path()).map(|()| None),
        };
        let pending = fs::read_dir(self.path().join(PENDING)).into_iter().flatten().flatten();
        for entry in pending {
            match finish(entry) {
                Ok(None) => {}
                Ok(Some((timeline, failures))) => self.notice(format_args!(
                    "finished the interrupted rollback of {}{}{}",
                    timeline.name(),
                    if failures.is_empty() { "" } else { ", but these are not restored:\n  " },
                    failures.join("\n  ")
                )),
                Err(error) => {
                    self.notice(format_args!("cannot finish an interrupted rollback: {error}"))
                }
            }
        }
    }
}
