//! A client's time with one command.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::{io, iter, thread};

use clawk_api::relay;
use clawk_vmm::{Child, ChildOutput, Command, Error, Remote, Signal, Stdio, Vm};

use crate::client::{CommandSpec, Connection, ProcessEvent, ProcessInput, Program, SpawnError};

/// A command that is yet to be started.
pub(super) struct Session {
    command: Command,
    outlasts_client: bool,
    has_terminal: bool,
}

impl Session {
    pub(super) fn run(mut self, pipes: Vec<OwnedFd>, client: &Connection) -> io::Result<()> {
        event_loop(self.command.spawn(), self.has_terminal, self.outlasts_client, pipes, client)
    }
}

pub(super) fn describe(vm: &Vm, spec: CommandSpec) -> Session {
    let outlasts_client = spec.outlasts_client && spec.terminal.is_some();
    let mut command = match spec.program {
        Program::Shell => vm.shell(),
        Program::Named(program) => vm.command(program),
    };
    command
        .args(spec.args)
        .envs(spec.env)
        .current_dir(spec.directory)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    if spec.as_root {
        command.as_root();
    }
    if let Some((rows, columns)) = spec.terminal {
        command.terminal(rows, columns);
        command.label(spec.label);
        if let Some(job) = spec.job {
            command.job(job.terminfo);
        }
    }
    if spec.terminal.is_none() || spec.separate_stderr {
        command.stderr(Stdio::piped());
    }
    Session { command, outlasts_client, has_terminal: spec.terminal.is_some() }
}

/// Relays the command's streams and the client's signals, then reports how it ended.
pub(super) fn event_loop(
    started: Result<Child, Error>,
    has_terminal: bool,
    outlasts_client: bool,
    pipes: Vec<OwnedFd>,
    client: &Connection,
) -> io::Result<()> {
    let pipes = <[OwnedFd; 3]>::try_from(pipes).map_err(|_| io::ErrorKind::InvalidInput)?;
    let [stdin, stdout, stderr] = pipes.map(File::from);
    let mut child = match started {
        Ok(child) => child,
        Err(error) => return client.send(&Err::<(), _>(spawn_error(&error))),
    };
    // If the client has gone, `forward_input` finds out.
    let _ = client.send(&Ok::<_, SpawnError>(()));
    let input = child.stdin.take();
    let remote = &child.remote();
    // This one ends when the client closes its end, which may be long after the command.
    thread::Builder::new().spawn(move || input.map(|input| relay(stdin, input)))?;
    let show = |mut output: ChildOutput, pipe: &File| {
        // Dropping the output would hang the terminal up.
        if relay(&mut output, pipe).is_err() && outlasts_client {
            let _ = remote.detach();
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            forward_input(remote, client)?;
            // What a lost terminal would send. A command that has ended gets nothing.
            if outlasts_client {
                remote.detach()
            } else {
                remote.signal(Signal::Hangup).and_then(|()| remote.signal(Signal::Continue))
            }
        });
        let suspensions = has_terminal.then(|| {
            scope.spawn(|| {
                let mut all = iter::from_fn(|| remote.wait_for_suspension());
                all.try_for_each(|after| client.send(&ProcessEvent::Suspended { after }))
            })
        });
        let errors = child.stderr.take().map(|output| scope.spawn(move || show(output, &stderr)));
        child.stdout.take().into_iter().for_each(|output| show(output, &stdout));
        drop(stdout);
        let status = child.wait();
        drop(errors.map(|relay| relay.join()));
        drop(suspensions.map(|relay| relay.join()));
        client.finish_receiving();
        client.send(&ProcessEvent::Ended(match status {
            Err(Error::Detached) => None,
            status => Some(status.map_err(io::Error::other)?.into_raw()),
        }))
    })
}

fn spawn_error(error: &Error) -> SpawnError {
    match error {
        Error::NotFound(_) => SpawnError::NotFound(error.to_string()),
        Error::NotExecutable(_) => SpawnError::NotExecutable(error.to_string()),
        _ => SpawnError::Other(error.to_string()),
    }
}

fn forward_input(remote: &Remote, client: &Connection) -> Result<(), Error> {
    while let Ok(input) = client.receive() {
        match input {
            ProcessInput::Signal(signal) => remote.signal(signal)?,
            ProcessInput::Resize { rows, columns } => remote.resize(rows, columns)?,
        }
    }
    Ok(())
}
