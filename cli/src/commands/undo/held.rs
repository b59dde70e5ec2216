//! `clawk held`.

use std::io::{self, IsTerminal};

use clawk_sandbox::Error;
use clawk_sandbox::modfile::inert;
use clawk_sandbox::undo::{HeldFile, Style, Timeline};
use serde_json::{Value, json};

use super::timelines;
use crate::args::Query;
use crate::host::Host;
use crate::output::{self, notice};

/// How many paths a notice names.
const MAX_NAMED: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    query: Query,
    /// Give the workspace the guest's versions; on a terminal, after you have said yes
    #[arg(long, conflicts_with = "json")]
    apply: bool,
}

pub fn held(host: &Host, args: &Args) -> Result<(), Error> {
    let timelines = timelines(host, &args.query.target)?;
    let mut found = (&timelines[0], Vec::new());
    for timeline in &timelines {
        let files = timeline.held()?;
        if !files.is_empty() {
            found = (timeline, files);
            break;
        }
    }
    let (timeline, files) = found;
    let name = timeline.handle();
    if args.query.format.json {
        return output::json(json!({ "sandbox": timeline.name(), "held": describe(&files) }));
    }
    if files.is_empty() {
        notice(format_args!("nothing of {name} is held"));
        return Ok(());
    }
    let style = if io::stdout().is_terminal() { Style::Inert } else { Style::Exact };
    for file in &files {
        output::write(&file.patch(style)?)?;
    }
    if !args.apply {
        notice(format_args!("your git would run these; `clawk held {name} --apply` applies them"));
        return Ok(());
    }
    if !host.globals.yes && output::can_ask() && !output::ask("Your git will run these. Apply?")? {
        return Err(Error::Invalid("nothing was applied".into()));
    }
    let undo = timeline.apply_held(&files)?.number;
    let count = files.len();
    notice(format_args!(
        "applied {count} file(s); `clawk rollback {name} --to {undo}` undoes this"
    ));
    Ok(())
}

pub fn describe(files: &[HeldFile]) -> Value {
    let describe =
        |it: &HeldFile| json!({ "path": it.path.to_string_lossy(), "status": it.status() });
    files.iter().map(describe).collect()
}

/// Names the held files in a notice, and says whether there are any.
pub fn mention(timeline: &Timeline) -> bool {
    let files = timeline.held().unwrap_or_default();
    if files.is_empty() {
        return false;
    }
    let line = |file: &HeldFile| format!("\n  {:8}  {}", file.status(), inert(file.path.display()));
    let mut list: String = files.iter().take(MAX_NAMED).map(line).collect();
    if files.len() > MAX_NAMED {
        list += &format!("\n  and {} more", files.len() - MAX_NAMED);
    }
    notice(format_args!(
        "your git would run these, so the guest's changes to them are held back:{list}\nUntil `clawk held {0} --apply`, your `git commit -a` may revert them. `clawk held {0}` shows them.",
        timeline.handle()
    ));
    true
}
