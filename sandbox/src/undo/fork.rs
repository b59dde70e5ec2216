//! Cloning a running sandbox.

use std::fs;
use std::time::SystemTime;

use clawk_vmm::Share;

use super::Cause;
use super::isolate::copy_folder;
use crate::daemon::messages::{Job, Request};
use crate::error::Context;
use crate::sandbox::{AUTHORITY, DISK, GIT_COPIES, HOOKS, SNAPSHOT};
use crate::{Error, Record, Sandbox, SandboxName, Status, Workspace};

/// What a worker adds to the names of its disk and its snapshot, for the clone's.
pub(crate) const FORK_EXTENSION: &str = "fork";

impl Sandbox {
    /// Does `work` while the guest, if it runs, has written out its disk and stands still.
    pub(super) fn while_still<T>(
        &self,
        work: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        match self.status()? {
            Status::Running(_) if !self.record()?.ephemeral => self.hold(&Job::HoldStill, work),
            _ => work(),
        }
    }

    fn hold<T>(&self, job: &Job, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        let worker = self.connect(&Request::Worker)?.ok_or(Error::Stopped)?;
        let answer = worker.send(job).and_then(|()| worker.receive::<Result<(), String>>());
        self.unless_gone(answer)?.ok_or(Error::Stopped)?.map_err(Error::Daemon)?;
        let outcome = work();
        worker.finish_sending();
        worker.wait_for_hangup();
        outcome
    }

    /// Makes an isolated sandbox that continues, once it is [up](Self::up), from where this one is
    /// now. The two share no file that either can change. This one must be running.
    pub fn fork(&self, name: &SandboxName) -> Result<Sandbox, Error> {
        let original = self.record()?;
        // A host port can lead to one guest only.
        let record = Record {
            created: SystemTime::now(),
            isolated: true,
            forwards: Vec::new(),
            ..original.clone()
        };
        let workspace = Workspace::at(record.workspace.clone());
        let (clone, true) = self.home().create(Some(name), &workspace, &record)? else {
            return Err(Error::Invalid(format!(
                "a sandbox named {name} exists; pick another name, or run `clawk destroy {name}`"
            )));
        };
        let outcome =
            clone.switch_off().and_then(|_lock| self.copy_into(&original, &clone, &record));
        outcome.inspect_err(|_| _ = clone.destroy()).map(|()| clone)
    }

    fn copy_into(&self, original: &Record, clone: &Sandbox, record: &Record) -> Result<(), Error> {
        let (timeline, branch) = (self.timeline()?, clone.draft_timeline(record)?);
        let (_lock, from, to) = (timeline.lock()?, self.folder(), clone.folder());
        self.hold(&Job::Fork, || {
            for name in [DISK, SNAPSHOT] {
                let made = from.join(name).with_added_extension(FORK_EXTENSION);
                fs::rename(made, to.join(name)).context("move the clone's machine")?;
            }
            fs::create_dir_all(to.join(GIT_COPIES)).context("create the clone's folder")?;
            let owners = format!("{GIT_COPIES}/owners");
            let is_file =
                |name: &&str| from.join(name).symlink_metadata().is_ok_and(|it| it.is_file());
            for name in [HOOKS, AUTHORITY, &owners].into_iter().filter(is_file) {
                fs::copy(from.join(name), to.join(name)).context(format_args!("copy {name}"))?;
            }
            for (index, tree) in record.trees.iter().enumerate() {
                branch.isolate(index, tree, Some(&timeline))?;
            }
            // An earlier sandbox of that name may have left conversations, which are not ours to delete.
            let (state, clones) = (self.agent_state(original), clone.agent_state(record));
            if clones != state && state.exists() {
                let aside =
                    clones.with_added_extension(branch.folder.extension().unwrap_or_default());
                clones
                    .exists()
                    .then(|| fs::rename(&clones, aside))
                    .transpose()
                    .context("move old conversations aside")?;
                copy_folder(&Share::new(state, "/"), &clones)?;
            }
            timeline.mark(Cause::Fork, None).map(drop)
        })
    }
}
