//! `clawk auth`.

use std::io::{self, IsTerminal, Read};

use clap::Subcommand;
use clawk_api::{Result, TOKEN_VARIABLE};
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
}

pub fn dispatch(client: &Client, command: Command) -> Result<()> {
    let Client { service, call, .. } = client;
    match command {
        Command::SetToken { token } => service
            .set_token(call, Some(&token.map_or_else(read_token, Ok).context("read the token")?)),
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
