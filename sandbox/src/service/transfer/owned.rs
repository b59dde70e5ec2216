//! A sandbox of this user, as the machine that has its record sees it.

use std::path::Path;
use std::time::SystemTime;

use clawk_api::{
    Call, Code, CommandOptions, Error, Forward, SandboxInfo, SandboxName, SandboxSelector,
    StartOptions, Target, Workload,
};
use clawk_message::sanitize;

use super::{BaseSources, FetchedBase, Folder, Location, Part, Settings};
use crate::git::Asking;
use crate::service::Local;
use crate::store::{Pinned, Record, Sandbox};

/// It may run here or on a remote.
#[derive(Clone, Debug)]
pub struct Owned {
    pub(super) sandbox: Sandbox,
    /// What a move will make of its record, if this is a view of that.
    pub(super) planned: Option<Record>,
}

impl Local {
    /// The sandbox of this name, or else one of the caller's folder whose remote `is_wanted`.
    pub fn owned(
        &self,
        call: &Call,
        target: Target<'_>,
        is_wanted: &dyn Fn(Option<&str>) -> bool,
    ) -> Result<Option<Owned>, Error> {
        let home = self.home(call);
        let found = match target {
            Some(name) => home.get(name),
            None => home.find_on(&home.workspace()?, is_wanted)?,
        };
        Ok(found.map(Owned::new))
    }

    /// Every sandbox, by name.
    pub fn all_owned(&self, call: &Call) -> Result<Vec<Owned>, Error> {
        Ok(self.home(call).list()?.into_iter().map(Owned::new).collect())
    }

    /// Refuses a command that cannot work, before a sandbox is made for it.
    pub fn check_run(
        &self,
        call: &Call,
        sandbox: &SandboxSelector,
        workload: &Workload,
        command: &CommandOptions,
    ) -> Result<(), Error> {
        self.home(call).check_run(sandbox, workload, command)
    }
}

impl Owned {
    pub(super) fn new(sandbox: Sandbox) -> Self {
        Self { sandbox, planned: None }
    }

    pub(super) fn record(&self) -> Result<Record, Error> {
        self.planned.clone().map_or_else(|| self.sandbox.record(), Ok)
    }

    /// Its name.
    pub fn name(&self) -> &SandboxName {
        self.sandbox.name()
    }

    /// Where it runs. One whose record is damaged counts as being here.
    pub fn location(&self) -> Location {
        self.record().map(|record| record.location).unwrap_or_default()
    }

    /// Changes that.
    pub fn relocate(&self, change: impl FnOnce(&mut Location)) -> Result<(), Error> {
        let change = |record: &mut Record| {
            change(&mut record.location);
            Ok(())
        };
        self.sandbox.update(change).map(drop)
    }

    /// What its remote is to know, as that now stands.
    pub fn settings(&self) -> Result<Settings, Error> {
        Settings::new(self.sandbox.home(), || self.record())
    }

    /// As far as this machine knows.
    pub fn describe(&self, brief: bool) -> Result<SandboxInfo, Error> {
        self.sandbox.describe(brief)
    }

    /// Its fixed forwards, and whether it also forwards whatever its guest listens on.
    pub fn forwards(&self) -> Result<(Vec<Forward>, bool), Error> {
        self.record().map(|record| (record.forwards, record.auto_forward))
    }

    /// Whether `folder` lies in its workspace.
    pub fn contains(&self, folder: &Path) -> bool {
        self.record().is_ok_and(|record| folder.starts_with(record.workspace))
    }

    /// Does to its record what a start with `options` would, and takes that back if `start` fails.
    pub fn start_with<T>(
        &self,
        options: &StartOptions,
        start: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let sandbox = &self.sandbox;
        let record = sandbox.record()?;
        if options.kernel.as_ref().is_some_and(|kernel| *kernel != record.kernel.name) {
            return Err(sandbox.is_elsewhere(&record.location.remote.unwrap_or_default()));
        }
        sandbox.offer_reload()?;
        sandbox.narrow()?;
        sandbox.update_secrets(sandbox.update_remotes(Asking::Undecided)?)?;
        let edit = sandbox.reconfigure(&StartOptions { kernel: None, ..options.clone() })?;
        sandbox.forget_untried_edit();
        // After any other failure the guest may be running with them.
        let is_refused = |error: &Error| {
            use Code::{BootFailed, InvalidArgument, LimitExceeded, Unsupported, WrongState};
            matches!(
                error.code,
                BootFailed | InvalidArgument | LimitExceeded | Unsupported | WrongState
            )
        };
        start().inspect_err(|error| _ = is_refused(error).then(|| edit.take_back(sandbox)))
    }

    /// Notes what its remote has fetched for it. Their ids will name folders here.
    pub fn pin_fetched(&self, sources: &BaseSources, fetched: FetchedBase) -> Result<(), Error> {
        let image = fetched.image.filter(|_| sources.image.is_some());
        let kernel = fetched.kernel.filter(|_| sources.kernel.is_some());
        let checked = |Pinned { name, id }| {
            if (1..=64).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                return Ok(Pinned { name: sanitize(name), id });
            }
            Err(Error::new(Code::InvalidImage, format!("the remote has sent {id:.80?} as an id")))
        };
        let change = |record: &mut Record| {
            record.image = image.map(checked).transpose()?.unwrap_or(record.image.clone());
            record.kernel = kernel.map(checked).transpose()?.unwrap_or(record.kernel.clone());
            Ok(())
        };
        self.sandbox.update(change).map(drop)
    }

    /// Stores a clone that is yet to be delivered to the same remote, and was `created` then.
    pub fn store_clone(&self, name: &SandboxName, created: SystemTime) -> Result<Self, Error> {
        let record = Record { created, ephemeral: false, ..self.sandbox.record_of_clone()? };
        let clone = self.sandbox.home().create_new(name, &record)?;
        let copy = || {
            let timeline = self.sandbox.timeline()?;
            let mut trees = 0..record.trees.len();
            timeline
                .hold(|| trees.try_for_each(|it| clone.copy_tree(&record, it, Some(&timeline))))?;
            clone.prepare_recording(&record)
        };
        copy().inspect_err(|_| _ = clone.destroy())?;
        Ok(Self::new(clone))
    }

    /// Removes one that has never run, with its copy.
    pub fn forget(&self) -> Result<(), Error> {
        let timeline = self.sandbox.timeline_folder(&self.sandbox.record()?);
        self.sandbox.destroy()?;
        crate::checkpoints::remove_all(&timeline)
    }

    /// Where this machine has `part`, for sending it.
    pub fn part(&self, part: Part) -> Result<Folder<'_>, Error> {
        self.sandbox.part(&self.record()?, part)
    }

    /// Has `fill` take `part` from a remote, which is as hostile as a guest.
    pub fn receive(
        &self,
        part: Part,
        fill: impl FnOnce(&Folder<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let record = self.record()?;
        match part {
            Part::Workspace(index) => {
                let timeline = self.sandbox.timeline()?;
                let copy_of = record.trees.get(index).map(|tree| (tree, &timeline));
                timeline.hold(|| fill(&Folder { copy_of, ..self.sandbox.part(&record, part)? }))
            }
            Part::Programs => {
                Err(Error::new(Code::Unsupported, "no remote's programs are run here"))
            }
            _ => self.sandbox.receive(&record, part, fill),
        }
    }

    /// Says how to undo what has been accepted from it, if anything has.
    pub fn mention_accepted(&self) {
        let Ok(timeline) = self.sandbox.timeline() else { return };
        if let Ok(Some(accept)) = timeline.newest_before_accept() {
            self.sandbox.home().notice(format_args!(
                "what you accepted from {} stays; `clawk rollback {} --to {}` undoes that",
                self.name(),
                timeline.handle(),
                accept.number
            ));
        }
    }
}
