//! What the worker does for one connection.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::thread;

use clawk_vmm::{Child, Error, Remote, Signal, Stdio, Vm};

use super::messages::{Job, Refusal, Steer};
use crate::wire::Connection;
use crate::{CommandSpec, Denied, Program, relay};

/// An error only means that the client or the VM has gone, which the other will notice.
pub(super) fn serve(vm: &Vm, client: &Connection) -> io::Result<()> {
    let (job, fds) = client.receive_with()?;
    match job {
        Job::Denials => {
            client.send(&vm.denials().into_iter().map(Denied::from).collect::<Vec<_>>())
        }
        Job::SetRules(rules) => {
            vm.set_policy(rules.policy());
            client.send(&())
        }
        Job::Run(spec) => {
            let pipes = <[OwnedFd; 3]>::try_from(fds).map_err(|_| io::ErrorKind::InvalidInput)?;
            match start(vm, spec) {
                Ok(child) => attend(child, pipes.map(File::from), client),
                Err(error) => client.send(&Err::<(), _>(match error {
                    Error::NotFound(_) => Refusal::NotFound(error.to_string()),
                    Error::NotExecutable(_) => Refusal::NotExecutable(error.to_string()),
                    _ => Refusal::Other(error.to_string()),
                })),
            }
        }
    }
}

fn start(vm: &Vm, spec: CommandSpec) -> Result<Child, Error> {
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
    if let Some((rows, columns)) = spec.terminal {
        command.terminal(rows, columns);
    }
    if spec.terminal.is_none() || spec.separate_stderr {
        command.stderr(Stdio::piped());
    }
    command.spawn()
}

/// Relays the command's streams and the client's signals, then reports the wait status.
fn attend(
    mut child: Child,
    [stdin, stdout, stderr]: [File; 3],
    client: &Connection,
) -> io::Result<()> {
    // If the client has gone, `steer` finds out.
    let _ = client.send(&Ok::<_, Refusal>(()));
    let (input, remote) = (child.stdin.take(), child.remote());
    // This one ends when the client closes its end, which may be long after the command.
    thread::Builder::new().spawn(move || input.map(|input| relay(stdin, input)))?;
    thread::scope(|scope| {
        scope.spawn(|| steer(&remote, client));
        let outputs = [(child.stdout.take(), stdout), (child.stderr.take(), stderr)];
        let relays = outputs
            .map(|(output, pipe)| scope.spawn(move || output.map(|output| relay(output, pipe))));
        let status = child.wait();
        relays.into_iter().for_each(|relay| drop(relay.join()));
        client.finish_receiving();
        client.send(&status.map_err(io::Error::other)?.into_raw())
    })
}

fn steer(remote: &Remote, client: &Connection) -> Result<(), Error> {
    while let Ok(steer) = client.receive() {
        match steer {
            Steer::Signal(signal) => remote.signal(signal)?,
            Steer::Resize { rows, columns } => remote.resize(rows, columns)?,
        }
    }
    // What a lost terminal would send. A command that has ended gets neither.
    remote.signal(Signal::Hangup).and_then(|()| remote.signal(Signal::Continue))
}
