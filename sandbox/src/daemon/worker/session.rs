//! A client's time with one command.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::{io, iter, thread};

use clawk_api::relay;
use clawk_vmm::{Child, ChildOutput, Command, Error, Remote, Signal, Stdio, Vm};

use super::clients::Presence;
use super::input::{Input, Rest};
use crate::client::{
    CommandSpec, Connection, Parked, ProcessEvent, ProcessInput, Program, SpawnError,
};

/// A command that is yet to be started.
pub(super) struct Session {
    command: Result<Command, Error>,
    manner: Manner,
}

#[derive(Clone, Copy)]
pub(super) struct Manner {
    pub(super) has_terminal: bool,
    pub(super) outlasts_client: bool,
}

/// The worker's ends of the client's pipes, as far as they are open.
struct Streams {
    input: Input,
    stdout: Option<File>,
    stderr: Option<File>,
}

impl Session {
    pub(super) fn run(
        self,
        pipes: Vec<OwnedFd>,
        client: &Connection,
        presence: Presence,
    ) -> io::Result<()> {
        begin(self.command.and_then(|mut it| it.spawn()), self.manner, pipes, client, presence)
    }
}

pub(super) fn describe(vm: &Vm, spec: CommandSpec) -> Session {
    let has_terminal = spec.terminal.is_some();
    let manner = Manner { has_terminal, outlasts_client: spec.outlasts_client && has_terminal };
    let command = match &spec.program {
        Program::Shell => Ok(vm.shell()),
        Program::Named(program) => Ok(vm.command(program)),
        Program::Tool => vm.tool(),
    };
    Session { command: command.map(|command| complete(command, spec)), manner }
}

fn complete(mut command: Command, spec: CommandSpec) -> Command {
    command.args(spec.args).envs(spec.env).current_dir(spec.directory);
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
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
    if let Some(tag) = spec.tag {
        command.tag(tag);
    }
    if spec.terminal.is_none() || spec.separate_stderr {
        command.stderr(Stdio::piped());
    }
    command
}

/// Tells the client whether the command has started, and serves it if so.
pub(super) fn begin(
    started: Result<Child, Error>,
    manner: Manner,
    pipes: Vec<OwnedFd>,
    client: &Connection,
    presence: Presence,
) -> io::Result<()> {
    let pipes = <[OwnedFd; 3]>::try_from(pipes).map_err(|_| io::ErrorKind::InvalidInput)?;
    let [stdin, stdout, stderr] = pipes.map(|pipe| Some(File::from(pipe)));
    let child = match started {
        Ok(child) => child,
        Err(error) => return client.send(&Err::<(), _>(spawn_error(&error))),
    };
    // If the client has gone, `forward_input` finds out.
    let _ = client.send(&Ok::<_, SpawnError>(()));
    let streams = Streams { input: Input::new(stdin, Vec::new()), stdout, stderr };
    event_loop(child, manner, streams, client, presence)
}

/// Goes on with a command of the last worker. Its client notices nothing.
pub(super) fn take_over(
    vm: &Vm,
    parked: Parked,
    fds: Vec<OwnedFd>,
    presence: Presence,
) -> io::Result<()> {
    let Parked { handover, is_open, unsent, has_terminal, outlasts_client } = parked;
    let mut fds = fds.into_iter();
    let client = Connection::new(fds.next().ok_or(io::ErrorKind::InvalidInput)?);
    let [stdin, stdout, stderr] =
        is_open.map(|is_open| is_open.then(|| fds.next()).flatten().map(File::from));
    let child = vm.take_over(&handover).map_err(io::Error::other)?;
    let streams = Streams { input: Input::new(stdin, unsent), stdout, stderr };
    event_loop(child, Manner { has_terminal, outlasts_client }, streams, &client, presence)
}

/// Relays the command's streams and the client's signals, then reports how it ended.
fn event_loop(
    mut child: Child,
    manner: Manner,
    streams: Streams,
    client: &Connection,
    presence: Presence,
) -> io::Result<()> {
    let Manner { has_terminal, outlasts_client } = manner;
    let Streams { input, stdout, stderr } = streams;
    let remote = &child.remote();
    let clients = &presence.clients().clone();
    if let Some(stdin) = child.stdin.take() {
        let input = input.clone();
        let clients = clients.clone();
        thread::Builder::new().spawn(move || input.relay(stdin, &clients))?;
    }
    let handover = || remote.handover().filter(|_| clients.is_handing_over());
    // Returns the pipe if the next worker needs it.
    let show = |output: Option<ChildOutput>, pipe: Option<File>| {
        let (mut output, pipe) = output.zip(pipe)?;
        // Dropping the output would hang the terminal up.
        if relay(&mut output, &pipe).is_err() && outlasts_client {
            let _ = remote.detach();
        }
        handover().map(|_| pipe)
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
        let errors =
            child.stderr.take().map(|output| scope.spawn(move || show(Some(output), stderr)));
        let stdout = show(child.stdout.take(), stdout);
        let status = child.wait();
        let stderr = errors.and_then(|relay| relay.join().ok()?);
        drop(suspensions.map(|relay| relay.join()));
        if let Some(handover) = handover() {
            let Rest { unsent, pipe } = input.stop();
            let pipes = [pipe.as_deref(), stdout.as_ref(), stderr.as_ref()];
            let fds: Vec<_> = iter::once(client.as_fd())
                .chain(pipes.into_iter().flatten().map(AsFd::as_fd))
                .collect();
            let is_open = pipes.map(|pipe| pipe.is_some());
            return presence
                .park(Parked { handover, is_open, unsent, has_terminal, outlasts_client }, &fds);
        }
        client.finish_receiving();
        let sent = client.send(&ProcessEvent::Ended(match status {
            Err(Error::Detached) => None,
            status => Some(status.map_err(io::Error::other)?.into_raw()),
        }));
        drop(presence);
        sent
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
