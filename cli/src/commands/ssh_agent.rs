//! `clawk ssh-agent`.

use clap::{Args, Subcommand};
use clawk_sandbox::{Error, Sandbox, SandboxName};
use clawk_vmm::Keys;
use serde_json::json;

use crate::args::{Query, Target};
use crate::host::Host;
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

pub fn dispatch(host: &Host, command: Command) -> Result<(), Error> {
    let (name, keys) = match command {
        Command::On(target) => (target.name, Keys::All),
        Command::Off(target) => (target.name, Keys::Off),
        Command::Only(only) => (only.name, Keys::Only(only.keys)),
        Command::Status(query) => {
            let sandbox = host.require(query.target.name.as_ref())?;
            let keys = sandbox.record()?.ssh_keys;
            if !query.format.json {
                return output::line(describe(&sandbox, &keys));
            }
            let only = if let Keys::Only(keys) = &keys { Some(keys) } else { None };
            return output::json(
                json!({ "sandbox": sandbox.name(), "enabled": keys != Keys::Off, "only": only }),
            );
        }
    };
    let sandbox = host.require(name.as_ref())?;
    sandbox.edit(|record| {
        record.ssh_keys = keys.clone();
        Ok(())
    })?;
    notice(describe(&sandbox, &keys));
    Ok(())
}

fn describe(sandbox: &Sandbox, keys: &Keys) -> String {
    let which = match keys {
        Keys::Off => "no key".into(),
        Keys::Only(keys) => format!("only {}", keys.join(", ")),
        _ => "every key".into(),
    };
    format!("{} may use {which} of your ssh-agent", sandbox.name())
}
