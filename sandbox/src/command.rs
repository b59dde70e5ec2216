//! Running a command in a sandbox, from a client.
//!
//! The worker gets pipes, never the client's own terminal or files, and the keeper hands it the
//! connection, so a command's bytes pass through no third process.

use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use clawk_vmm::Signal;
use serde::{Deserialize, Serialize};

use crate::daemon::messages::{Job, Refusal, Request, Steer};
use crate::error::Context;
use crate::wire::Connection;
use crate::{Error, Sandbox};

/// What to run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Program {
    /// The user's shell.
    Shell,
    /// A path, or a name on the guest's `PATH`.
    Named(OsString),
}

/// A command for the guest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommandSpec {
    /// The program.
    pub program: Program,
    /// Its arguments.
    pub args: Vec<OsString>,
    /// Variables on top of the image's.
    pub env: Vec<(OsString, OsString)>,
    /// Its working directory.
    pub directory: OsString,
    /// The rows and columns of its terminal, if it is to have one.
    pub terminal: Option<(u16, u16)>,
    /// With a terminal: keep stderr off it.
    pub separate_stderr: bool,
}

/// The client's ends of a command's streams.
pub struct Pipes {
    /// Dropping it is the end of file.
    pub stdin: PipeWriter,
    /// Dropping it breaks the command's pipe.
    pub stdout: PipeReader,
    /// Likewise.
    pub stderr: PipeReader,
}

/// A command that has started. If this is dropped first, or this process dies, the command is
/// hung up on.
pub struct Running(Connection);

impl Sandbox {
    /// Starts a command. The sandbox must be [`up`](Self::up).
    pub fn run(&self, spec: CommandSpec) -> Result<(Running, Pipes), Error> {
        let connection = self.connect(&Request::Worker)?.ok_or(Error::Stopped)?;
        let pipe = || io::pipe().context("create a pipe");
        let ((input, stdin), (stdout, output), (stderr, errors)) = (pipe()?, pipe()?, pipe()?);
        let started = (connection
            .send_with(&Job::Run(spec), &[input.as_fd(), output.as_fd(), errors.as_fd()]))
        .and_then(|()| connection.receive());
        match self.unless_gone(started)?.ok_or(Error::Stopped)? {
            Ok(()) => Ok((Running(connection), Pipes { stdin, stdout, stderr })),
            Err(Refusal::NotFound(message)) => Err(Error::CommandNotFound(message)),
            Err(Refusal::NotExecutable(message)) => Err(Error::CommandNotExecutable(message)),
            Err(Refusal::Other(message)) => Err(Error::Daemon(message)),
        }
    }
}

impl Running {
    /// Signals the command's process group. If the VM has stopped, [`wait`](Self::wait) says so.
    pub fn signal(&self, signal: Signal) {
        let _ = self.0.send(&Steer::Signal(signal));
    }

    /// Resizes the command's terminal.
    pub fn resize(&self, rows: u16, columns: u16) {
        let _ = self.0.send(&Steer::Resize { rows, columns });
    }

    /// Waits until the command has ended and all its output is in the pipes.
    pub fn wait(&self) -> Result<ExitStatus, Error> {
        self.0.receive().map(ExitStatus::from_raw).map_err(|_| Error::Stopped)
    }
}
