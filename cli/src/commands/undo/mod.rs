//! `clawk checkpoint`, `rollback`, `diff`, `accept` and `fork`.

pub mod checkpoint;
pub mod diff;
pub mod rollback;

use std::process::ExitCode;

use clap::Subcommand;
use clawk_sandbox::modfile::inert;
use clawk_sandbox::undo::{Checkpoint, Timeline};
use clawk_sandbox::{Error, Sandbox, SandboxName};

use crate::args::Target;
use crate::host::Host;
use crate::output::{self, notice};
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
    Accept(Target),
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
        Command::Accept(target) => accept(host, &target),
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

fn accept(host: &Host, target: &Target) -> Result<(), Error> {
    let timeline = timelines(host, target)?.swap_remove(0);
    let accepted = timeline.accept()?;
    accepted.files.iter().try_for_each(|path| output::line(inert(path.display())))?;
    let (name, commits, files) = (timeline.name(), accepted.commits, accepted.files.len());
    notice(format_args!("accepted from {name}: {commits} commit(s), {files} changed file(s)"));
    Ok(())
}

pub fn fork(host: &Host, original: &Sandbox, name: &SandboxName) -> Result<Sandbox, Error> {
    let _lease = start::up(host, original)?;
    let clone = original.fork(name)?;
    let _lease = start::up(host, &clone).inspect_err(|_| _ = clone.destroy())?;
    Ok(clone)
}
