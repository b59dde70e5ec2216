//! Taking checkpoints, and finding the one that is meant.

use std::cell::LazyCell;
use std::path::Path;
use std::time::SystemTime;
use std::{fmt, fs, io};

use clawk_api::{Cause, Code, Error, SandboxEvent, Tag};
use clawk_message::Context;
use clawk_vmm::Share;
use serde::{Deserialize, Serialize};

use super::Timeline;
use crate::store::{GIT_COPIES, HOOKS, Sandbox, Stored};

/// What describes a sandbox's disk from beside it: the hooks that have run on it, and the guest's
/// own copies of git's hooks and config.
pub(super) const COMPANIONS: [&str; 2] = [HOOKS, GIT_COPIES];
/// An idle guest writes this many clusters as it stops: the superblocks of ext4 and its journal.
const IDLE_CLUSTERS: usize = 2;

/// A state of the workspace and the disk that can be returned to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Counts up from 1.
    #[serde(skip)]
    pub number: u64,
    /// What the user called it.
    pub tag: Option<String>,
    /// Why it was taken.
    pub cause: Cause,
    /// When.
    pub taken: SystemTime,
    /// The checkpoint that was taken with it in the journal of accepts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) accepts: Option<u64>,
}

impl Stored for Checkpoint {
    const FILE: &str = "note.json";
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        self.tag.is_some() || self.accepts.is_some()
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = self.cause.to_string();
        write!(formatter, "checkpoint {} ({})", self.number, self.tag.as_ref().unwrap_or(&cause))
    }
}

/// Copies those of the [`COMPANIONS`] that are in `from`.
pub(super) fn copy_companions(from: &Path, to: &Path) -> io::Result<()> {
    for name in COMPANIONS {
        let from = from.join(name);
        let to = to.join(name);
        match from.symlink_metadata() {
            Ok(found) if found.is_dir() => {
                fs::create_dir_all(&to)?;
                // The file server makes those again.
                Share::new(from, "/")
                    .hide("/substitutes")
                    .copy_to(&to)
                    .map_err(io::Error::other)?;
            }
            Ok(_) => _ = fs::copy(from, to)?,
            Err(_) => {}
        }
    }
    Ok(())
}

impl Timeline {
    pub(super) fn numbers(&self) -> Result<Vec<u64>, Error> {
        Ok(self.journal.checkpoints().context("list the checkpoints")?)
    }

    /// Oldest first.
    pub fn checkpoints(&self) -> Result<Vec<Checkpoint>, Error> {
        let mut checkpoints = Vec::new();
        for number in self.numbers()? {
            let folder = self.journal.folder_of(number);
            let note = match Checkpoint::load(&folder) {
                // What it saved is good without its note.
                Err(Error { code: Code::UnreadableData, .. }) => Some(Checkpoint {
                    number,
                    tag: None,
                    cause: Cause::Unknown,
                    taken: folder.metadata().and_then(|it| it.modified()).context("read a note")?,
                    accepts: checkpoints.last().and_then(|last: &Checkpoint| last.accepts),
                }),
                note => note?,
            };
            checkpoints.extend(note.map(|note| Checkpoint { number, ..note }));
        }
        Ok(checkpoints)
    }

    /// Takes its tag from each checkpoint that has `tag`, so that those can be pruned.
    pub fn untag(&self, tag: &Tag) -> Result<(), Error> {
        let _lock = self.lock()?;
        let mut tagged = self.checkpoints()?;
        tagged.retain(|checkpoint| checkpoint.tag.as_deref() == Some(tag.as_str()));
        for checkpoint in &tagged {
            let folder = self.journal.folder_of(checkpoint.number);
            Checkpoint { tag: None, ..checkpoint.clone() }.store(&folder)?;
        }
        Ok(())
    }

    /// How many bytes were saved between `checkpoint` and the next.
    pub fn size_of(&self, checkpoint: &Checkpoint) -> Result<u64, Error> {
        Ok(self.journal.size_of(checkpoint.number).context("measure the journal")?)
    }

    /// The newest checkpoint that has this tag or number.
    pub fn find(&self, name: &str) -> Result<Option<Checkpoint>, Error> {
        let has_name =
            |it: &Checkpoint| it.tag.as_deref() == Some(name) || name.parse() == Ok(it.number);
        Ok(self.checkpoints()?.into_iter().rfind(has_name))
    }

    /// The caller holds the timeline's lock, or the daemon's.
    pub(super) fn mark(&self, cause: Cause, tag: Option<Tag>) -> Result<Checkpoint, Error> {
        let has_accepts = self.accepts.path().exists();
        let accepts = has_accepts.then(|| self.accepts.checkpoint()).transpose();
        let note = Checkpoint {
            number: 0,
            tag: tag.map(|tag| tag.as_str().into()),
            cause,
            taken: SystemTime::now(),
            accepts: accepts.context("take a checkpoint")?,
        };
        let number = self.journal.checkpoint_with(|folder| {
            copy_companions(&self.companion_folder(), folder)?;
            note.store(folder).map_err(|error| match error.code {
                Code::DiskFull => io::ErrorKind::StorageFull.into(),
                _ => io::Error::other(error),
            })
        });
        let number = number.context("take a checkpoint")?;
        // The first may be a standby's, and is on the way of every start.
        if let Some(sandbox) = (cause != Cause::Creation).then(|| self.sandbox()).flatten() {
            sandbox.note(SandboxEvent::Checkpoint { number, cause, tag: note.tag.clone() });
        }
        Ok(Checkpoint { number, ..note })
    }

    /// Does `work` while its guest, if one runs, has written out its disk and stands still.
    pub(super) fn while_still<T>(
        &self,
        work: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        match self.sandbox() {
            Some(sandbox) => sandbox.while_still(work),
            None => work(),
        }
    }

    /// Whether the guest has changed the workspace since `checkpoint`, or may have.
    pub(super) fn has_changes(&self, checkpoint: &Checkpoint) -> Result<bool, Error> {
        let history = self.history(checkpoint.number)?;
        let changes = history.changes().context("compare the workspace")?;
        Ok(changes.iter().any(|change| !change.is_git_object() || change.before.is_some())
            // What the user has taken back by hand must not send a rollback further into the past.
            || history.is_overwritten_by_host()
            || !history.damaged_logs().is_empty()
            || self.has_held_changes(checkpoint))
    }

    /// Whether an accept has changed the real workspace since `checkpoint`.
    fn has_accepted_since(&self, checkpoint: &Checkpoint) -> Result<bool, Error> {
        let changes = self.history_of_accepts(checkpoint)?.map(|history| history.changes());
        Ok(changes.transpose().context("compare the workspace")?.is_some_and(|it| !it.is_empty()))
    }

    /// The newest checkpoint after which an accept has changed the real workspace.
    pub fn newest_before_accept(&self) -> Result<Option<Checkpoint>, Error> {
        for checkpoint in self.checkpoints()?.into_iter().rev() {
            if self.has_accepted_since(&checkpoint)? {
                return Ok(Some(checkpoint));
            }
        }
        Ok(None)
    }

    /// The newest checkpoint that has changes after it. The disk is never still while a guest
    /// works, so it counts only for a checkpoint that was asked for.
    pub fn newest_with_changes(&self) -> Result<Option<Checkpoint>, Error> {
        // Having the guest write out its disk once serves for all the checkpoints.
        let flush = LazyCell::new(|| self.sandbox().map(|it| it.while_still(|| Ok(()))));
        let has_written = |number| match *flush {
            None => Ok(false),
            // A guest that is too wrecked to answer has changed, whatever its disk shows.
            Some(Err(_)) => Ok(true),
            Some(Ok(())) => self.journal.clusters_written(number).map(|n| n > IDLE_CLUSTERS),
        };
        for checkpoint in self.checkpoints()?.into_iter().rev() {
            if self.has_changes(&checkpoint)?
                || self.has_accepted_since(&checkpoint)?
                || checkpoint.cause == Cause::Request
                    && has_written(checkpoint.number).context("read the journal")?
            {
                return Ok(Some(checkpoint));
            }
        }
        Ok(None)
    }

    /// The newest checkpoint, not counting automatic ones that nothing has followed.
    pub fn start_of_work(&self) -> Result<Checkpoint, Error> {
        let mut checkpoints = self.checkpoints()?;
        while let Some(checkpoint) = checkpoints.pop() {
            let is_automatic = matches!(checkpoint.cause, Cause::Agent | Cause::Fork);
            let is_accept = matches!(checkpoint.cause, Cause::BeforeAccept | Cause::AfterAccept);
            if checkpoints.is_empty()
                || !is_accept && (!is_automatic || self.has_changes(&checkpoint)?)
            {
                return Ok(checkpoint);
            }
        }
        let name = self.name();
        Err(Error::new(Code::WrongState, format!("{name} has no checkpoint"))
            .hint(format!("run `clawk up {name}`")))
    }
}

impl Sandbox {
    /// Takes a checkpoint of its workspace and its disk, whether it runs or not. The caller hears if
    /// a tag keeps old ones from being pruned.
    pub fn checkpoint(&self, cause: Cause, tag: Option<Tag>) -> Result<Checkpoint, Error> {
        let timeline = self.timeline()?;
        let _lock = timeline.lock()?;
        timeline.check_not_rolling_back()?;
        let checkpoint = self.while_still(|| timeline.mark(cause, tag))?;
        timeline.prune()?.into_iter().for_each(|warning| self.home().notice(warning));
        Ok(checkpoint)
    }
}
