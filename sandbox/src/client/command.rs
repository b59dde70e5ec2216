//! Running a command in a sandbox, from a client.
//!
//! The worker gets pipes, never the client's own terminal or files, and the keeper hands it the
//! connection, so a command's bytes pass through no third process.

use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::OnceLock;

use clawk_api::{Code, Ending, Error};
use clawk_guest::tool::Tool;
use clawk_message::Context;
use clawk_vmm::{Attach, Signal};

use crate::client::{
    CommandSpec, Connection, ProcessEvent, ProcessInput, Program, Request, SpawnError,
    WorkerRequest,
};
use crate::store::{GUEST_HOME, Sandbox};

/// Writes its input to the file `$1` with the mode `$2`, but keeps one that is there if `$3` is set.
const WRITE: &str =
    r#"[ "$3" ] && [ -e "$1" ] || { mkdir -p "${1%/*}/" && cat >"$1" && chmod "$2" "$1"; }"#;

/// The client's ends of a command's streams.
pub struct Pipes {
    /// Dropping it is the end of file.
    pub stdin: PipeWriter,
    /// Dropping it breaks the command's pipe.
    pub stdout: PipeReader,
    /// Likewise.
    pub stderr: PipeReader,
}

/// A command that the worker has been asked for.
pub(crate) struct Starting {
    connection: Connection,
    pipes: Pipes,
}

/// A command that has started. If this is dropped first, or this process dies, the command is
/// hung up on, or a session is detached.
pub struct Running {
    connection: Connection,
    ending: OnceLock<Result<Ending, Error>>,
}

impl Sandbox {
    /// Starts a command. The sandbox must be up.
    pub fn run(&self, spec: CommandSpec) -> Result<(Running, Pipes), Error> {
        self.start(&WorkerRequest::Run(spec))
    }

    /// Starts one of init's tools. The sandbox must be up.
    pub(crate) fn run_tool(&self, tool: &Tool, as_root: bool) -> Result<(Running, Pipes), Error> {
        self.run_tool_with(tool, as_root, Vec::new())
    }

    /// Likewise, with variables for what it starts.
    pub(crate) fn run_tool_with(
        &self,
        tool: &Tool,
        as_root: bool,
        env: Vec<(OsString, OsString)>,
    ) -> Result<(Running, Pipes), Error> {
        self.require_current_daemon()?;
        let (running, mut pipes) =
            self.run(CommandSpec { as_root, env, ..CommandSpec::new(Program::Tool, GUEST_HOME) })?;
        clawk_guest::framing::write(&mut pipes.stdin, tool).map_err(|_| Error::stopped())?;
        Ok((running, pipes))
    }

    /// Returns to a session, if there is one.
    pub fn attach(
        &self,
        which: Attach,
        size: (u16, u16),
    ) -> Result<Option<(Running, Pipes)>, Error> {
        match self.start(&WorkerRequest::Attach { which, size }) {
            Err(Error { code: Code::CommandNotFound, .. }) => Ok(None),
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

    /// Gives the running guest a file that it would otherwise get at its next boot. An image
    /// without a shell has to wait for that.
    pub(crate) fn write_in_guest(
        &self,
        path: &Path,
        contents: &[u8],
        mode: u32,
        keep_existing: bool,
    ) -> Result<(), Error> {
        let mut spec = CommandSpec::new(Program::Named("/bin/sh".into()), "/");
        let keep = if keep_existing { "keep" } else { "" };
        spec.args = ["-c", WRITE, "sh"].map(Into::into).into();
        spec.args.extend([path.into(), format!("{mode:o}").into(), keep.into()]);
        spec.as_root = !path.starts_with(GUEST_HOME);
        match self.run(spec) {
            Ok((running, Pipes { mut stdin, .. })) => {
                // It reads nothing if the file is kept.
                let _ = stdin.write_all(contents);
                drop(stdin);
                if !matches!(running.wait()?, Ending::Exited(0)) {
                    self.home().notice(format_args!(
                        "cannot update {} in the guest, which gets it at its next boot",
                        path.display()
                    ));
                }
                Ok(())
            }
            Err(Error { code: Code::CommandNotFound | Code::CommandNotExecutable, .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn start(&self, request: &WorkerRequest) -> Result<(Running, Pipes), Error> {
        let connection = self.connect(&Request::Worker)?.ok_or_else(Error::stopped)?;
        let (pipes, theirs) = Pipes::new().context("create a pipe")?;
        let sent = connection.send_with(request, &theirs.each_ref().map(AsFd::as_fd));
        self.unless_gone(sent)?.ok_or_else(Error::stopped)?;
        self.wait_for_start(Starting { connection, pipes })
    }

    /// Returns once the guest has started the command, or has refused to.
    pub(crate) fn wait_for_start(&self, starting: Starting) -> Result<(Running, Pipes), Error> {
        let Starting { connection, pipes } = starting;
        match self.unless_gone(connection.receive())?.ok_or_else(Error::stopped)? {
            Ok(()) => Ok((Running { connection, ending: OnceLock::new() }, pipes)),
            Err(SpawnError::NotFound(message)) => Err(Error::new(Code::CommandNotFound, message)),
            Err(SpawnError::NotExecutable(message)) => {
                Err(Error::new(Code::CommandNotExecutable, message))
            }
            Err(SpawnError::Other(message)) => Err(Error::new(Code::DaemonFailed, message)),
        }
    }
}

impl Pipes {
    /// Also returns the worker's ends, in the same order.
    fn new() -> io::Result<(Self, [OwnedFd; 3])> {
        let (input, stdin) = io::pipe()?;
        let (stdout, output) = io::pipe()?;
        let (stderr, errors) = io::pipe()?;
        Ok((Self { stdin, stdout, stderr }, [input.into(), output.into(), errors.into()]))
    }
}

impl Starting {
    /// For a command that travels with a launch. Also returns the worker's ends of the connection
    /// and of the pipes.
    pub(crate) fn new() -> io::Result<(Self, Vec<OwnedFd>)> {
        let (ours, theirs) = UnixStream::pair()?;
        let (pipes, ends) = Pipes::new()?;
        let starting = Self { connection: Connection::new(ours), pipes };
        Ok((starting, [theirs.into()].into_iter().chain(ends).collect()))
    }
}

impl Running {
    /// Signals the command's process group. If the VM has stopped, [`wait`](Self::wait) says so.
    pub fn signal(&self, signal: Signal) {
        let _ = self.connection.send(&ProcessInput::Signal(signal));
    }

    /// Resizes the command's terminal.
    pub fn resize(&self, rows: u16, columns: u16) {
        let _ = self.connection.send(&ProcessInput::Resize { rows, columns });
    }

    /// Waits until the command has stopped itself, and returns how many bytes its stdout had by
    /// then. `None` says that it has ended. One thread at a time may wait.
    pub fn wait_for_suspension(&self) -> Option<u64> {
        self.ending.get().is_none().then_some(())?;
        let ending = match self.connection.receive() {
            Ok(ProcessEvent::Suspended { after }) => return Some(after),
            Ok(ProcessEvent::Ended(status)) => Ok(status.map_or(Ending::Detached, ending_of)),
            Err(_) => Err(Error::stopped()),
        };
        let _ = self.ending.set(ending);
        None
    }

    /// Does what dropping it would.
    pub fn let_go(&self) {
        self.connection.finish_sending();
        self.connection.finish_receiving();
    }

    /// Waits until the command has ended and all its output is in the pipes.
    pub fn wait(&self) -> Result<Ending, Error> {
        while self.wait_for_suspension().is_some() {
            self.signal(Signal::Continue);
        }
        self.ending.wait().clone()
    }
}

pub(crate) fn ending_of(wait_status: i32) -> Ending {
    let status = ExitStatus::from_raw(wait_status);
    status.code().map_or(Ending::Killed(status.signal().unwrap_or_default()), Ending::Exited)
}
