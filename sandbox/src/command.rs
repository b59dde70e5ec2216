//! Running a command in a sandbox, from a client.
//!
//! The worker gets pipes, never the client's own terminal or files, and the keeper hands it the
//! connection, so a command's bytes pass through no third process.

use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use clawk_vmm::{Attach, Signal};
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
    /// With a terminal: what [`Sandbox::attach`] finds it by, once it is detached. A hibernation
    /// detaches any.
    pub label: String,
    /// With a terminal: the loss of the client detaches it too, and does not hang it up.
    pub outlasts_client: bool,
    /// As the guest's root, without asking its sudo.
    pub as_root: bool,
}

impl CommandSpec {
    /// `program` on pipes, with no arguments.
    pub fn new(program: Program, directory: impl Into<OsString>) -> Self {
        let directory = directory.into();
        Self {
            program,
            args: Vec::new(),
            env: Vec::new(),
            directory,
            terminal: None,
            separate_stderr: false,
            label: String::new(),
            outlasts_client: false,
            as_root: false,
        }
    }
}

/// How a client's time with a command ended.
#[derive(Clone, Copy, Debug)]
pub enum Ending {
    /// The command did.
    Exited(ExitStatus),
    /// It runs on without this client, or will when its sandbox wakes.
    Detached,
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
/// hung up on, or a session is detached.
pub struct Running(Connection);

impl Sandbox {
    /// Starts a command. The sandbox must be [`up`](Self::up).
    pub fn run(&self, spec: CommandSpec) -> Result<(Running, Pipes), Error> {
        self.start(&Job::Run(spec))
    }

    /// Returns to a session, if there is one.
    pub fn attach(
        &self,
        which: Attach,
        size: (u16, u16),
    ) -> Result<Option<(Running, Pipes)>, Error> {
        match self.start(&Job::Attach { which, size }) {
            Err(Error::CommandNotFound(_)) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Runs a command that says little, with no input, and returns the start of its output.
    pub(crate) fn output(&self, spec: CommandSpec) -> Result<String, Error> {
        let (running, Pipes { stdout, .. }) = self.run(spec)?;
        let mut bytes = Vec::new();
        stdout.take(4096).read_to_end(&mut bytes).context("read a command's output")?;
        running.wait().map(|_| String::from_utf8_lossy(&bytes).into_owned())
    }

    fn start(&self, job: &Job) -> Result<(Running, Pipes), Error> {
        let connection = self.connect(&Request::Worker)?.ok_or(Error::Stopped)?;
        let pipe = || io::pipe().context("create a pipe");
        let ((input, stdin), (stdout, output), (stderr, errors)) = (pipe()?, pipe()?, pipe()?);
        let started = (connection.send_with(job, &[input.as_fd(), output.as_fd(), errors.as_fd()]))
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
    pub fn wait(&self) -> Result<Ending, Error> {
        let status: Option<i32> = self.0.receive().map_err(|_| Error::Stopped)?;
        Ok(status.map(ExitStatus::from_raw).map_or(Ending::Detached, Ending::Exited))
    }
}
