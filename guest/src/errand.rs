//! Errands: work on processes and files that a remote client asks for, one request at a time.
//!
//! After [`Tool::Errand`](crate::tool::Tool::Errand), stdin has one [frame](crate::framing) with an
//! [`Errand`], and for some tasks then [`Piece`]s. Stdout has [`Report`]s, of which the last is
//! [`Report::Done`] or [`Report::Failed`]. Variants are only ever added.
//!
//! A process or a watcher that an errand starts has a minder in the guest. So it outlasts its errand,
//! the host's programs and a hibernation, and a clone has it too.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The account that is made on first use, as another name for [`USER`](crate::USER).
pub const CLIENT_USER: &str = "user";

/// Names with their values.
pub type Pairs = BTreeMap<String, String>;

/// One request.
#[derive(Debug, Serialize, Deserialize)]
pub struct Errand {
    /// Who runs a process, and owns a new file. A relative path starts at this account's home.
    pub user: String,
    /// What to do.
    pub task: Task,
}

/// What to do, and what it reports before it is done.
#[derive(Debug, Serialize, Deserialize)]
pub enum Task {
    /// Starts a process, and reports as [`Order::Follow`] does.
    Start(Launch),
    /// Reports each process that an errand has started and that still runs.
    ListProcesses,
    /// Acts on such a process.
    Steer(Selector, Order),
    /// Reports an entry.
    Describe(String),
    /// Reports the entries in a folder, down to this depth.
    List(String, u32),
    /// Makes it with those above it, and reports it.
    MakeFolder(String),
    /// Reports the entry at its new path.
    Move(String, String),
    /// Removes it with all that is in it. It need not exist.
    Remove(String),
    /// Reports a file's bytes as [`Stream::Stdout`].
    Read(String),
    /// Gives a file the pieces on stdin and these labels, and reports it. If the pieces do not end
    /// with [`Piece::End`], the file stays as it was.
    Write(String, Pairs),
    /// Reports [`Report::Watching`], and then changes until stdin ends.
    Watch(Watch),
    /// Reports [`Report::Watching`], and leaves a watcher that collects the changes.
    AddWatcher(Watch),
    /// Reports what a watcher has collected since it was last asked.
    AskWatcher(u32),
    /// Ends a watcher.
    RemoveWatcher(u32),
    /// Reports the load.
    Measure,
}

/// A process as its client has described it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Description {
    /// A path, or a name on the `PATH`.
    pub program: String,
    /// Its arguments.
    pub args: Vec<String>,
    /// Its own variables.
    pub env: Pairs,
    /// By default, the account's home.
    pub directory: Option<String>,
    /// A name to find it by.
    pub tag: Option<String>,
}

/// How to start a process.
#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    /// What to start.
    pub description: Description,
    /// Variables beneath its own.
    pub usual_env: Pairs,
    /// The rows and columns of its terminal, if it is to have one.
    pub terminal: Option<(u16, u16)>,
    /// Without a terminal: its stdin is a pipe, and not empty.
    pub has_stdin: bool,
    /// Then its process group is killed.
    pub timeout: Option<Duration>,
}

/// Names a process.
#[derive(Debug, Serialize, Deserialize)]
pub enum Selector {
    /// By its id.
    Pid(u32),
    /// By [`Description::tag`].
    Tag(String),
}

/// What to do with a process.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Report it, its output from now on, and its end.
    Follow,
    /// Give it the pieces on stdin.
    Feed,
    /// End its input.
    CloseStdin,
    /// Send its process group the signal of this number. A kill is done once it has ended.
    Signal(i32),
    /// Give its terminal these rows and columns.
    Resize(u16, u16),
}

/// A part of an errand's input.
#[derive(Debug, Serialize, Deserialize)]
pub enum Piece {
    /// More bytes.
    Bytes(#[serde(with = "serde_bytes")] Vec<u8>),
    /// That was all.
    End,
}

/// A folder to watch.
#[derive(Debug, Serialize, Deserialize)]
pub struct Watch {
    /// The folder.
    pub path: String,
    /// Those below it count too.
    pub is_recursive: bool,
    /// Each change comes with its entry, if that still exists.
    pub with_entries: bool,
}

/// What an errand says.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// A process, with its id.
    Process(u32, Description),
    /// Bytes of a process or a file.
    Output(Stream, #[serde(with = "serde_bytes")] Vec<u8>),
    /// The process has ended with this wait status.
    Ended(i32),
    /// A file, a folder or a link.
    Entry(Entry),
    /// The watch has begun. A watcher has this id.
    Watching(u32),
    /// Something has happened at this path, which starts at the watched folder.
    Change(String, ChangeKind, Option<Entry>),
    /// What the guest uses.
    Load(Load),
    /// The errand has succeeded.
    Done,
    /// It has failed, and the text says why.
    Failed(Fault, String),
}

/// Where output comes from.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say all")]
pub enum Stream {
    Stdout,
    Stderr,
    Terminal,
}

/// What has happened to a path. A rename is `Renamed` at the old one, and `Created` at the new.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say all")]
pub enum ChangeKind {
    Created,
    Written,
    Removed,
    Renamed,
    Attributes,
}

/// The kind of a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say all")]
pub enum Fault {
    NotFound,
    Exists,
    Invalid,
    Denied,
    Full,
    Other,
}

/// What lies at a path.
#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    /// It is absolute.
    pub path: String,
    /// With its type. For a link that leads somewhere, that of the target.
    pub mode: u32,
    /// In bytes.
    pub size: u64,
    /// A name, or else a number.
    pub owner: String,
    /// Likewise.
    pub group: String,
    /// Since 1970.
    pub modified: Duration,
    /// If it is a link, where that leads in the end.
    pub target: Option<String>,
    /// Its extended attributes whose names start with `user.e2b.`, without that.
    pub labels: Pairs,
}

/// What the guest uses. Sizes are in bytes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say all")]
pub struct Load {
    /// Summed over all CPUs, since the boot.
    pub busy: Duration,
    pub uptime: Duration,
    pub cpus: u32,
    pub memory: u64,
    pub memory_available: u64,
    pub memory_cached: u64,
    pub disk: u64,
    pub disk_free: u64,
}
