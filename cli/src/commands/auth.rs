//! `clawk auth`.

use std::io::{self, IsTerminal, Read};

use clap::Subcommand;
use clawk_api::{Code, Error, GitRemote, RemoteChange, Result, TOKEN_VARIABLE};
use clawk_message::Context;

use crate::args::Format;
use crate::client::Client;
use crate::{output, terminal};

const MAX_TOKEN: u64 = 8192;

#[derive(Subcommand)]
pub enum Command {
    /// Store the token that `claude setup-token` prints; guests only ever see a placeholder
    SetToken {
        /// The token [default: ask for it, or read it from stdin]
        token: Option<String>,
    },
    /// Say whether there is a token, and where it comes from
    Status(Format),
    /// Delete the stored token
    Clear,
    /// List the workspace's git remotes, and what the guest may do with each
    Remotes {
        #[command(flatten)]
        query: crate::args::Query,
        /// Ask again about lending your login, and about the remotes that are shut
        #[arg(long, conflicts_with = "forget")]
        approve: bool,
        /// Take back every login that is lent for this repo
        #[arg(long)]
        forget: bool,
    },
}

pub fn dispatch(client: &Client, command: Command) -> Result<()> {
    let Client { service, call, .. } = client;
    match command {
        Command::SetToken { token } => service
            .set_token(call, Some(&token.map_or_else(read_token, Ok).context("read the token")?)),
        Command::Remotes { query, approve, forget } => {
            if approve && !call.caller.has_terminal && !call.caller.approves {
                return Err(Error::new(
                    Code::ApprovalRequired,
                    "this asks questions, and there is no terminal to ask on",
                )
                .hint("run the command in one, or pass --yes"));
            }
            let change =
                approve.then_some(RemoteChange::Approve).or(forget.then_some(RemoteChange::Forget));
            query.format.print(service.git_remotes(call, query.name(), change)?, |reply| {
                let row = |GitRemote { url, reachable, login }| {
                    [url, if reachable { "yes" } else { "no" }.into(), login]
                };
                output::table_with_header(
                    ["URL", "REACHABLE", "LOGIN LENT FOR"],
                    reply.remotes.into_iter().map(row),
                )
            })
        }
        Command::Clear => service.set_token(call, None),
        Command::Status(format) => format.print(service.token_status(call)?, |status| match status
            .path
        {
            Some(path) => output::line(format_args!("the token is stored in {}", path.display())),
            None if status.set => {
                output::line(format_args!("the token comes from ${TOKEN_VARIABLE}"))
            }
            None => output::line(
                "there is no token; run `claude setup-token`, then `clawk auth set-token`",
            ),
        }),
    }
}

fn read_token() -> io::Result<String> {
    if io::stdin().is_terminal() {
        return terminal::ask_unseen("Token: ");
    }
    io::read_to_string(io::stdin().take(MAX_TOKEN))
}
