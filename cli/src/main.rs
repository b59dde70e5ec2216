//! The `clawk` command. It parses arguments, calls the service of `clawk-api`, and renders the reply.

mod args;
mod attach;
mod bridge;
mod client;
mod commands;
mod console;
mod events;
mod help;
mod output;
mod pager;
mod screen;
mod sys;
mod terminal;

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use clawk_api::{Code, Error};

use crate::args::{Cli, Command};

/// `run` passes on its command's status, so its own failures need one that is rarely used.
const RUN_FAILED: u8 = 125;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;
const MISUSED: u8 = 2;

fn main() -> ExitCode {
    sys::tune_allocator();
    // SAFETY: nothing has been opened yet.
    if let Some(status) = unsafe { clawk_sandbox::run_daemon_if_asked() } {
        return status;
    }
    sys::become_entitled();
    // SAFETY: nothing has been opened yet.
    if let Some(status) = unsafe { clawk_remote::run_if_asked() } {
        return status;
    }
    let cli = match Cli::try_parse_run().map_or_else(Cli::try_parse, Ok) {
        Ok(cli) => cli,
        Err(error) => return misused(error),
    };
    let is_run = matches!(cli.command, None | Some(Command::Run(_) | Command::Attach { .. }));
    commands::dispatch(cli).unwrap_or_else(|error| {
        output::notice(&error);
        print_as_json_if_asked(&error);
        match error.code {
            Code::CommandNotFound => NOT_FOUND.into(),
            Code::CommandNotExecutable => NOT_EXECUTABLE.into(),
            _ if is_run => RUN_FAILED.into(),
            _ => ExitCode::FAILURE,
        }
    })
}

/// The arguments may not have parsed, so they are only searched.
fn print_as_json_if_asked(error: &Error) {
    if std::env::args_os().take_while(|arg| arg != "--").any(|arg| arg == "--json") {
        output::json_error(error);
    }
}

/// `--help` and `--version` end up here too.
fn misused(mut error: clap::Error) -> ExitCode {
    if error.kind() == ErrorKind::DisplayHelp {
        error = help::grouped().try_get_matches().err().unwrap_or(error);
    }
    if error.kind() == ErrorKind::UnknownArgument {
        let words: Vec<_> = std::env::args_os().skip(1).collect();
        error = help::line_to_type(&words).or_else(help::unknown_command).unwrap_or(error);
    }
    let _ = error.print();
    if !error.use_stderr() {
        return ExitCode::SUCCESS;
    }
    let text = error.to_string();
    let message = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
    print_as_json_if_asked(&Error::new(Code::Usage, message).hint("`--help` shows the usage"));
    let lenient = Cli::command().ignore_errors(true).try_get_matches();
    let is_run = lenient.is_ok_and(|matches| matches.subcommand_name() == Some("run"));
    if is_run { RUN_FAILED.into() } else { MISUSED.into() }
}
