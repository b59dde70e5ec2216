//! The `clawk` command: arguments, the terminal and messages, on top of `clawk-sandbox`.

mod args;
mod attach;
mod commands;
mod host;
mod output;
mod progress;
mod provision;
mod start;
mod sys;
mod terminal;

use std::process::ExitCode;
use std::sync::Mutex;

use clap::{CommandFactory, Parser};
use clawk_sandbox::Error;
use clawk_sandbox::daemon::{BoundedLog, Role};

use crate::args::{Cli, Command};

/// `run` passes on its command's status, so its own failures need one that is rarely used.
const RUN_FAILED: u8 = 125;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

fn main() -> ExitCode {
    if let Some(role) = std::env::args_os().nth(1).as_deref().and_then(Role::of) {
        let log = Mutex::new(BoundedLog::new(std::io::stderr()));
        tracing_subscriber::fmt().with_writer(log).with_target(false).init();
        // SAFETY: nothing has been opened yet.
        return unsafe { role.play() }.map_or_else(|error| fail(&error, 1), |()| ExitCode::SUCCESS);
    }
    sys::become_entitled();
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return misused(&error),
    };
    let is_run = matches!(cli.command, None | Some(Command::Run(_) | Command::Attach { .. }));
    commands::dispatch(cli).unwrap_or_else(|error| match error {
        Error::CommandNotFound(_) => fail(&error, NOT_FOUND),
        Error::CommandNotExecutable(_) => fail(&error, NOT_EXECUTABLE),
        _ => fail(&error, if is_run { RUN_FAILED } else { 1 }),
    })
}

fn fail(error: &Error, status: u8) -> ExitCode {
    output::notice(error);
    status.into()
}

/// `--help` and `--version` end up here too.
fn misused(error: &clap::Error) -> ExitCode {
    let _ = error.print();
    let lenient = Cli::command().ignore_errors(true).try_get_matches();
    match (
        error.use_stderr(),
        lenient.is_ok_and(|matches| matches.subcommand_name() == Some("run")),
    ) {
        (false, _) => ExitCode::SUCCESS,
        (true, true) => RUN_FAILED.into(),
        (true, false) => 2.into(),
    }
}
