//! `clawk policy`.

use clap::Subcommand;
use clawk_api::{Policies, PolicySummary, Result};

use super::network::layer_table;
use crate::args::Format;
use crate::client::Client;
use crate::output;

#[derive(Subcommand)]
pub enum Command {
    /// List the named policies
    List(Format),
    /// Show a policy's rules, and those of the policies that it uses
    Show {
        /// The policy
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Fetch blocklists again; for `default`, ask the package clients again
    Refresh {
        /// The policy [default: all]
        name: Option<String>,
    },
    /// Delete a stored policy
    Delete {
        /// The policy
        name: String,
    },
}

pub fn dispatch(client: &Client, command: Command) -> Result<()> {
    let Client { service, call, .. } = client;
    match command {
        Command::List(format) => format.print(service.policies(call)?, table),
        Command::Show { name, format } => {
            format.print(service.policy(call, &name)?, |policy| layer_table(&policy.layers))
        }
        Command::Refresh { name } => service.refresh_policies(call, name.as_deref()),
        Command::Delete { name } => service.delete_policy(call, &name),
    }
}

fn table(reply: Policies) -> Result<()> {
    let row = |PolicySummary { name, kind, uses, allow, deny, sources }| {
        let [allows, denies, lists] = [allow, deny, sources].map(|list| list.len().to_string());
        [name, kind, allows, denies, lists, uses.unwrap_or_default().join(" ")]
    };
    output::table_with_header(
        ["NAME", "KIND", "ALLOW", "DENY", "LISTS", "USES"],
        reply.policies.into_iter().map(row),
    )
}
