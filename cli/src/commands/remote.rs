//! `clawk remote` and `clawk move`.

use clap::{Args, Subcommand};
use clawk_api::Result;
use clawk_remote::RemoteInfo;
use serde_json::json;

use crate::args::{Format, Target};
use crate::client::Client;
use crate::output::{self, notice};

#[derive(Subcommand)]
pub enum Command {
    /// Check a machine or a cluster, offer to install clawk there, and give it a name
    Add {
        /// What --on and --to will call it
        name: String,
        /// ssh://[USER@]HOST[:PORT] or k8s://CONTEXT/NAMESPACE
        #[arg(value_name = "ADDRESS")]
        url: String,
        /// Give a remote that exists a new address
        #[arg(short, long)]
        force: bool,
    },
    /// List the remotes
    #[command(visible_alias = "ls")]
    List(Format),
    /// Forget a remote that has none of your sandboxes
    #[command(visible_alias = "rm")]
    Remove {
        /// The remote
        name: String,
    },
    /// Show which secrets a remote may be sent
    Secrets {
        /// The remote
        name: String,
        /// Take back every answer, so that each secret is asked about again
        #[arg(long, conflicts_with = "json")]
        forget: bool,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Args)]
pub struct Move {
    #[command(flatten)]
    target: Target,
    /// A remote, or local
    #[arg(long, value_name = "REMOTE")]
    to: String,
}

pub fn dispatch(client: &Client, command: Command) -> Result<()> {
    let Client { router, call, .. } = client;
    match command {
        Command::Add { name, url, force } => {
            router.add_remote(call, &name, &url, force)?;
            notice(format_args!("added {name}; `clawk --on {name}` creates a sandbox there"));
        }
        Command::List(format) => {
            let remotes = router.remotes().list()?;
            let rows = remotes.iter().map(|it| [it.name.clone(), it.url.clone()]);
            format.print(json!({ "remotes": remotes }), |_| {
                output::table_with_header(["NAME", "ADDRESS"], rows)
            })?;
        }
        Command::Remove { name } => {
            router.remove_remote(call, &name)?;
            notice(format_args!("removed {name}"));
        }
        Command::Secrets { name, forget: true, .. } => {
            router.remotes().forget_consent(&name)?;
            notice(
                "each secret is asked about again; a sandbox keeps those that it has until `clawk down`",
            );
        }
        Command::Secrets { name, format, .. } => {
            format.print(router.remotes().get(&name)?, |RemoteInfo { secrets, .. }| {
                let row = |(secret, is_sent)| [if is_sent { "yes" } else { "no" }.into(), secret];
                output::table_with_header(["SENT", "SECRET"], secrets.into_iter().map(row))
            })?;
        }
    }
    Ok(())
}

pub fn move_sandbox(client: &Client, Move { target, to }: &Move) -> Result<()> {
    let Client { service, router, call, .. } = client;
    let name = match &target.name {
        Some(name) => name.clone(),
        None => service.status(call, None, true)?.name,
    };
    let place = if to == "local" { "this machine" } else { to };
    if !router.move_sandbox(call, &name, to)? {
        notice(format_args!("{name} is on {place} already"));
    } else if service.status(call, Some(&name), true).is_ok_and(|it| it.isolated) {
        notice(format_args!(
            "{name} is on {place}, and works on a copy; `clawk accept {name}` brings its work home"
        ));
    } else {
        notice(format_args!("{name} is on {place}"));
    }
    Ok(())
}
