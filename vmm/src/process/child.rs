//! A command that has started.

use std::io::{self, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Output};
use std::thread::{self, JoinHandle};

use clawk_guest::protocol::{Request, Stream, TerminalSize};
use clawk_message::Context;
use serde::{Deserialize, Serialize};

use super::{ChildOutput, ChildStdin, Stdio};
use crate::Error;
use crate::control::Channel;

/// A signal, numbered as in the guest whatever the host's numbers are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Signal {
    /// `SIGHUP`
    Hangup = 1,
    /// `SIGINT`
    Interrupt = 2,
    /// `SIGQUIT`
    Quit = 3,
    /// `SIGKILL`
    Kill = 9,
    /// `SIGUSR1`
    User1 = 10,
    /// `SIGUSR2`
    User2 = 12,
    /// `SIGTERM`
    Terminate = 15,
    /// `SIGCONT`
    Continue = 18,
    /// `SIGSTOP`
    Stop = 19,
}

/// Signals or resizes a [`Child`] from another thread, while one waits for it.
#[derive(Clone)]
pub struct Remote(Channel);

impl Remote {
    /// Sends `signal` to the command's process group. After the command's end it does nothing.
    pub fn signal(&self, signal: Signal) -> Result<(), Error> {
        self.0.request(Request::Signal(signal as i32))
    }

    /// Lets a command with a [`label`](crate::Command::label) run on without its [`Child`], whose
    /// outputs end. For any other command it does nothing.
    pub fn detach(&self) -> Result<(), Error> {
        self.0.request(Request::Detach)
    }

    /// Waits until a [job](crate::Command::job) has stopped itself, and returns how many bytes its
    /// stdout had by then. `None` says that it has ended, or is no longer ours.
    #[doc(hidden)]
    pub fn wait_for_suspension(&self) -> Option<u64> {
        self.0.wait_for_suspension()
    }

    /// What another process needs to go on with the command, if its guest has hibernated.
    #[doc(hidden)]
    pub fn handover(&self) -> Option<crate::Handover> {
        self.0.handover()
    }

    /// Changes the size of the command's terminal, if it has one.
    pub fn resize(&self, rows: u16, columns: u16) -> Result<(), Error> {
        self.0.request(Request::Resize(TerminalSize { rows, columns }))
    }
}

/// A process in the guest, like [`std::process::Child`]. Dropping it closes its pipes, and does
/// not end it.
pub struct Child {
    /// Its input, if that is [piped](Stdio::piped).
    pub stdin: Option<ChildStdin>,
    /// Its output, if that is piped.
    pub stdout: Option<ChildOutput>,
    /// Its error output, if that is piped.
    pub stderr: Option<ChildOutput>,
    channel: Channel,
    /// The threads that drain outputs which are not piped.
    drains: Vec<JoinHandle<()>>,
}

impl Child {
    pub(crate) fn new(
        channel: Channel,
        stdin: Stdio,
        stdout: Stdio,
        stderr: Stdio,
    ) -> Result<Self, Error> {
        let mut drains = Vec::new();
        let connect = || -> io::Result<Self> {
            let stdin = stdin.connect_input(&channel)?;
            let stdout = stdout.connect_output(&channel, Stream::Stdout, &mut drains)?;
            let stderr = stderr.connect_output(&channel, Stream::Stderr, &mut drains)?;
            Ok(Self { stdin, stdout, stderr, channel, drains })
        };
        Ok(connect().context("start a thread")?)
    }

    /// A handle that signals or resizes this process.
    pub fn remote(&self) -> Remote {
        Remote(self.channel.clone())
    }

    /// Kills the process, and its process group.
    pub fn kill(&mut self) -> Result<(), Error> {
        self.remote().signal(Signal::Kill)
    }

    /// The exit status, if the process has ended.
    pub fn try_wait(&mut self) -> Result<Option<ExitStatus>, Error> {
        Ok(self.channel.try_wait()?.map(ExitStatus::from_raw))
    }

    /// Closes the process's input, and waits for it to end.
    pub fn wait(&mut self) -> Result<ExitStatus, Error> {
        self.stdin = None;
        let status = self.channel.wait()?;
        self.drains.drain(..).for_each(|drain| drop(drain.join()));
        Ok(ExitStatus::from_raw(status))
    }

    /// Closes the process's input, collects its piped outputs, and waits for it to end.
    pub fn wait_with_output(mut self) -> Result<Output, Error> {
        self.stdin = None;
        let stdout = self.stdout.take();
        let stderr = self.stderr.take();
        let (stdout, stderr) = thread::scope(|scope| {
            let stderr = scope.spawn(|| collect(stderr));
            (
                collect(stdout),
                stderr.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            )
        });
        let status = self.wait()?;
        // Reading fails for one reason only.
        Ok(Output {
            status,
            stdout: stdout.map_err(|_| Error::Stopped)?,
            stderr: stderr.map_err(|_| Error::Stopped)?,
        })
    }
}

fn collect(output: Option<ChildOutput>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    output.map(|mut output| output.read_to_end(&mut bytes)).transpose()?;
    Ok(bytes)
}
