//! A command in a guest: how to ask for one, and its streams.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Result, Runner, SandboxSelector, StartOptions, relay};

/// How many frames may wait for their reader before the command has to.
const BACKLOG: usize = 16;

/// What to run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Workload {
    /// The program that the first argument names.
    Program,
    /// The user's shell.
    Shell,
    /// With nothing else asked for, a detached session of it will do instead of a new one.
    /// Without a name, it is the sandbox's default agent.
    Agent(Option<Runner>),
    /// The session with this id or label, in whichever sandbox has it.
    Session(String),
    /// Any session that can be returned to, or else the agent that ran last.
    LastAgent,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CommandOptions {
    pub args: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    /// The caller's, if the command is to have one.
    pub terminal: Option<Terminal>,
    /// An agent keeps its own permission prompts.
    pub safe: bool,
    /// Start at the top of the workspace, wherever the caller is.
    pub at_top: bool,
    /// It comes from an ssh client. A shell's command then starts in the user's home, and finds
    /// an `rsync` in any image.
    pub over_ssh: bool,
    /// A user may start an agent from it, so it gets what `clawk setup` has agreed to.
    pub with_agents: bool,
    /// It runs on a terminal of its own, and ends as [`Ending::Detached`] once it has started.
    pub detached: bool,
    /// A name to find its session by.
    pub label: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Terminal {
    pub rows: u16,
    pub columns: u16,
    /// The caller's stderr goes elsewhere.
    pub separate_stderr: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunRequest {
    pub sandbox: SandboxSelector,
    pub start: StartOptions,
    pub workload: Workload,
    pub command: CommandOptions,
}

/// What to do with a file of the guest. The [`Process`] that does it says on stderr why it failed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileAccess {
    /// Up to `len` bytes come on stdout.
    Read { offset: u64, len: u64 },
    /// Stdin replaces it, once that has ended. The folders above it are made.
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    Hangup,
    Interrupt,
    Quit,
    Kill,
    User1,
    User2,
    Terminate,
    Continue,
    Stop,
}

/// How a caller's time with a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Exited(i32),
    /// By the signal of this number.
    Killed(i32),
    /// It runs on without this caller, or will when its sandbox wakes.
    Detached,
}

impl Ending {
    /// As a shell would give it.
    pub fn status(self) -> Option<i32> {
        match self {
            Self::Exited(code) => Some(code),
            Self::Killed(signal) => Some(128 + signal),
            Self::Detached => None,
        }
    }
}

/// When the last handle is dropped, the command is hung up on, or a session is detached.
pub trait ProcessControl: Send + Sync {
    /// Signals its process group.
    fn signal(&self, signal: Signal);
    fn resize(&self, rows: u16, columns: u16);
    /// Waits until a command on a terminal has stopped itself, as after Ctrl-Z, and returns how
    /// many bytes its stdout had by then. `None` says that it has ended. [`Signal::Continue`] lets
    /// it go on, which [`wait`](Self::wait) does at once.
    fn wait_for_suspension(&self) -> Option<u64>;
    /// Waits until it has ended and all its output is in the streams. Without a terminal there is
    /// no returning to it, so [`Ending::Detached`] is an error.
    fn wait(&self) -> Result<Ending>;
    /// Why it was ended, if another request did that on purpose.
    fn interruption(&self) -> Option<String>;
    /// Sends notices of what was blocked or held back, and ends an ephemeral sandbox.
    fn finish(&self);
    /// Does now what dropping the last handle would, even while another thread waits.
    fn let_go(&self);
}

/// A command that has started. On this machine its streams are pipes to the VM's own process.
pub struct Process {
    pub sandbox: crate::SandboxName,
    /// It outlasts its terminal, and can be returned to.
    pub is_session: bool,
    /// Its id, if it is in the list of sessions.
    pub session: Option<String>,
    pub is_agent: bool,
    /// Dropping it is the end of file.
    pub stdin: Box<dyn Write + Send>,
    /// Dropping one of these breaks the command's pipe.
    pub stdout: Box<dyn Read + Send>,
    pub stderr: Box<dyn Read + Send>,
    pub control: Arc<dyn ProcessControl>,
}

/// A frame for a command.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InputFrame {
    Stdin(Vec<u8>),
    CloseStdin,
    Signal(Signal),
    Resize { rows: u16, columns: u16 },
}

/// A frame from a command.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutputFrame {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    /// The last one.
    Ended(Result<Ending>),
}

impl Process {
    /// Its streams as frames, for a front end that has no descriptors to pass. A signal is
    /// delivered even while the command leaves its input unread.
    pub fn into_frames(self) -> (Sender<InputFrame>, Receiver<OutputFrame>) {
        let Self { mut stdin, stdout, stderr, control, .. } = self;
        let (input, frames_in) = mpsc::channel();
        let (frames_out, output) = mpsc::sync_channel(BACKLOG);
        let (pending, chunks) = mpsc::channel::<Vec<u8>>();
        thread::spawn(move || chunks.iter().try_for_each(|chunk| stdin.write_all(&chunk)));

        let steered = control.clone();
        thread::spawn(move || {
            let mut pending = Some(pending);
            for frame in frames_in {
                match frame {
                    InputFrame::Stdin(bytes) => _ = pending.as_ref().map(|it| it.send(bytes)),
                    InputFrame::CloseStdin => pending = None,
                    InputFrame::Signal(signal) => steered.signal(signal),
                    InputFrame::Resize { rows, columns } => steered.resize(rows, columns),
                }
            }
        });
        thread::spawn(move || {
            thread::scope(|scope| {
                scope.spawn(|| relay(stdout, Framer(&frames_out, OutputFrame::Stdout)));
                scope.spawn(|| relay(stderr, Framer(&frames_out, OutputFrame::Stderr)));
            });
            let ending = control.wait();
            control.finish();
            let _ = frames_out.send(OutputFrame::Ended(ending));
        });
        (input, output)
    }
}

struct Framer<'a>(&'a SyncSender<OutputFrame>, fn(Vec<u8>) -> OutputFrame);

impl Write for Framer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(self.1(bytes.into())).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
