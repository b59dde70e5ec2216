//! `clawk auth`.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};

use clap::Subcommand;
use clawk_api::{
    Code, CommandOptions, Error, GitRemote, LoginInfo, LoginRequest, RemoteChange, Result, Runner,
    TOKEN_VARIABLE, TokenStatus,
};
use clawk_message::Context;

use crate::args::Format;
use crate::client::Client;
use crate::{attach, bridge, output, terminal};

const MAX_TOKEN: u64 = 8192;

#[derive(Subcommand)]
pub enum Command {
    /// Go through an agent's own login, once for all sandboxes; the tokens stay on this machine
    Login {
        /// claude, codex, opencode, pi or copilot
        #[arg(default_value_t)]
        runner: Runner,
        /// More arguments for its login command
        #[arg(last = true, value_name = "ARGS")]
        args: Vec<OsString>,
    },
    /// Delete an agent's stored login
    Logout {
        /// The agent
        #[arg(default_value_t)]
        runner: Runner,
    },
    /// Store the token that `claude setup-token` prints; guests only ever see a placeholder
    SetToken {
        /// The token [default: ask for it, or read it from stdin]
        token: Option<String>,
    },
    /// List the stored logins, and say where the Claude token comes from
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
        Command::Login { runner, args } => match login(client, runner.clone(), args)? {
            0 => Ok(()),
            status => Err(Error::new(
                Code::CommandFailed,
                format!("the login of {runner} ended with status {status}, so nothing is stored"),
            )),
        },
        Command::Logout { runner } => service.logout(call, &runner),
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
        Command::Status(format) => format.print(service.token_status(call)?, show_status),
    }
}

fn show_status(status: TokenStatus) -> Result<()> {
    for LoginInfo { runner, signed_in, hosts } in &status.logins {
        output::line(format_args!(
            "{runner} is signed in since {signed_in}, for {}",
            hosts.join(", ")
        ))?;
    }
    match status.path {
        Some(path) => output::line(format_args!("the token is stored in {}", path.display())),
        None if status.set => output::line(format_args!("the token comes from ${TOKEN_VARIABLE}")),
        None if status.logins.is_empty() => {
            output::line("there is no token, and no login; run `clawk auth login RUNNER`")
        }
        None => Ok(()),
    }
}

/// Returns the status of the agent's login command.
pub fn login(client: &Client, runner: Runner, args: Vec<OsString>) -> Result<u8> {
    let mut options = bridge::Options::of(client)?;
    options.is_login = true;
    let status = attach::run_with(client, options, |terminal| {
        let command = CommandOptions { args, terminal, ..CommandOptions::default() };
        client.service.login(&client.call, LoginRequest { runner: runner.clone(), command })
    })?;
    if status == 0 {
        output::notice(format_args!(
            "{runner} is signed in for every sandbox, and its tokens stay on this machine"
        ));
    }
    Ok(status)
}

fn read_token() -> io::Result<String> {
    if io::stdin().is_terminal() {
        return terminal::ask_unseen("Token: ");
    }
    io::read_to_string(io::stdin().take(MAX_TOKEN))
}
