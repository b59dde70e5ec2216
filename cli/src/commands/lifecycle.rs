//! `clawk create`, `up`, `down`, `pause`, `resume`, `snapshot` and `destroy`.

use clawk_sandbox::ticket::Ticket;
use clawk_sandbox::{Error, Sandbox, SandboxName};

use super::undo::{accept, held};
use crate::args::{Shape, Target};
use crate::host::Host;
use crate::output::notice;
use crate::provision::{Which, bring_up};

pub fn up(host: &Host, which: Which<'_>, shape: &Shape) -> Result<(), Error> {
    let (sandbox, _lease) = bring_up(host, which, shape)?;
    notice(format_args!("{} is running", sandbox.name()));
    Ok(())
}

pub fn down(host: &Host, target: &Target) -> Result<(), Error> {
    let sandbox = host.require(target.name.as_ref())?;
    let outcome = if sandbox.down()? { "has stopped" } else { "was not running" };
    notice(format_args!("{} {outcome}", sandbox.name()));
    Ok(())
}

pub fn pause(host: &Host, target: &Target) -> Result<(), Error> {
    let sandbox = host.require(target.name.as_ref())?;
    sandbox.pause()?;
    notice(format_args!("{0} is paused; `clawk resume {0}` continues it", sandbox.name()));
    Ok(())
}

pub fn resume(host: &Host, target: &Target) -> Result<(), Error> {
    up(host, Which::Existing(host.require(target.name.as_ref())?.name()), &Shape::default())
}

pub fn snapshot(host: &Host, target: &Target) -> Result<(), Error> {
    let sandbox = host.require(target.name.as_ref())?;
    if !sandbox.status()?.is_hibernating() {
        sandbox.hibernate()?;
    }
    notice(format_args!("{0} is saved to disk; `clawk resume {0}` continues it", sandbox.name()));
    Ok(())
}

pub fn destroy(host: &Host, target: &Target, force: bool) -> Result<(), Error> {
    let found = host.find(target.name.as_ref())?;
    // An interruption may have left a ticket without its sandbox.
    let name = found.as_ref().map(Sandbox::name).or(target.name.as_ref());
    if let Some(name) = name
        && let Some(ticket) = Ticket::open(&host.home, name)?
    {
        return destroy_ticket(name, found.as_ref(), ticket, force);
    }
    if force && found.is_none() {
        return Ok(());
    }
    let sandbox = host.require(target.name.as_ref())?;
    let timeline = sandbox.timeline();
    sandbox.destroy()?;
    notice(format_args!("{} is destroyed; its workspace is untouched", sandbox.name()));
    if let Ok(timeline) = timeline {
        held::mention(&timeline);
        accept::mention_unaccepted(&timeline);
    }
    Ok(())
}

fn destroy_ticket(
    name: &SandboxName,
    sandbox: Option<&Sandbox>,
    mut ticket: Ticket,
    force: bool,
) -> Result<(), Error> {
    let mut check = || match ticket.unsaved_work().join("\n  ") {
        lines if lines.is_empty() => Ok(()),
        lines => Err(Error::Invalid(format!(
            "{name} has work that is nowhere else:\n  {lines}\nCommit it and run `clawk pr {name}`, or drop the worktrees with `clawk destroy -f {name}`."
        ))),
    };
    if !force {
        check()?;
        // The guest may have written more in the meantime.
        if sandbox.map_or(Ok(false), Sandbox::down)? {
            check()?;
        }
    }
    sandbox.map_or(Ok(()), Sandbox::destroy)?;
    ticket.remove()?;
    notice(format_args!("{name} is destroyed with its worktrees; its branches stay"));
    Ok(())
}
