//! `clawk run` and `clawk attach`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use clawk_api::{
    Code, CommandOptions, Error, Result, RunRequest, Runner, SandboxSelector, StartOptions,
    Workload,
};

use crate::args::{Run, Shape, Target};
use crate::attach;
use crate::client::Client;

pub fn run(client: &Client, run: Run) -> Result<ExitCode> {
    let env =
        run.env.iter().filter_map(|entry| variable(entry).transpose()).collect::<Result<_>>()?;
    let workload = match run.runner.as_deref() {
        Some("shell") => Workload::Shell,
        None if !run.args.is_empty() => Workload::Program,
        name => Workload::Agent(name.map_or(Ok(Runner::default()), str::parse)?),
    };
    let sandbox = match run.sandbox {
        Some(name) => SandboxSelector::Existing(Some(name)),
        None if run.rm => SandboxSelector::Ephemeral(run.name),
        None => SandboxSelector::Any(run.name),
    };
    let start = StartOptions { cold: run.cold, ..client.start_options(&run.shape) };
    let command =
        CommandOptions { args: run.args, env, safe: run.safe, ..CommandOptions::default() };
    run_attached(client, RunRequest { sandbox, start, workload, command })
}

pub fn attach(
    client: &Client,
    target: Target,
    safe: bool,
    args: Vec<OsString>,
) -> Result<ExitCode> {
    let request = RunRequest {
        sandbox: SandboxSelector::Existing(target.name),
        start: client.start_options(&Shape::default()),
        workload: Workload::LastAgent,
        command: CommandOptions { args, safe, ..CommandOptions::default() },
    };
    run_attached(client, request)
}

fn run_attached(client: &Client, mut request: RunRequest) -> Result<ExitCode> {
    let status = attach::run(|terminal| {
        request.command.terminal = terminal;
        client.service.run(&client.call, request)
    });
    status.map(ExitCode::from)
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
