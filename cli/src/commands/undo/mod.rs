//! `clawk checkpoint`, `rollback`, `diff`, `accept`, `held` and `fork`.

pub mod accept;
pub mod checkpoint;
pub mod diff;
pub mod held;
pub mod rollback;

use std::process::ExitCode;

use clap::Subcommand;
use clawk_sandbox::undo::{Checkpoint, Timeline};
use clawk_sandbox::{Error, Sandbox, SandboxName};

use crate::args::Target;
use crate::host::Host;
use crate::output::notice;
use crate::start;

#[derive(Subcommand)]
pub enum Command {
    /// Mark the state of the workspace and the guest's disk, to return to later
    Checkpoint(checkpoint::Args),
    /// Undo what the guest has done to the workspace and its disk since a checkpoint
    Rollback(rollback::Args),
    /// Show what the guest has changed since a checkpoint
    Diff(diff::Args),
    /// Bring an isolated sandbox's commits and changes into the workspace
    Accept(accept::Args),
    /// Show, or apply, the guest's changes to tracked files that your git would run
    Held(held::Args),
    /// Clone a sandbox, with its processes and its disk, onto a copy of its workspace
    Fork {
        /// The sandbox to clone
        name: SandboxName,
        /// The clone's name
        new: SandboxName,
    },
}

pub fn dispatch(host: &Host, command: Command) -> Result<ExitCode, Error> {
    match command {
        Command::Checkpoint(args) => checkpoint::checkpoint(host, args),
        Command::Rollback(args) => rollback::rollback(host, &args),
        Command::Diff(args) => diff::diff(host, &args),
        Command::Accept(args) => accept::accept(host, &args),
        Command::Held(args) => held::held(host, &args),
        Command::Fork { name, new } => fork(host, &host.require(Some(&name))?, &new).map(|_| {
            notice(format_args!(
                "{new} is running on a copy; `clawk accept {new}` brings its work home"
            ));
        }),
    }?;
    Ok(ExitCode::SUCCESS)
}

/// Those that `target` may mean, the likeliest first. There is at least one.
fn timelines(host: &Host, target: &Target) -> Result<Vec<Timeline>, Error> {
    match host.home.timelines(target.name.as_ref())? {
        none if none.is_empty() => Ok(vec![host.require(target.name.as_ref())?.timeline()?]),
        found => Ok(found),
    }
}

/// For a word that names no sandbox.
fn hint_at_flag(target: &Target, flag: &str) {
    if let Some(word) = &target.name {
        notice(format_args!("if {word} is a checkpoint, write `{flag} {word}`"));
    }
}

/// The checkpoint with this tag or number, in the first timeline that has one.
pub fn find<'a>(
    timelines: &'a [Timeline],
    name: &str,
) -> Result<(&'a Timeline, Checkpoint), Error> {
    for timeline in timelines {
        if let Some(checkpoint) = timeline.find(name)? {
            return Ok((timeline, checkpoint));
        }
    }
    Err(Error::Invalid(format!(
        "there is no checkpoint {name:?}; `clawk checkpoint --list` shows those that exist"
    )))
}

pub fn fork(host: &Host, original: &Sandbox, name: &SandboxName) -> Result<Sandbox, Error> {
    let _lease = start::up(host, original)?;
    let clone = original.fork(name)?;
    let _lease = start::up(host, &clone).inspect_err(|_| _ = clone.destroy())?;
    Ok(clone)
}
