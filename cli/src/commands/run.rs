//! `clawk run` and `clawk attach`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use clawk_api::{
    Code, CommandOptions, Error, Result, RunRequest, SandboxSelector, StartOptions, Workload,
};

use crate::args::{Run, Shape, Target};
use crate::client::Client;
use crate::{attach, output};

pub fn run(client: &Client, run: Run) -> Result<ExitCode> {
    let workload = match run.runner.as_deref() {
        Some("shell") => Workload::Shell,
        None if !run.args.is_empty() => Workload::Program,
        name => Workload::Agent(name.map(str::parse).transpose()?),
    };
    let word = run.sandbox.clone().filter(|_| run.args.is_empty());
    start(client, workload, run).map_err(|error| match word {
        Some(word) if error.code == Code::NoSuchSandbox => error.hint(format!(
            "`clawk list` shows those that exist; if {word} is an argument, put `--` before it"
        )),
        _ => error,
    })
}

pub fn default_agent(client: &Client, run: Run) -> Result<ExitCode> {
    start(client, Workload::Agent(None), run)
}

fn start(client: &Client, workload: Workload, run: Run) -> Result<ExitCode> {
    let env =
        run.env.iter().filter_map(|entry| variable(entry).transpose()).collect::<Result<_>>()?;
    let sandbox = match run.sandbox {
        Some(name) => SandboxSelector::Existing(Some(name)),
        None if run.rm => SandboxSelector::Ephemeral(run.name),
        None => SandboxSelector::Any(run.name),
    };
    let start = StartOptions { cold: run.cold, ..client.start_options(&run.shape) };
    let command = CommandOptions {
        args: run.args,
        env,
        safe: run.safe,
        with_agents: true,
        detached: run.detach,
        label: run.session,
        ..CommandOptions::default()
    };
    let request = RunRequest { sandbox, start, workload, command };
    if run.detach {
        return run_detached(client, request);
    }
    if matches!(request.workload, Workload::Agent(_)) {
        super::setup::offer(client)?;
    }
    run_attached(client, request)
}

pub fn attach(
    client: &Client,
    target: Target,
    session: Option<String>,
    safe: bool,
    args: Vec<OsString>,
) -> Result<ExitCode> {
    // An id or a label is easily given in place of a sandbox's name.
    let mistaken = target
        .name
        .clone()
        .filter(|name| session.is_none() && !client.service.exists(&client.call, name));
    let request = RunRequest {
        sandbox: SandboxSelector::Existing(target.name),
        start: client.start_options(&Shape::default()),
        workload: session.map_or(Workload::LastAgent, Workload::Session),
        command: CommandOptions { args, safe, with_agents: true, ..CommandOptions::default() },
    };
    run_attached(client, request).map_err(|error| match mistaken {
        Some(name) => error.hint(format!(
            "`clawk list` shows those that exist; for a session, write `--session {name}`"
        )),
        None => error,
    })
}

fn run_attached(client: &Client, mut request: RunRequest) -> Result<ExitCode> {
    let status = attach::run(client, |terminal| {
        request.command.terminal = terminal;
        client.service.run(&client.call, request)
    });
    status.map(ExitCode::from)
}

fn run_detached(client: &Client, mut request: RunRequest) -> Result<ExitCode> {
    request.command.terminal = attach::describe_terminal();
    let process = client.service.run(&client.call, request)?;
    process.control.wait()?;
    output::line(process.session.unwrap_or_default()).map(|()| ExitCode::SUCCESS)
}

/// `NAME=VALUE`, or `NAME` for our own value. As with Docker, one that we lack stays unset.
fn variable(entry: &OsStr) -> Result<Option<(OsString, OsString)>> {
    let mut parts = entry.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    let name = parts.next().filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| {
        Error::new(Code::InvalidArgument, format!("-e {entry:?} names no variable"))
            .hint("write NAME=VALUE or NAME")
    })?;
    Ok(parts
        .next()
        .map(OsString::from)
        .or_else(|| std::env::var_os(name))
        .map(|value| (name.into(), value)))
}
