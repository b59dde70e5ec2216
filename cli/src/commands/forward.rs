//! `clawk forward`.

use clap::{Args, Subcommand};
use clawk_api::{Forward, ForwardState, Result, SandboxName};

use crate::args::Query;
use crate::client::Client;
use crate::output::{self, notice};

#[derive(Subcommand)]
pub enum Command {
    /// Lead ports of this machine's loopback into the guest, at once
    Add(Edit),
    /// Close forwarded ports
    #[command(visible_alias = "rm")]
    Remove(Edit),
    /// Forward whatever the guest listens on, to the same port here
    #[command(allow_missing_positional = true)]
    Auto {
        /// The sandbox [default: this directory's]
        name: Option<SandboxName>,
        /// Whether to
        #[arg(value_parser = ["on", "off"])]
        state: String,
    },
    /// List the forwards
    #[command(visible_alias = "ls")]
    List(Query),
}

#[derive(Args)]
pub struct Edit {
    /// Ports, after the sandbox's name if it is not this directory's
    #[arg(required = true, value_name = "[NAME] [HOST:]GUEST")]
    words: Vec<String>,
}

impl Edit {
    fn parse(&self, client: &Client) -> Result<(Option<SandboxName>, Vec<Forward>)> {
        let (name, words) =
            client.split_name(&self.words, |word| word.bytes().all(|byte| byte.is_ascii_digit()));
        Ok((name, words.iter().map(|word| word.parse()).collect::<Result<_>>()?))
    }
}

pub fn dispatch(client: &Client, command: Command) -> Result<()> {
    let Client { service, call, .. } = client;
    match command {
        Command::Add(edit) => {
            let (name, forwards) = edit.parse(client)?;
            let name = service.add_forwards(call, name.as_ref(), &forwards)?;
            for Forward { host, guest } in forwards {
                notice(format_args!("localhost:{host} leads to port {guest} of {name}"));
            }
            Ok(())
        }
        Command::Remove(edit) => {
            let (name, forwards) = edit.parse(client)?;
            let ports: Vec<_> = forwards.iter().map(|forward| forward.host).collect();
            service.remove_forwards(call, name.as_ref(), &ports)?;
            ports.iter().for_each(|port| notice(format_args!("closed localhost:{port}")));
            Ok(())
        }
        Command::Auto { name, state } => {
            let name = service.set_auto_forward(call, name.as_ref(), state == "on")?;
            let what = if state == "on" {
                "each port that it listens on is forwarded"
            } else {
                "only the ports that you name are forwarded"
            };
            notice(format_args!("for {name}, {what}"));
            Ok(())
        }
        Command::List(query) => {
            query.format.print(service.forwards(call, query.name())?, |reply| {
                let row = |ForwardState { ports, problem, auto, .. }| {
                    [
                        format!("localhost:{}", ports.host_port),
                        ports.guest_port.to_string(),
                        problem.unwrap_or(if auto { "open (auto)" } else { "open" }.into()),
                    ]
                };
                output::table_with_header(
                    ["HOST", "GUEST", "STATE"],
                    reply.forwards.into_iter().map(row),
                )
            })
        }
    }
}
