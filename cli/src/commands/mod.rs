//! One module for each command or family of commands.

pub mod attempts;
pub mod auth;
pub mod checkpoints;
pub mod configuration;
pub mod copy;
mod events;
pub mod forward;
mod lifecycle;
pub mod maintenance;
pub mod network;
pub mod policy;
pub mod remote;
mod review;
mod run;
#[cfg(feature = "server")]
pub mod serve;
pub mod sessions;
mod setup;
pub mod share;
pub mod ssh;
pub mod ssh_agent;
mod status;
pub mod tickets;

use std::process::ExitCode;

use clawk_api::{Result, SandboxSelector};

use clawk_remote::Place;

use crate::args::{Cli, Command, Run, Shape};
use crate::client::Client;
use crate::output::notice;

pub fn dispatch(cli: Cli) -> Result<ExitCode> {
    let Cli { globals, safe, args, command } = cli;
    let usual = std::env::var("CLAWK_ON").ok().filter(|it| !it.is_empty());
    let place = match (&command, globals.on.clone()) {
        // $CLAWK_ON may name the one that is about to be added.
        (Some(Command::Remote(_)), _) => Place::Any,
        // Its clients see all sandboxes, and name them.
        #[cfg(feature = "server")]
        (Some(Command::Server(_)), Some(name)) => Place::Preferred(name),
        (_, Some(name)) => Place::Only(name),
        (_, None) => usual.map_or(Place::Any, Place::Preferred),
    };
    let client = &Client::new(globals, &place)?;
    let Some(command) = command else {
        return run::default_agent(client, Run { safe, args, ..Run::default() });
    };
    match command {
        Command::Run(args) => return run::run(client, Run { safe: safe || args.safe, ..args }),
        Command::Attach { target, session, safe: own, args } => {
            return run::attach(client, target, session, safe || own, args);
        }
        Command::Tickets(command) => return tickets::dispatch(client, command, safe),
        Command::Maintenance(command) => return maintenance::dispatch(client, command),
        Command::Try(args) => return attempts::attempt(client, args),
        Command::Sessions(command) => sessions::dispatch(client, command),
        Command::Setup => setup::setup(client),
        Command::Create { name, shape } => {
            lifecycle::up(client, &SandboxSelector::New(name), &shape)
        }
        Command::Up { target, shape } if target.name.is_none() => {
            lifecycle::up(client, &SandboxSelector::Any(None), &shape)
        }
        Command::Up { target, shape } => {
            lifecycle::up(client, &SandboxSelector::Existing(target.name), &shape)
        }
        Command::Resume(target) => {
            lifecycle::up(client, &SandboxSelector::Existing(target.name), &Shape::default())
        }
        Command::Down(target) => lifecycle::down(client, &target),
        Command::Pause(target) => lifecycle::pause(client, &target),
        Command::Snapshot(target) => lifecycle::snapshot(client, &target),
        Command::Destroy { target, force } => lifecycle::destroy(client, &target, force),
        Command::List(format) => status::list(client, format),
        Command::Status { query, brief } => status::status(client, &query, brief),
        Command::Logs { query, follow } => status::logs(client, &query, follow),
        Command::Events { query, follow } => events::events(client, &query, follow),
        Command::Network(command) => network::dispatch(client, command),
        Command::Policy(command) => policy::dispatch(client, command),
        Command::Forward(command) => forward::dispatch(client, command),
        Command::Share(command) => share::dispatch(client, command),
        Command::Remote(command) => remote::dispatch(client, command),
        Command::Move(args) => remote::move_sandbox(client, &args),
        Command::Cp(args) => copy::copy(client, &args),
        Command::Ssh(args) => ssh::ssh(client, args),
        Command::SshConfig => ssh::config(client),
        Command::SshAgent(command) => ssh_agent::dispatch(client, command),
        Command::Auth(command) => auth::dispatch(client, command),
        Command::Configuration(command) => configuration::dispatch(client, command),
        Command::Checkpoints(command) => checkpoints::dispatch(client, command),
        Command::Mcp(shape) => {
            clawk_mcp::serve(client.service.clone(), &client.call, &client.start_options(&shape))
        }
        #[cfg(feature = "server")]
        Command::Server(command) => serve::dispatch(client, command),
        Command::Update { runners } => runners.into_iter().try_for_each(|runner| {
            let version = client.service.update_runner(&client.call, &runner)?;
            notice(format_args!("{runner} is at {version}"));
            Ok(())
        }),
    }?;
    client.renderer.finish().map(|()| ExitCode::SUCCESS)
}
