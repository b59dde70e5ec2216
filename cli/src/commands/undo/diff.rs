//! `clawk diff`.

use std::io::{self, IsTerminal};

use clawk_sandbox::Error;
use clawk_sandbox::modfile::inert;
use clawk_sandbox::undo::{Checkpoint, Difference, Style, Timeline};
use serde_json::{Value, json};

use super::{find, held, timelines};
use crate::args::Query;
use crate::host::Host;
use crate::output::{self, notice};

/// How many paths a notice names.
const MAX_NAMED: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    query: Query,
    /// A checkpoint's tag or number [default: the one that the latest work began at]
    #[arg(long, value_name = "TAG", alias = "from")]
    since: Option<String>,
    /// List the paths, and print no patch
    #[arg(long, conflicts_with = "json")]
    stat: bool,
}

pub fn diff(host: &Host, args: &Args) -> Result<(), Error> {
    let timelines = timelines(host, &args.query.target)?;
    let (timeline, checkpoint, differences) = compare(&timelines, args.since.as_deref())?;
    if args.query.format.json {
        let changes: Vec<_> = differences.iter().map(describe).collect();
        let held = held::describe(&timeline.held()?);
        return output::json(
            json!({ "since": checkpoint.number, "changes": changes, "held": held }),
        );
    }
    if !held::mention(timeline) && differences.is_empty() {
        notice(format_args!("the guest has changed nothing since {checkpoint}"));
    }
    if args.stat {
        return differences.iter().try_for_each(|difference| output::line(summary(difference)));
    }
    let style = if io::stdout().is_terminal() { Style::Inert } else { Style::Exact };
    let mut left_out = Vec::new();
    for difference in &differences {
        match difference.patch(style) {
            Ok(patch) => output::write(&patch)?,
            Err(_) => left_out.push(difference),
        }
    }
    // What git keeps for itself is the least of it.
    left_out.sort_by_key(|difference| difference.is_in_git());
    mention("changed too, but not in the patch", &left_out);
    let risky: Vec<_> = differences.iter().filter(|difference| difference.risk.is_some()).collect();
    mention("this machine is likely to run these, so read them first", &risky);
    Ok(())
}

pub fn compare<'a>(
    timelines: &'a [Timeline],
    since: Option<&str>,
) -> Result<(&'a Timeline, Checkpoint, Vec<Difference>), Error> {
    let (timeline, checkpoint) = match (since, timelines) {
        (None, [timeline, ..]) => (timeline, timeline.start_of_work()?),
        _ => find(timelines, since.unwrap_or_default())?,
    };
    let differences = timeline.differences(&checkpoint)?;
    Ok((timeline, checkpoint, differences))
}

fn mention(what: &str, differences: &[&Difference]) {
    let named = differences.iter().take(MAX_NAMED);
    let list: String = named.map(|difference| format!("\n  {}", summary(difference))).collect();
    match differences.len() {
        0 => {}
        1..=MAX_NAMED => notice(format_args!("{what}:{list}")),
        all => notice(format_args!(
            "{what}:{list}\n  and {} more, which --stat lists",
            all - MAX_NAMED
        )),
    }
}

pub fn summary(difference: &Difference) -> String {
    let from = difference.moved_from.as_ref().map(|from| format!("{} -> ", inert(from.display())));
    let (path, slash) =
        (inert(difference.path.display()), if difference.is_folder() { "/" } else { "" });
    let mut line = format!("{:8}  {}{path}{slash}", difference.status(), from.unwrap_or_default());
    if let [Some(old), Some(new)] = difference.modes()
        && old != new
    {
        line += &format!("  (mode {old:o} -> {new:o})");
    }
    line.extend(difference.is_conflict.then_some("  (changed on the host too)"));
    line.extend(difference.risk.map(|risk| format!("  [!] {risk}")));
    line
}

fn describe(difference: &Difference) -> Value {
    let [old_mode, new_mode] = difference.modes().map(|mode| mode.map(|mode| format!("{mode:o}")));
    json!({
        "path": difference.path.to_string_lossy(),
        "status": difference.status(),
        "renamed_from": difference.moved_from.as_ref().map(|from| from.to_string_lossy()),
        "old_mode": old_mode,
        "new_mode": new_mode,
        "conflict": difference.is_conflict,
        "risk": difference.risk,
    })
}
