//! `clawk checkpoint`, `rollback` and `fork`.

use clap::{Args, Subcommand};
use clawk_api::{
    CheckpointInfo, Checkpoints, Code, Error, OnConflict, Result, RollbackOptions, SandboxName, Tag,
};
use indicatif::HumanBytes;

use super::review;
use crate::args::{Query, Target};
use crate::client::Client;
use crate::output::{self, notice};

#[derive(Subcommand)]
pub enum Command {
    /// Mark the state of the workspace and the guest's disk, to return to later
    Checkpoint(Checkpoint),
    /// Undo what the guest has done to the workspace and its disk since a checkpoint
    Rollback(Rollback),
    /// Show what the guest has changed since a checkpoint
    Diff(review::Diff),
    /// Bring an isolated sandbox's commits and changes into the workspace
    Accept(review::Accept),
    /// Show, or apply, the guest's changes to tracked files that your git would run
    Held(review::Held),
    /// Clone a sandbox, with its processes and its disk, onto a copy of its workspace
    Fork {
        /// The sandbox to clone
        name: SandboxName,
        /// The clone's name
        new: SandboxName,
        /// Clone it as it was at this checkpoint, without its processes
        #[arg(long, value_name = "CHECKPOINT")]
        at: Option<String>,
    },
}

#[derive(Args)]
pub struct Checkpoint {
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

#[derive(Args)]
pub struct Rollback {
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

pub fn dispatch(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Checkpoint(args) => checkpoint(client, args),
        Command::Rollback(args) => rollback(client, &args),
        Command::Diff(args) => review::diff(client, &args),
        Command::Accept(args) => review::accept(client, &args),
        Command::Held(args) => review::held(client, &args),
        Command::Fork { name, new, at } => {
            client.service.fork(&client.call, &name, &new, at.as_deref())?;
            notice(format_args!(
                "{new} is running on a copy; `clawk accept {new}` brings its work home"
            ));
            Ok(())
        }
    }
}

/// For a word that names no sandbox.
fn suggest_flag(error: &Error, target: &Target, flag: &str) {
    if let (Code::NoSuchSandbox, Some(word)) = (error.code, &target.name) {
        notice(format_args!("if {word} is a checkpoint, write `{flag} {word}`"));
    }
}

fn checkpoint(client: &Client, args: Checkpoint) -> Result<()> {
    let Client { service, call, .. } = client;
    let query = &args.query;
    if args.list {
        return query.format.print(service.checkpoints(call, query.name())?, table);
    }
    if let Some(tag) = &args.untag {
        return service.untag(call, query.name(), tag);
    }
    if args.forget {
        return service.forget_checkpoints(call, query.name());
    }
    let taken = service.checkpoint(call, query.name(), args.tag);
    let taken = taken.inspect_err(|error| suggest_flag(error, &query.target, "--tag"))?;
    query.format.print(taken, |taken| output::line(taken.number))
}

fn table(reply: Checkpoints) -> Result<()> {
    let row = |CheckpointInfo { sandbox, handle, number, tag, cause, taken, bytes, destroyed }| {
        let sandbox = handle.unwrap_or(sandbox.to_string());
        let sandbox = format!("{sandbox}{}", if destroyed { " (destroyed)" } else { "" });
        [
            sandbox,
            number.to_string(),
            tag.unwrap_or("-".into()),
            taken,
            cause.to_string(),
            HumanBytes(bytes).to_string(),
        ]
    };
    output::table_with_header(
        ["SANDBOX", "NUMBER", "TAG", "TAKEN", "CAUSE", "SIZE"],
        reply.checkpoints.into_iter().map(row),
    )
}

fn rollback(client: &Client, args: &Rollback) -> Result<()> {
    let on_conflict = match (args.keep_mine, args.force) {
        (true, _) => OnConflict::KeepMine,
        (_, true) => OnConflict::Force,
        _ => OnConflict::Stop,
    };
    let options = RollbackOptions { on_conflict, without_undo: args.no_undo };
    let done = client.service.rollback(
        &client.call,
        args.target.name.as_ref(),
        args.to.as_deref(),
        options,
    );
    notice(done.inspect_err(|error| suggest_flag(error, &args.target, "--to"))?.report);
    Ok(())
}
