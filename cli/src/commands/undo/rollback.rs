//! `clawk rollback`.

use clawk_sandbox::modfile::inert;
use clawk_sandbox::undo::{Cause, Checkpoint, OnConflict, RollbackRequest, Timeline};
use clawk_sandbox::{Activity, Error, SandboxName};

use super::{find, hint_at_flag, timelines};
use crate::args::Target;
use crate::host::Host;
use crate::output::{self, notice, timestamp};
use crate::start;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// A checkpoint's tag or number [default: the newest that has changes after it]
    #[arg(long, value_name = "TAG")]
    to: Option<String>,
    /// Keep your own version of each file that you have changed too
    #[arg(long, conflicts_with = "force")]
    keep_mine: bool,
    /// Roll back even the files that you have changed too
    #[arg(short, long)]
    force: bool,
    /// Save nothing that the guest made, and forget the later checkpoints; this needs no room
    #[arg(long, conflicts_with = "force")]
    no_undo: bool,
}

pub fn rollback(host: &Host, args: &Args) -> Result<(), Error> {
    let on_conflict = match (args.keep_mine, args.force) {
        (true, _) => OnConflict::KeepMine,
        (_, true) => OnConflict::Force,
        _ => OnConflict::Stop,
    };
    let request = RollbackRequest { on_conflict, without_undo: args.no_undo };
    let timelines =
        timelines(host, &args.target).inspect_err(|_| hint_at_flag(&args.target, "--to"))?;
    let confirm = |name: &SandboxName, activity| confirm(host, name, activity);
    roll_back(host, &timelines, args.to.as_deref(), request, confirm).map(notice)
}

fn confirm(host: &Host, name: &SandboxName, activity: Activity) -> Result<(), Error> {
    let what = match (activity.agents, activity.clients) {
        (0, 0) => "any agent that sleeps".into(),
        (0, commands) => format!("the {commands} command(s) running"),
        (agents, _) => format!("the {agents} agent(s), and all else, running"),
    };
    notice(format_args!("a rollback ends {what} in {name}; conversations are kept"));
    if host.globals.yes || !output::can_ask() || output::ask("Roll back?")? {
        return Ok(());
    }
    Err(Error::Invalid("nothing was rolled back".into()))
}

fn list(failures: &[String]) -> String {
    failures.iter().map(|line| format!("\n  {line}")).collect()
}

/// Returns what to tell the user. `confirm` is asked before commands that run are ended.
pub fn roll_back(
    host: &Host,
    timelines: &[Timeline],
    to: Option<&str>,
    request: RollbackRequest,
    confirm: impl FnOnce(&SandboxName, Activity) -> Result<(), Error>,
) -> Result<String, Error> {
    let (timeline, checkpoint) =
        to.map_or_else(|| choose(timelines), |name| find(timelines, name))?;
    let name = timeline.name();
    let done = timeline.roll_back(&checkpoint, request, |activity| confirm(name, activity))?;
    let mut report = format!("{name} is back at {checkpoint} of {}", timestamp(checkpoint.taken));
    if let Some(undo) = &done.undo {
        report +=
            &format!("; `clawk rollback {} --to {}` undoes this", timeline.handle(), undo.number);
    }
    if to.is_none() && checkpoint.cause == Cause::BeforeRollback {
        report += "\nThe newest change was an earlier rollback, so this has undone that one.";
    }
    if !done.conflicts.is_empty() {
        let fate =
            if request.on_conflict == OnConflict::Force { "rolled back too" } else { "kept" };
        let paths: Vec<_> = done.conflicts.iter().map(|path| inert(path.display())).collect();
        report += &format!("\nYour changes to these were {fate}:{}", list(&paths));
        if done.conflicts.iter().any(|path| path.iter().any(|name| name == ".git")) {
            report +=
                "\nSome are git's own, so look at `git status` and `git log` before you commit.";
        }
    }
    if !done.failures.is_empty() {
        report += &format!("\nBut these are not restored:{}", list(&done.failures));
    }
    if let Some(sandbox) = timeline.sandbox().filter(|_| done.was_running) {
        let _lease = start::up(host, &sandbox).inspect_err(|_| notice(&report))?;
    }
    if done.failures.is_empty() { Ok(report) } else { Err(Error::Invalid(report)) }
}

/// With no change in any workspace, there is still a disk to roll back.
fn choose(timelines: &[Timeline]) -> Result<(&Timeline, Checkpoint), Error> {
    for timeline in timelines {
        // Of a copy that was thrown away, only what was accepted from it matters.
        let found = if timeline.is_discarded_copy() {
            timeline.newest_before_accept()?
        } else {
            timeline.newest_with_changes()?
        };
        if let Some(checkpoint) = found {
            return Ok((timeline, checkpoint));
        }
    }
    let nothing = || Error::Invalid("there is nothing to roll back".into());
    let timeline =
        timelines.iter().find(|timeline| timeline.sandbox().is_some()).ok_or_else(nothing)?;
    Ok((timeline, timeline.checkpoints()?.pop().ok_or_else(nothing)?))
}

/// Every command does this first, so that none sees a workspace that is half rolled back.
pub fn finish_interrupted(host: &Host) {
    for outcome in host.home.finish_rollbacks() {
        match outcome {
            Ok((timeline, failures)) => notice(format_args!(
                "finished the interrupted rollback of {}{}{}",
                timeline.name(),
                if failures.is_empty() { "" } else { ", but these are not restored:" },
                list(&failures)
            )),
            Err(error) => notice(format_args!("cannot finish an interrupted rollback: {error}")),
        }
    }
}
