//! `clawk diff`, `accept` and `held`.

use std::io::{self, IsTerminal};

use clap::Args;
use clawk_api::{Accepted, PatchStyle, Result};
use clawk_message::sanitize;

use crate::args::Query;
use crate::client::Client;
use crate::output::{self, notice};

#[derive(Args)]
pub struct Diff {
    #[command(flatten)]
    query: Query,
    /// A checkpoint's tag or number [default: the newest, unless an agent's start took it and nothing has changed since]
    #[arg(long, value_name = "TAG", alias = "from")]
    since: Option<String>,
    /// List the paths, and print no patch
    #[arg(long, conflicts_with = "json")]
    stat: bool,
}

#[derive(Args)]
pub struct Accept {
    #[command(flatten)]
    query: Query,
    /// List what it would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Args)]
pub struct Held {
    #[command(flatten)]
    query: Query,
    /// Give the workspace the guest's versions; on a terminal, after you have said yes
    #[arg(long, conflicts_with = "json")]
    apply: bool,
}

fn patch_style() -> PatchStyle {
    if io::stdout().is_terminal() { PatchStyle::Sanitized } else { PatchStyle::Exact }
}

pub fn diff(client: &Client, Diff { query, since, stat }: &Diff) -> Result<()> {
    let patch = (!stat && !query.format.json).then(patch_style);
    let diff = client.service.diff(&client.call, query.name(), since.as_deref(), patch)?;
    query.format.print(diff, |diff| {
        if *stat {
            diff.changes.iter().try_for_each(output::line)?;
        }
        diff.warnings.iter().for_each(notice);
        Ok(())
    })
}

pub fn accept(client: &Client, Accept { query, dry_run }: &Accept) -> Result<()> {
    let accepted = client.service.accept(&client.call, query.name(), *dry_run)?;
    query.format.print(accepted, |Accepted { commits, changes, undo, handle, warnings, .. }| {
        for file in &changes {
            let status = if *dry_run { format!("{:8}  ", file.status) } else { String::new() };
            output::line(format_args!("{status}{}", sanitize(&file.path)))?;
        }
        let verb = if *dry_run { "would accept" } else { "accepted" };
        let undo =
            undo.map(|number| format!("; `clawk rollback {handle} --to {number}` undoes this"));
        notice(format_args!(
            "{verb} from {handle}: {commits} commit(s), {} changed file(s){}",
            changes.len(),
            undo.unwrap_or_default()
        ));
        warnings.iter().for_each(notice);
        Ok(())
    })
}

pub fn held(client: &Client, Held { query, apply }: &Held) -> Result<()> {
    let patch = (!query.format.json).then(patch_style);
    query.format.print(client.service.held(&client.call, query.name(), patch, *apply)?, |_| Ok(()))
}
