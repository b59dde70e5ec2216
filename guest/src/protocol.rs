//! What the host and init say to each other on the control stream.
//!
//! Init opens with [`FromGuest::Hello`], the host answers with [`ToGuest::Setup`], and from
//! [`FromGuest::Ready`] on, any number of commands share the stream.
//!
//! Each of a command's three byte streams has its own flow control: a sender may be [`WINDOW`]
//! bytes ahead of the credit that it has been given back. Both sides can therefore always read
//! the control stream, and a slow reader stalls only its own command.

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Changes whenever a message changes.
pub const VERSION: u32 = 1;
/// How many bytes of one stream may be in flight.
pub const WINDOW: usize = 256 << 10;
/// The most data in one message.
pub const CHUNK: usize = 64 << 10;

/// Names a command. The host picks it.
pub type CommandId = u32;

/// A message from the host.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToGuest {
    /// Become this machine.
    Setup(Setup),
    /// Start a command.
    Spawn(CommandId, Spawn),
    /// Act on a command. One that has ended ignores it.
    Command(CommandId, CommandRequest),
    /// The host has changed something in a share; see [`replay`](crate::replay).
    SharesChanged,
    /// End every process, make the disk clean and stop the machine.
    Shutdown,
}

/// A message from init.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FromGuest {
    /// Init is up, and knows nothing about the sandbox yet.
    Hello {
        /// Init's [`VERSION`].
        version: u32,
    },
    /// The machine is set up.
    Ready {
        /// The user's shell in this image.
        shell: String,
    },
    /// The machine could not be set up.
    Failed(String),
    /// Something happened to a command.
    Command(CommandId, CommandEvent),
}

/// Everything that makes one guest differ from another. None of it is on the kernel's command
/// line, so a snapshot taken before this message can become any sandbox.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setup {
    /// The machine's name.
    pub hostname: String,
    /// The time since the Unix epoch.
    pub now: Duration,
    /// Seeds the kernel's random number generator.
    pub entropy: [u8; 32],
    /// The user's uid, and the gid of the user's own group.
    pub uid: u32,
    /// The network card's settings.
    pub network: Network,
    /// The tag of the virtio-fs device.
    pub fs_tag: String,
    /// What to mount from that device, parents before children.
    pub mounts: Vec<Mount>,
    /// Where `~/workspace` leads.
    pub workspace: Option<OsString>,
}

/// A static IPv4 configuration.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    /// The guest's own address.
    pub address: Ipv4Addr,
    /// The length of its network's prefix.
    pub prefix_len: u8,
    /// The router, which is also the name server.
    pub gateway: Ipv4Addr,
}

/// One export of the virtio-fs device.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// Its name under the device's root.
    pub export: String,
    /// Where it appears.
    pub path: OsString,
    /// Only a courtesy to programs that ask; the host is what enforces it.
    pub read_only: bool,
    /// Folders in it, by their relative paths, that are to live on the guest's own disk.
    pub private: Vec<OsString>,
}

/// A command to start, in a session of its own.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spawn {
    /// A path, or a name to look up in the `PATH` of `env`.
    pub program: OsString,
    /// The arguments after the program's name.
    pub args: Vec<OsString>,
    /// The whole environment.
    pub env: Vec<(OsString, OsString)>,
    /// The working directory.
    pub directory: OsString,
    /// Run as root, not as the user.
    pub root: bool,
    /// Put stdin and stdout on a new terminal of this size.
    pub terminal: Option<TerminalSize>,
    /// Send stderr where stdout goes.
    pub merge_stderr: bool,
}

/// The size of a terminal, in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    /// Its height.
    pub rows: u16,
    /// Its width.
    pub columns: u16,
}

/// One of a command's outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    /// Standard output, or the terminal.
    Stdout,
    /// Standard error.
    Stderr,
}

/// What the host can ask of a running command.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CommandRequest {
    /// Bytes for stdin.
    Input(#[serde(with = "serde_bytes")] Vec<u8>),
    /// The end of stdin.
    EndInput,
    /// The host has consumed this much output.
    Credit(Stream, usize),
    /// Nobody reads this output any more: break the pipe, or hang up the terminal.
    Close(Stream),
    /// A Linux signal for the command's process group.
    Signal(i32),
    /// The terminal has a new size.
    Resize(TerminalSize),
}

/// What can happen to a command. After `Started`, exactly one `Exited`, and one `End` for each
/// stream, follow in any order.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CommandEvent {
    /// The program is running.
    Started,
    /// It is not, and this is the last event.
    Refused(Refusal),
    /// Bytes that it wrote.
    Output(Stream, #[serde(with = "serde_bytes")] Vec<u8>),
    /// The end of an output.
    End(Stream),
    /// It has consumed this much input.
    Credit(usize),
    /// It reads no more input.
    InputClosed,
    /// It has ended, with this wait status.
    Exited(i32),
}

/// Why a command did not start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    /// There is no such program.
    NotFound,
    /// The program is there, but cannot be run.
    NotExecutable(String),
    /// The fault is not the program's.
    Other(String),
}
