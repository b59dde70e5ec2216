//! Destroying a sandbox, but no work that is nowhere else.

use clawk_api::{Code, Destroyed, Error, SandboxName, Target};

use super::review::{held_warning, unaccepted_warnings};
use crate::store::{Home, Sandbox};
use crate::tickets::Ticket;

pub(super) const DESTROYED: &str = "the sandbox stopped: `clawk destroy` has deleted it";

impl Home {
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
        sandbox.note_interruption(DESTROYED);
        sandbox.destroy()?;
        let mut warnings = Vec::new();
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
