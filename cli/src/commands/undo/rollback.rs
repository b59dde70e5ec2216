//! `clawk rollback`.

use clawk_sandbox::Error;
use clawk_sandbox::modfile::inert;
use clawk_sandbox::undo::{Checkpoint, OnConflict, Timeline};

use super::{find, timelines};
use crate::args::Target;
use crate::host::Host;
use crate::output::{notice, timestamp};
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
}

pub fn rollback(host: &Host, args: &Args) -> Result<(), Error> {
    let on_conflict = match (args.keep_mine, args.force) {
        (true, _) => OnConflict::KeepMine,
        (_, true) => OnConflict::Force,
        _ => OnConflict::Stop,
    };
    roll_back(host, &timelines(host, &args.target)?, args.to.as_deref(), on_conflict).map(notice)
}

/// Returns what to tell the user.
pub fn roll_back(
    host: &Host,
    timelines: &[Timeline],
    to: Option<&str>,
    on_conflict: OnConflict,
) -> Result<String, Error> {
    let (timeline, checkpoint) =
        to.map_or_else(|| choose(timelines), |name| find(timelines, name))?;
    let (name, done) = (timeline.name(), timeline.roll_back(&checkpoint, on_conflict)?);
    let (taken, undo) = (timestamp(checkpoint.taken), done.undo.number);
    let mut report = format!(
        "{name} is back at {checkpoint} of {taken}; `clawk rollback {name} --to {undo}` undoes this"
    );
    for path in &done.skipped {
        report += &format!(
            "\n       not restored, since something of yours is in the way: {}",
            inert(path.display())
        );
    }
    if let Some(sandbox) = timeline.sandbox().filter(|_| done.was_running) {
        let _lease = start::up(host, &sandbox).inspect_err(|_| notice(&report))?;
    }
    Ok(report)
}

/// With no change in any workspace, there is still a disk to roll back.
fn choose(timelines: &[Timeline]) -> Result<(&Timeline, Checkpoint), Error> {
    for timeline in timelines.iter().filter(|timeline| !timeline.is_discarded_copy()) {
        if let Some(checkpoint) = timeline.newest_with_changes()? {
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
            Ok(timeline) => {
                notice(format_args!("finished the interrupted rollback of {}", timeline.name()))
            }
            Err(error) => notice(format_args!("cannot finish an interrupted rollback: {error}")),
        }
    }
}
