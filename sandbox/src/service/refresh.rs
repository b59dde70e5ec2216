//! Keeping a sandbox in step with what has changed on the host since it was started.

use clawk_api::{Code, Error};
use clawk_message::sanitize;

use crate::blueprint::Limits;
use crate::client::{Request, WorkerRequest};
use crate::store::{OpenFolder, Sandbox, Status, Tree};

impl Sandbox {
    /// Gives it the `hide`, `private` and `deny` entries that its `clawk.mod` has gained, and tells
    /// the caller. Returns whether it was stopped for that, and must be brought up again.
    /// A hibernating sandbox must be woken first.
    pub fn narrow(&self) -> Result<bool, Error> {
        let mut record = self.record()?;
        if self.home().changed_sources(&record).is_empty() {
            return Ok(false);
        }
        let limits = Limits::of(self.home(), &record);
        let added = limits.add_to(&mut record);
        if added.is_empty() {
            return Ok(false);
        }
        let name = self.name();
        let is_whole = self.narrow_worker(record.trees)?;
        let restarts = is_whole != Some(true) && self.activity().is_none();
        if is_whole.is_none() && !restarts {
            return Err(Error::new(Code::WrongState, format!("the edit of clawk.mod needs a restart, which would end the commands that run in {name}")).hint(format!("run `clawk down {name}` when they can stop")));
        }
        self.home()
            .notice(format_args!("clawk.mod has changed, and from now on: {}", added.join(", ")));
        if restarts {
            self.home().notice(format_args!("restarting {name}, which that edit needs"));
            self.down()?;
        } else if is_whole == Some(false) {
            self.home().notice(format_args!(
                "commands run in {name}, so a new private folder is only hidden until `clawk down {name}`"
            ));
        }
        self.edit(|record| {
            limits.add_to(record);
            Ok(())
        })?;
        self.update_timeline(&self.record()?).map(|()| restarts)
    }

    /// Has a running guest lose sight of what `trees` hide or keep private. Returns whether that is
    /// all that they need, or `None` if its worker cannot do that.
    pub(super) fn narrow_worker(&self, trees: Vec<Tree>) -> Result<Option<bool>, Error> {
        if matches!(self.status()?, Status::Running(live) if live.protocol < 2) {
            return Ok(None);
        }
        let Some(worker) = self.connect(&Request::Worker)? else { return Ok(Some(true)) };
        Ok(worker.send(&WorkerRequest::Narrow(trees)).and_then(|()| worker.receive()).ok())
    }

    /// If another folder has come to the path of one that it shares, makes its next
    /// start open that. Its processes go on if it can hibernate.
    pub fn release_replaced_folders(&self, status: &Status) -> Result<bool, Error> {
        let Status::Running(live) = status else { return Ok(false) };
        let is_replaced =
            |old: &&OpenFolder| OpenFolder::at(&old.path).is_some_and(|new| new != **old);
        let Some(folder) = live.folders.iter().find(is_replaced) else { return Ok(false) };
        let path = sanitize(folder.path.display());
        self.home().notice(format_args!(
            "{path} is a new folder, which {} now gets in place of the old one",
            self.name()
        ));
        self.hibernate().or_else(|_| self.down().map(drop)).map(|()| true)
    }
}
