//! `clawk diff`, `accept` and `held`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::Args;
use clawk_api::{Accepted, DiffOptions, Ignored, PatchStyle, Result, SandboxName};
use clawk_message::sanitize;

use crate::args::Query;
use crate::client::Client;
use crate::output::{self, notice};
use crate::pager;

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
    /// Leave out what git ignores
    #[arg(long)]
    no_ignored: bool,
    /// Compare with the files of another sandbox, as both are now
    #[arg(long, value_name = "OTHER", conflicts_with = "since")]
    against: Option<SandboxName>,
    /// Print straight to the terminal
    #[arg(long)]
    no_pager: bool,
    /// Only these files and folders; naming an ignored folder unfolds it
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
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

pub fn diff(client: &Client, args: &Diff) -> Result<()> {
    let Diff { query, stat, .. } = args;
    let is_for_person = io::stdout().is_terminal() && !query.format.json;
    let options = DiffOptions {
        since: args.since.clone(),
        against: args.against.clone(),
        paths: args.paths.clone(),
        ignored: match (args.no_ignored, is_for_person) {
            (true, _) => Ignored::LeftOut,
            (_, true) => Ignored::Folded,
            _ => Ignored::Shown,
        },
        patch: (!stat && !query.format.json).then(patch_style),
    };
    let (collecting, patches) = client.call_that_collects();
    let call = if is_for_person { &collecting } else { &client.call };
    let diff =
        client.service.diff(call, query.name(), &options).map_err(|error| match query.name() {
            Some(word)
                if error.code == clawk_api::Code::NoSuchSandbox
                    && client.call.caller.absolute(word.as_str()).exists() =>
            {
                error.hint(format!("for the path, write `clawk diff -- {word}`"))
            }
            _ => error,
        })?;
    query.format.print(diff, |diff| {
        let has_colours = is_for_person && client.call.caller.variable("NO_COLOR").is_none();
        let line = |text: String, is_risky: bool| match has_colours && is_risky {
            true => pager::paint(&text, "33") + "\n",
            false => text + "\n",
        };
        let mut text: String =
            diff.folded.iter().map(|it| line(it.to_string(), it.risky > 0)).collect();
        text.extend(
            diff.changes.iter().filter(|_| *stat).map(|it| line(it.to_string(), it.risk.is_some())),
        );
        for patch in patches.try_iter() {
            let patch = String::from_utf8_lossy(&patch);
            text += &if has_colours { pager::colour_patch(&patch) } else { patch.into() };
        }
        match is_for_person && !args.no_pager {
            true => pager::page(client, &text)?,
            false => output::write(text.as_bytes())?,
        }
        diff.warnings.iter().for_each(notice);
        Ok(())
    })
}

pub fn accept(client: &Client, Accept { query, dry_run }: &Accept) -> Result<()> {
    let accepted = client.service.accept(&client.call, query.name(), *dry_run, None)?;
    query.format.print(
        accepted,
        |Accepted { sandbox, commits, changes, undo, handle, warnings, .. }| {
            for file in &changes {
                let status = if *dry_run { format!("{:8}  ", file.status) } else { String::new() };
                output::line(format_args!("{status}{}", sanitize(&file.path)))?;
            }
            let verb = if *dry_run { "would accept" } else { "accepted" };
            let undo =
                undo.map(|number| format!("; `clawk rollback {handle} --to {number}` undoes this"));
            notice(format_args!(
                "{verb} from {sandbox}: {commits} commit(s), {} changed file(s){}",
                changes.len(),
                undo.unwrap_or_default()
            ));
            warnings.iter().for_each(notice);
            Ok(())
        },
    )
}

pub fn held(client: &Client, Held { query, apply }: &Held) -> Result<()> {
    let patch = (!query.format.json).then(patch_style);
    query.format.print(client.service.held(&client.call, query.name(), patch, *apply)?, |_| Ok(()))
}
