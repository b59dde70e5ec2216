//! One module for each command or family of commands.

pub mod auth;
pub mod configuration;
mod doctor;
pub mod forward;
mod kernel;
mod lifecycle;
mod logs;
mod mcp;
mod network;
pub mod policy;
mod run;
pub mod ssh_agent;
mod status;
pub mod tickets;
pub mod undo;
pub mod upkeep;

use std::process::ExitCode;

use clawk_sandbox::{Error, Registries, Runner, Wishes};
use serde_json::json;

use crate::args::{Cli, Command, Format, Run};
use crate::host::Host;
use crate::output;
use crate::provision::Which;

pub fn dispatch(cli: Cli) -> Result<ExitCode, Error> {
    let Cli { globals, safe, args, command } = cli;
    let mut command = command.unwrap_or_else(|| {
        Command::Run(Run { runner: Some(Runner::default().to_string()), args, ..Run::default() })
    });
    if let Command::Run(Run { safe: own, .. }) | Command::Attach { safe: own, .. } = &mut command {
        *own |= safe;
    }
    if let Command::Tickets(tickets::Command::Work(work)) = &mut command {
        work.safe |= safe;
    }
    let wishes = match &command {
        Command::Run(run) => Wishes { for_agent: run.starts_agent(), cold: run.cold },
        _ => Wishes::default(),
    };
    let owned = Host::new(globals, wishes)?;
    let host = &owned;
    undo::rollback::finish_interrupted(host);
    match command {
        Command::Run(args) => return run::run(host, args),
        Command::Attach { target, safe, args } => return run::attach(host, &target, safe, args),
        Command::Doctor { fix, format } => return doctor::doctor(host, fix, format),
        Command::Configuration(command) => return configuration::dispatch(host, command),
        Command::Tickets(command) => return tickets::dispatch(host, command),
        Command::Undo(command) => return undo::dispatch(host, command),
        Command::Mcp(shape) => return mcp::serve(owned, shape),
        Command::Upkeep(command) => return upkeep::dispatch(host, command),
        Command::Create { name, shape } => lifecycle::up(host, Which::New(&name), &shape),
        Command::Up { target, shape } => lifecycle::up(
            host,
            target.name.as_ref().map_or(Which::Any(None), Which::Existing),
            &shape,
        ),
        Command::Down(target) => lifecycle::down(host, &target),
        Command::Pause(target) => lifecycle::pause(host, &target),
        Command::Resume(target) => lifecycle::resume(host, &target),
        Command::Snapshot(target) => lifecycle::snapshot(host, &target),
        Command::Destroy { target, force } => lifecycle::destroy(host, &target, force),
        Command::List(format) => status::list(host, format),
        Command::Status { query, brief } => status::status(host, &query, brief),
        Command::Logs { query, follow } => logs::logs(host, &query, follow),
        Command::Network(command) => network::network(host, command),
        Command::Policy(command) => policy::dispatch(host, command),
        Command::Forward(command) => forward::dispatch(host, command),
        Command::SshAgent(command) => ssh_agent::dispatch(host, command),
        Command::Auth(command) => auth::dispatch(host, command),
        Command::Update { runners } => update(host, &runners),
        Command::Kernel(command) => kernel::kernel(host, &command),
        Command::Version(format) => version(format),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn update(host: &Host, runners: &[Runner]) -> Result<(), Error> {
    Registries::discover(
        &host.home,
        &host.cache,
        host.globals.provider.unwrap_or_default(),
        false,
    )?;
    runners.iter().try_for_each(|runner| {
        output::notice(format_args!("{runner} is at {}", runner.update(&host.home, &host.cache)?));
        Ok(())
    })
}

fn version(format: Format) -> Result<(), Error> {
    let version = env!("CARGO_PKG_VERSION");
    if format.json {
        output::json(json!({ "version": version }))
    } else {
        output::line(format_args!("clawk {version}"))
    }
}
