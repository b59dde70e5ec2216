//! `clawk checkpoint`.

use clawk_sandbox::Error;
use clawk_sandbox::undo::{Cause, Checkpoint, Tag, Timeline};
use indicatif::HumanBytes;
use serde_json::{Value, json};

use super::{find, hint_at_flag, timelines};
use crate::args::Query;
use crate::host::Host;
use crate::output::{self, notice, timestamp};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    query: Query,
    /// A name to find it by
    #[arg(long, conflicts_with_all = ["list", "forget"])]
    tag: Option<Tag>,
    /// Take this tag off, so that its checkpoint can be pruned
    #[arg(long, value_name = "TAG", conflicts_with_all = ["tag", "list", "forget", "json"])]
    untag: Option<Tag>,
    /// List the checkpoints, oldest first
    #[arg(long)]
    list: bool,
    /// Take one and delete all earlier ones, those of destroyed sandboxes included
    #[arg(long, conflicts_with_all = ["list", "json"])]
    forget: bool,
}

pub fn checkpoint(host: &Host, args: Args) -> Result<(), Error> {
    let Query { target, format } = &args.query;
    if args.list {
        return list(&timelines(host, target)?, format.json);
    }
    if let Some(tag) = &args.untag {
        let timelines = timelines(host, target)?;
        return find(&timelines, tag.as_str())?.0.untag(tag);
    }
    if args.forget {
        return timelines(host, target)?.iter().try_for_each(|timeline| {
            timeline.forget()?;
            notice(format_args!("the past of {} is forgotten", timeline.handle()));
            if timeline.is_discarded_copy() && timeline.exists() {
                super::accept::mention_unaccepted(timeline);
            }
            Ok(())
        });
    }
    let sandbox =
        host.require(target.name.as_ref()).inspect_err(|_| hint_at_flag(target, "--tag"))?;
    let checkpoint = sandbox.checkpoint(Cause::Request, args.tag, notice)?;
    if format.json {
        return output::json(describe(&sandbox.timeline()?, &checkpoint)?);
    }
    output::line(checkpoint.number)
}

fn describe(timeline: &Timeline, checkpoint: &Checkpoint) -> Result<Value, Error> {
    Ok(json!({
        "sandbox": timeline.name(),
        "number": checkpoint.number,
        "tag": checkpoint.tag,
        "cause": checkpoint.cause,
        "taken": timestamp(checkpoint.taken),
        "bytes": timeline.size_of(checkpoint)?,
    }))
}

fn list(timelines: &[Timeline], as_json: bool) -> Result<(), Error> {
    let (mut entries, mut rows) = (Vec::new(), Vec::new());
    for timeline in timelines.iter().rev() {
        let fate = if timeline.sandbox().is_some() { "" } else { " (destroyed)" };
        for checkpoint in timeline.checkpoints()? {
            entries.push(describe(timeline, &checkpoint)?);
            rows.push([
                format!("{}{fate}", timeline.name()),
                checkpoint.number.to_string(),
                checkpoint.tag.clone().unwrap_or("-".into()),
                timestamp(checkpoint.taken),
                checkpoint.cause.to_string(),
                HumanBytes(timeline.size_of(&checkpoint)?).to_string(),
            ]);
        }
    }
    if as_json {
        return output::json(json!({ "checkpoints": entries }));
    }
    output::table_with_header(["SANDBOX", "NUMBER", "TAG", "TAKEN", "CAUSE", "SIZE"], rows)
}
