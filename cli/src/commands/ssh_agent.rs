//! `clawk ssh-agent`.

use clap::{Args, Subcommand};
use clawk_api::{Result, SandboxName, SshAgentStatus, SshKeys};

use crate::args::{Query, Target};
use crate::client::Client;
use crate::output::{self, notice};

#[derive(Subcommand)]
pub enum Command {
    /// Offer every key, as is the default
    On(Target),
    /// Offer no key
    Off(Target),
    /// Offer only these keys
    Only(Only),
    /// Show which keys are offered
    Status(Query),
}

#[derive(Args)]
pub struct Only {
    /// A fingerprint or a comment, as `ssh-add -l` prints them
    #[arg(required = true, value_name = "KEY")]
    keys: Vec<String>,
    /// The sandbox [default: this directory's]
    #[arg(long)]
    name: Option<SandboxName>,
}

pub fn dispatch(client: &Client, command: Command) -> Result<()> {
    let Client { service, call, .. } = client;
    let (name, keys) = match command {
        Command::On(target) => (target.name, SshKeys { enabled: true, only: None }),
        Command::Off(target) => (target.name, SshKeys { enabled: false, only: None }),
        Command::Only(only) => (only.name, SshKeys { enabled: true, only: Some(only.keys) }),
        Command::Status(query) => {
            let status = service.ssh_agent(call, query.name(), None)?;
            return query.format.print(status, |status| output::line(describe(status)));
        }
    };
    service.ssh_agent(call, name.as_ref(), Some(keys)).map(describe).map(notice)
}

fn describe(SshAgentStatus { sandbox, keys }: SshAgentStatus) -> String {
    let which = match keys.only {
        Some(keys) => format!("only {}", keys.join(", ")),
        None if keys.enabled => "every key".into(),
        None => "no key".into(),
    };
    format!("{sandbox} may use {which} of your ssh-agent")
}
