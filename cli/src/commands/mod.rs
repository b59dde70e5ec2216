//! One module for each command or family of commands.

pub mod configuration;
mod doctor;
mod kernel;
mod lifecycle;
mod logs;
mod network;
mod run;
mod status;
pub mod tickets;
pub mod upkeep;

use std::process::ExitCode;

use clawk_sandbox::Error;
use serde_json::json;

use crate::args::{Cli, Command, Format, Run};
use crate::host::Host;
use crate::output;
use crate::provision::Which;

pub fn dispatch(cli: Cli) -> Result<ExitCode, Error> {
    let host = &Host::new(cli.globals)?;
    match cli.command.unwrap_or_else(|| Command::Run(Run::default())) {
        Command::Run(args) => return run::run(host, args),
        Command::Doctor { fix, format } => return doctor::doctor(host, fix, format),
        Command::Configuration(command) => return configuration::dispatch(host, command),
        Command::Tickets(command) => return tickets::dispatch(host, command),
        Command::Upkeep(command) => return upkeep::dispatch(host, command),
        Command::Create { name, shape } => lifecycle::up(host, Which::New(&name), &shape),
        Command::Up { target, shape } => lifecycle::up(
            host,
            target.name.as_ref().map_or(Which::Any(None), Which::Existing),
            &shape,
        ),
        Command::Down(target) => lifecycle::down(host, &target),
        Command::Destroy { target, force } => lifecycle::destroy(host, &target, force),
        Command::List(format) => status::list(host, format),
        Command::Status { query, brief } => status::status(host, &query, brief),
        Command::Logs { query, follow } => logs::logs(host, &query, follow),
        Command::Network(command) => network::network(host, command),
        Command::Kernel(command) => kernel::kernel(host, &command),
        Command::Version(format) => version(format),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn version(format: Format) -> Result<(), Error> {
    let version = env!("CARGO_PKG_VERSION");
    if format.json {
        output::json(json!({ "version": version }))
    } else {
        output::line(format_args!("clawk {version}"))
    }
}
