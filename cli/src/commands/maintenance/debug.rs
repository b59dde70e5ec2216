//! `clawk debug`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Subcommand;
use clawk_api::{CommandOptions, Result};

use crate::args::{Query, Target};
use crate::client::Client;
use crate::{attach, output};

#[derive(Subcommand)]
pub enum Command {
    /// Pack the sandbox's logs and state for a bug report, without its disk, keys or tokens
    Dump {
        #[command(flatten)]
        query: Query,
        /// A file that does not exist yet [default: clawk-dump-NAME-TIME.tar.gz]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Open a shell in a running sandbox, with no hooks, variables or credentials
    #[command(after_help = "Examples:
  clawk debug vshell --root -- dmesg")]
    Vshell {
        #[command(flatten)]
        target: Target,
        /// As root, even if the guest's sudo is broken
        #[arg(long)]
        root: bool,
        /// A command to run instead of the shell
        #[arg(last = true, value_name = "COMMAND")]
        args: Vec<OsString>,
    },
}

pub fn dispatch(client: &Client, command: Command) -> Result<ExitCode> {
    let Client { service, call, .. } = client;
    match command {
        Command::Dump { query, output } => {
            let dump = service.dump(call, query.name(), output.as_deref())?;
            output::notice(
                "it names your paths and the hosts that the guest asked for; read it before you share it",
            );
            query.format.print(dump, |dump| output::line(dump.path)).map(|()| ExitCode::SUCCESS)
        }
        Command::Vshell { target, root, args } => {
            let status = attach::run(client, |terminal| {
                let command = CommandOptions { args, terminal, ..CommandOptions::default() };
                service.run_bare(call, target.name.as_ref(), command, root)
            });
            status.map(ExitCode::from)
        }
    }
}
