//! What the host and init say to each other on the control stream.
//!
//! Init opens with [`FromGuest::Hello`]. The host then sends [`ToGuest::Prepare`],
//! [`ToGuest::MountDisk`] and [`ToGuest::Setup`], and need not wait for their answers. The machine
//! may be saved as a template after either of the first two. From [`FromGuest::Ready`] on, any
//! number of channels share the stream. A channel leads to a command or to a connection.
//!
//! A snapshot holds the init that it was taken with, so a later host must still be able to speak
//! to that: add variants at the end of an enum, and leave the others as they are. What comes before
//! `Ready` is free to change, since a template serves only the build that made it.
//!
//! Each of a channel's three byte streams has its own flow control: a sender may be [`WINDOW`]
//! bytes ahead of the credit that it has been given back. Both sides can therefore always read
//! the control stream, and a slow reader stalls only its own channel.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Grows whenever a message is added.
pub const VERSION: u32 = 2;
/// How many bytes of one stream may be in flight.
pub const WINDOW: usize = 256 << 10;
/// The most data in one message.
pub const CHUNK: usize = 64 << 10;

/// The most text in an [`Answer::Peeked`].
pub const MAX_PEEK: usize = CHUNK;

/// The unit in which memory is set aside: a huge page.
pub const BLOCK: u64 = 2 << 20;

/// Names a channel. The host picks it.
pub type ChannelId = u32;

/// A message from the host.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToGuest {
    /// Do the part of the set-up that needs nothing on the disk. Answered with [`FromGuest::Done`].
    Prepare(Prepare),
    /// Become this machine.
    Setup(Setup),
    /// Open a channel.
    Open(ChannelId, Open),
    /// Act on a channel. One that has ended ignores it.
    Channel(ChannelId, Request),
    /// Listen on a Unix socket at this path, for [`Open::Accept`].
    Listen(OsString),
    /// Trust these PEM certificates, in place of those that were sent before.
    Trust(String),
    /// The host has changed something in a share; see [`replay`](crate::replay).
    SharesChanged,
    /// The host has slept, or paused the machine. This is the time since the Unix epoch.
    Clock(Duration),
    /// Answer under this number.
    Ask(u32, Question),
    /// After [`Question::Quiesce`]: carry on as if nothing had happened.
    Proceed,
    /// After [`Question::Quiesce`]: this is a restored snapshot, and all its channels are gone.
    /// Answered with [`FromGuest::Ready`].
    Restored(Renewal),
    /// Free what was [set aside](Question::SetAside).
    FreeSetAside,
    /// End every process, make the disk clean and stop the machine.
    Shutdown,
    /// Comes first after a boot, and after a template is saved or restored. Answered with
    /// [`FromGuest::Done`].
    Renew(Renewal),
    /// Make the disk the root, and give it the user.
    MountDisk {
        /// The user's uid, and the gid of the user's own group.
        uid: u32,
        /// The `PATH` of commands, for login shells to have too.
        path: String,
    },
    /// Take another name and more files, and answer under this number. It is new in version 2.
    Personalise(u32, Identity),
    /// Like [`Restored`](Self::Restored), for a host that has changed more. It is new in version 2.
    Rearranged(Renewal, Rearrangement),
}

/// How a restored guest's host differs from the one that saved it.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rearrangement {
    /// The paths of the shares that are gone, parents before children.
    pub unmount: Vec<OsString>,
    /// The new shares, likewise. They have no private folders.
    pub mount: Vec<Mount>,
    /// The channels that it goes on with, each with a whole window.
    pub kept_channels: Vec<ChannelId>,
}

/// A message from init.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FromGuest {
    /// Init is up, and knows nothing about the sandbox yet.
    Hello {
        /// Init's [`VERSION`].
        version: u32,
    },
    /// The disk is mounted.
    Prepared {
        /// The user's shell in this image.
        shell: String,
    },
    /// The machine is set up.
    Ready,
    /// The machine could not be set up.
    Failed(String),
    /// Something happened on a channel.
    Channel(ChannelId, Event),
    /// The answer to the question of this number.
    Answer(u32, Answer),
    /// That step of the set-up is done.
    Done,
}

/// What the host can ask about the machine as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Question {
    /// Write out the disk, answer, and then say nothing until the host's next message.
    Quiesce,
    /// How much has been going on?
    Usage,
    /// Set some more free memory aside. It stays where it is until the next `SetAside` or
    /// `FreeSetAside`, so the host may put zeroes in its place.
    SetAside,
    /// Which TCP sockets listen? It is new in version 2.
    Listening,
    /// Which commands have a [`SessionTag`]? This and those below are new in version 2.
    Sessions,
    /// What has the one with this key shown?
    Peek(u64),
    /// Send its processes this signal, or if it has ended, forget it. Answered like `Sessions`.
    SignalSession(u64, i32),
}

/// One for each kind of [`Question`], and one for [`ToGuest::Personalise`].
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    /// The stream is empty in both directions.
    Quiesced,
    /// So much.
    Usage(Usage),
    /// The physical addresses of whole [`BLOCK`]s, or `None` if no more can be spared.
    SetAside(Option<Vec<u64>>),
    /// Or why that failed.
    Personalised(Result<(), String>),
    /// Their addresses.
    Listening(Vec<SocketAddr>),
    /// Those that have ended, and then those that run.
    Sessions(Vec<SessionStatus>),
    /// At most [`MAX_PEEK`] bytes, if there is such a session.
    Peeked(Option<String>),
}

/// What the host wants to know a command by. The guest keeps it, so it goes along into a snapshot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionTag {
    /// When it was started, in nanoseconds since the Unix epoch.
    pub key: u64,
    /// The user's name for it.
    pub label: Option<String>,
    /// What it runs, for a person.
    pub command: String,
    /// The runner, if it is an agent.
    pub runner: Option<String>,
    /// With a terminal: its channel ends as soon as it has started.
    pub starts_detached: bool,
    /// It outlasts its terminal, and stays in the list once it has ended.
    pub is_lasting: bool,
}

/// One entry in the list of sessions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionStatus {
    /// As it was given.
    pub tag: SessionTag,
    /// What it is doing.
    pub activity: Activity,
    /// It has a channel.
    pub is_attached: bool,
}

/// What a session is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Activity {
    /// It needs nothing of the user.
    Working,
    /// It waits for the user.
    Waiting,
    /// It has ended, with this wait status.
    Exited(i32),
}

/// What the guest has done since it booted, and what it holds now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// The time that its CPUs have worked.
    pub busy: Duration,
    /// Bytes through its network card and its connections to the host.
    pub traffic: u64,
    /// How many labelled commands run.
    pub sessions: u32,
    /// Bytes of memory that are free.
    pub free_memory: u64,
}

/// What a guest cannot know after a boot or a restore.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Renewal {
    /// The time since the Unix epoch.
    pub now: Duration,
    /// Seeds the kernel's random number generator.
    pub entropy: [u8; 32],
}

/// What all sandboxes have in common, whatever their image.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prepare {
    /// The network card's settings.
    pub network: Network,
    /// The tag of the virtio-fs device.
    pub fs_tag: String,
    /// The user is to have `/dev/kvm`.
    pub nested: bool,
    /// No template will be saved before the disk is mounted, so that can begin at once.
    pub may_mount: bool,
    /// The image is to be built on: it is moved to [`IMAGE_ASIDE`](crate::IMAGE_ASIDE) as it is,
    /// and the root is otherwise empty.
    pub sets_image_aside: bool,
}

/// Everything that makes one guest differ from another. None of it is on the kernel's command
/// line, so a snapshot taken before this message can become any sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setup {
    /// Its name, and the files to write once all is mounted.
    pub identity: Identity,
    /// For a disk that is new, or that a rollback has left with none.
    pub machine_id: u128,
    /// An id on such a disk is the image's.
    pub is_disk_new: bool,
    /// What to mount from the virtio-fs device, parents before children.
    pub mounts: Vec<Mount>,
    /// Where `~/workspace` leads.
    pub workspace: Option<OsString>,
    /// A UTF-8 locale that must exist, such as `de_DE.UTF-8`.
    pub locale: Option<String>,
    /// The local time zone's name, and its TZif file.
    pub time_zone: Option<(String, Vec<u8>)>,
}

/// The part of a [`Setup`] that can be given again while the guest runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// The machine's name.
    pub hostname: String,
    /// Files to write.
    pub files: Vec<UserFile>,
}

/// A file that belongs to the user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserFile {
    /// Its absolute path.
    pub path: OsString,
    /// What it holds.
    pub contents: Vec<u8>,
    /// Its permissions.
    pub mode: u32,
    /// Leave alone a file that is there already.
    pub keep_existing: bool,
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// Its name under the device's root.
    pub export: String,
    /// Where it appears.
    pub path: OsString,
    /// Only a courtesy to programs that ask; the host is what enforces it.
    pub read_only: bool,
    /// Folders in it, by their relative paths, that are to live on the guest's own disk.
    pub private: Vec<OsString>,
    /// [Patterns](crate::pattern) for more of those, which exist once the guest makes them.
    pub private_patterns: Vec<OsString>,
}

/// What a new channel leads to.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Open {
    /// A new command.
    Command(Spawn),
    /// The newest command on a terminal that has no channel. Its screen is drawn first.
    Session {
        /// Only one with this label.
        label: Option<String>,
        /// Failing that, one that has a channel, which loses it.
        take_over: bool,
        /// The size that its terminal gets.
        size: TerminalSize,
    },
    /// A connection to this TCP port of the guest.
    Port(u16),
    /// The next connection to the socket at this path; see [`ToGuest::Listen`].
    Accept(OsString),
    /// A new command on a terminal, which can be suspended as under a shell; see
    /// [`Event::Suspended`]. It is new in version 2.
    Job {
        /// The command.
        spawn: Spawn,
        /// The compiled description of its `TERM`, for an image that lacks one.
        terminfo: Option<Vec<u8>>,
    },
    /// A new command that is listed. With a terminal it is a job. It is new in version 2.
    Tagged {
        /// The command.
        spawn: Spawn,
        /// As for a job.
        terminfo: Option<Vec<u8>>,
        /// What it is listed as.
        tag: SessionTag,
    },
    /// Like `Session`, for the one with this key, even if it has a channel. It is new in version 2.
    SessionByKey {
        /// That of its tag.
        key: u64,
        /// The size that its terminal gets.
        size: TerminalSize,
    },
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
    /// With a terminal: remember its screen, so that it can be [detached](Request::Detach).
    pub label: Option<String>,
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

/// What the host can ask on a channel.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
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
    /// End the channel, and let its labelled command run on.
    Detach,
}

/// What can happen on a channel. After `Started`, exactly one `Exited`, and one `End` for each
/// stream, follow in any order, unless `Detached` ends it first.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// The program is running, or the connection is open.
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
    /// It has ended, with this wait status. A connection's is 0.
    Exited(i32),
    /// The command runs on without this channel.
    Detached,
    /// A [job](Open::Job) has stopped itself, and all that it wrote before has been sent.
    Suspended,
}

/// Why a channel did not open.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    /// There is no such program or session.
    NotFound,
    /// The program is there, but cannot be run.
    NotExecutable(String),
    /// The fault is not the program's.
    Other(String),
}
