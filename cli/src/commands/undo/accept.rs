//! `clawk accept`.

use clawk_sandbox::Error;
use clawk_sandbox::modfile::inert;
use clawk_sandbox::undo::{Accepted, SideRef, Timeline};
use serde_json::{Value, json};

use super::timelines;
use crate::args::Query;
use crate::host::Host;
use crate::output::{self, notice};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    query: Query,
    /// List what it would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn accept(host: &Host, args: &Args) -> Result<(), Error> {
    let timelines = timelines(host, &args.query.target)?;
    let timeline = timelines.iter().find(|it| it.is_isolated()).unwrap_or(&timelines[0]);
    if !timeline.is_isolated() {
        mention_isolated_siblings(host, timeline);
    }
    let accepted = timeline.accept(args.dry_run)?;
    if args.query.format.json {
        return output::json(describe(timeline, &accepted));
    }
    for file in &accepted.files {
        let status = if args.dry_run { format!("{:8}  ", file.status) } else { String::new() };
        output::line(format_args!("{status}{}", inert(file.path.display())))?;
    }
    let name = timeline.handle();
    let verb = if args.dry_run { "would accept" } else { "accepted" };
    let undo = accepted.undo.as_ref().map(|checkpoint| {
        format!("; `clawk rollback {name} --to {}` undoes this", checkpoint.number)
    });
    notice(format_args!(
        "{verb} from {name}: {} commit(s), {} changed file(s){}",
        accepted.commits,
        accepted.files.len(),
        undo.unwrap_or_default()
    ));
    for path in &accepted.left_behind {
        let path = inert(path.display());
        notice(format_args!(
            "a nested repository is not merged; fetch or copy its work from {path}"
        ));
    }
    mention_side_refs(&accepted.side_refs);
    super::held::mention(timeline);
    let earlier = timelines.iter().filter(|it| it.is_discarded_copy() && it.handle() != name);
    earlier.for_each(mention_unaccepted);
    Ok(())
}

fn mention_isolated_siblings(host: &Host, timeline: &Timeline) {
    let Some(Ok(own)) = timeline.sandbox().map(|sandbox| sandbox.record()) else { return };
    for sandbox in host.home.list().unwrap_or_default() {
        if sandbox.record().is_ok_and(|it| it.isolated && it.workspace == own.workspace) {
            notice(format_args!("`clawk accept {0}` brings the work of {0} home", sandbox.name()));
        }
    }
}

fn mention_side_refs(refs: &[SideRef]) {
    for SideRef { repository, name, .. } in refs {
        notice(format_args!(
            "accept does not bring the commits of {:?}; `git fetch` can get them from {}",
            name,
            inert(repository.display())
        ));
    }
}

fn describe(timeline: &Timeline, accepted: &Accepted) -> Value {
    let mut changes = Vec::new();
    for file in &accepted.files {
        changes.push(json!({ "path": file.path.to_string_lossy(), "status": file.status }));
    }
    let left: Vec<_> = accepted.left_behind.iter().map(|path| path.to_string_lossy()).collect();
    json!({
        "sandbox": timeline.name(),
        "commits": accepted.commits,
        "changes": changes,
        "left_behind": left,
        "side_refs": Vec::from_iter(accepted.side_refs.iter().map(|it| &it.name)),
        "undo": accepted.undo.as_ref().map(|checkpoint| checkpoint.number),
    })
}

/// Says what only the copy of a sandbox that is gone still has.
pub fn mention_unaccepted(timeline: &Timeline) {
    let name = timeline.handle();
    let what = match timeline.unaccepted() {
        Ok(None) => return,
        Ok(Some(work)) => {
            mention_side_refs(&work.side_refs);
            if work.commits + work.files == 0 {
                return notice(format_args!("the copy of {name} is kept for 7 days"));
            }
            format!("{} commit(s) and {} changed file(s)", work.commits, work.files)
        }
        Err(_) => "perhaps work".into(),
    };
    notice(format_args!(
        "the destroyed copy of {} has {what} that you have not accepted; for 7 days, `clawk accept {name}` brings its work home",
        timeline.name()
    ));
}
