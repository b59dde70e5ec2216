//! Destroying a sandbox, but no work that is nowhere else.

use clawk_api::{Code, Destroyed, Error, Removal, RemovalKind, SandboxName, Target};

use super::review::{held_warning, unaccepted_warnings};
use crate::checkpoints::remove_all;
use crate::maintenance::freed_with;
use crate::store::{Home, Record, Sandbox, Status, resolve};
use crate::tickets::Ticket;

pub(super) const DESTROYED: &str = "the sandbox stopped: `clawk destroy` has deleted it";

impl Home {
    /// Destroys each ephemeral sandbox whose daemon never started, or was killed. Its checkpoints
    /// and its copy are kept, as after any other `destroy`.
    pub(super) fn destroy_abandoned(
        &self,
        dry_run: bool,
        report: &mut dyn FnMut(Removal),
    ) -> Result<(), Error> {
        let starts = self.ephemeral_starts()?;
        if starts.try_lock().is_err() {
            return Ok(());
        }
        for sandbox in self.list()? {
            if sandbox.record().is_ok_and(|it| it.ephemeral && it.location.remote.is_none())
                && let Ok(Status::Stopped { .. }) = sandbox.status()
            {
                let bytes = freed_with(&[sandbox.folder()]);
                if !dry_run {
                    sandbox.destroy()?;
                }
                let name = sandbox.folder().display().to_string();
                report(Removal { kind: RemovalKind::Leftover, name, bytes, only_from_home: false });
            }
        }
        Ok(())
    }

    pub(super) fn destroy(
        &self,
        target: Target<'_>,
        force: bool,
    ) -> Result<Option<Destroyed>, Error> {
        let found = self.find_target(target)?;
        // An interruption may have left a ticket without its sandbox.
        if let Some(name) = found.as_ref().map(Sandbox::name).or(target)
            && let Some(ticket) = Ticket::open(self, name)?
        {
            destroy_ticket(name, found.as_ref(), ticket, force)?;
            return Ok(Some(Destroyed {
                sandbox: name.clone(),
                was_ticket: true,
                warnings: Vec::new(),
            }));
        }
        if force && found.is_none() {
            return Ok(None);
        }
        let sandbox = self.require(target)?;
        let timeline = sandbox.timeline();
        let was_strict = sandbox.record().is_ok_and(|record| record.is_strict);
        // No later sandbox will have its name, and so its state.
        let is_spent = |it: &Record| {
            sandbox.has_note() && it.runner.is_none() && !sandbox.has_agent_state_of_workspace(it)
        };
        let spent_state = sandbox.record().ok().filter(is_spent).map(|it| sandbox.agent_state(&it));
        sandbox.note_interruption(DESTROYED);
        sandbox.destroy()?;
        // That of a standby is reached by a link.
        for folder in spent_state.into_iter().flat_map(|it| [resolve(&it), it]) {
            let _ = remove_all(&folder);
        }
        let mut warnings = Vec::from_iter(
            was_strict.then(|| "its --strict is gone with it, so pass that again".into()),
        );
        if let Ok(timeline) = timeline {
            warnings.extend(held_warning(&timeline));
            warnings.extend(unaccepted_warnings(&timeline));
        }
        Ok(Some(Destroyed { sandbox: sandbox.name().clone(), was_ticket: false, warnings }))
    }
}

fn destroy_ticket(
    name: &SandboxName,
    sandbox: Option<&Sandbox>,
    mut ticket: Ticket,
    force: bool,
) -> Result<(), Error> {
    let mut check = || {
        match ticket.unsaved_work().join("\n  ") {
        lines if lines.is_empty() => Ok(()),
        lines => Err(Error::new(Code::Conflict, format!("{name} has work that is nowhere else:\n  {lines}")).hint(format!(
            "Commit it and run `clawk pr {name}`, or drop the worktrees with `clawk destroy -f {name}`."
        ))),
    }
    };
    if !force {
        check()?;
        // The guest may have written more in the meantime.
        if sandbox.map_or(Ok(false), Sandbox::down)? {
            check()?;
        }
    }
    sandbox.map_or(Ok(()), Sandbox::destroy)?;
    ticket.remove()
}
