//! `clawk auth`.

use std::io::{self, IsTerminal, Read};

use clap::Subcommand;
use clawk_sandbox::Error;
use serde_json::json;

use crate::args::Format;
use crate::host::Host;
use crate::output::{self, notice};
use crate::terminal;

const VARIABLE: &str = "CLAUDE_CODE_OAUTH_TOKEN";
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

pub fn dispatch(host: &Host, command: Command) -> Result<(), Error> {
    let is_overridden = std::env::var_os(VARIABLE).is_some_and(|value| !value.is_empty());
    match command {
        Command::SetToken { token } => {
            let token = token
                .map_or_else(read_token, Ok)
                .map_err(|cause| Error::Host { action: "read the token".into(), cause })?;
            host.home.set_token(token.trim_start_matches('\u{feff}').trim())?;
            notice(format_args!("stored the token in {}", host.home.token_path().display()));
        }
        Command::Clear => notice(if host.home.clear_token()? {
            "deleted the token"
        } else {
            "no token was stored"
        }),
        Command::Status(format) => {
            let (source, line) = match (is_overridden, host.home.token()?) {
                (true, _) => (Some("environment"), format!("the token comes from ${VARIABLE}")),
                (false, Some(_)) => (
                    Some("file"),
                    format!("the token is stored in {}", host.home.token_path().display()),
                ),
                (false, None) => (
                    None,
                    "there is no token; run `claude setup-token`, then `clawk auth set-token`"
                        .into(),
                ),
            };
            return if format.json {
                output::json(json!({ "set": source.is_some(), "source": source }))
            } else {
                output::line(line)
            };
        }
    }
    if is_overridden {
        notice(format_args!("${VARIABLE} is set, and wins"));
    }
    Ok(())
}

fn read_token() -> io::Result<String> {
    if io::stdin().is_terminal() {
        return terminal::ask_unseen("Token: ");
    }
    io::read_to_string(io::stdin().take(MAX_TOKEN))
}
