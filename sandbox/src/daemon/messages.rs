//! What clients, the keeper and the worker say to each other.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use clawk_vmm::internal::{Question, Secret};
use clawk_vmm::{Attach, BootTimes, Decision, Event, FlowId, Provider, Signal, Start};
use serde::{Deserialize, Serialize};

use crate::outfit::Outfit;
use crate::{CommandSpec, Denied, Plan, Record, SandboxName, StopReason, Tree};

/// From the launching client to a new keeper, with the listener and the lock. The answer is a
/// `Result<(), String>` once the boot is over.
#[derive(Serialize, Deserialize)]
pub(crate) struct Launch {
    pub(crate) home: OsString,
    pub(crate) name: SandboxName,
    pub(crate) cache: OsString,
    pub(crate) provider: Provider,
    pub(crate) launched: SystemTime,
    pub(crate) outfit: Outfit,
    pub(crate) cold: bool,
}

/// A client's one question on a connection to the keeper.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Answered with a [`Status`](crate::Status).
    Status,
    /// Answered with `()` once the guest is up, awake and not paused, or by hanging up.
    WaitUntilReady,
    /// Answered with a `Vec<Denied>`.
    Denials,
    /// Answered with a [`Trouble`](crate::Trouble).
    TroubleSince(SystemTime),
    /// Answered with a `Result<Vec<(String, String)>, String>`: each secret's name and placeholder.
    Lend(Loan),
    /// Forget the value of this secret. Answered with `()`.
    Forget(String),
    /// Hold unlisted connections until the client hangs up. Answered with a `None` once they are,
    /// and then with a `Some(FlowInfo)` for each.
    Watch,
    /// Answered with whether the connection still waited.
    Decide(FlowId, Decision),
    /// The record has changed. Answered with a `Result<(), String>`.
    Reload,
    /// Answered with a `Result<(), String>`.
    Pause,
    /// Likewise. For any reason but the user's wish, only an idle guest hibernates.
    Hibernate(StopReason),
    /// Answered by the keeper's exit.
    Stop { patience: Duration },
    /// Hand this connection to the worker; a [`Job`] follows.
    Worker,
}

/// A client's credentials. What it lacks stays as an earlier client left it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Loan {
    pub(crate) secrets: Vec<(Secret, Option<String>)>,
    pub(crate) ssh_agent: Option<PathBuf>,
    pub(crate) certificates: String,
}

/// What the worker needs to know of the credentials, which is none of them.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Wiring {
    pub(crate) secrets: Vec<Secret>,
    pub(crate) ssh_agent: bool,
    pub(crate) certificates: String,
}

/// The keeper's first message to the worker, with the lock.
#[derive(Serialize, Deserialize)]
pub(crate) struct Boot {
    pub(crate) record: Record,
    pub(crate) plan: Plan,
    pub(crate) outfit: Outfit,
    pub(crate) provider: Provider,
    pub(crate) cold: bool,
    pub(crate) name: SandboxName,
    pub(crate) cache: OsString,
    pub(crate) image: OsString,
    pub(crate) kernel: OsString,
    /// The sandbox's own.
    pub(crate) folder: OsString,
    /// Where the copies of blocklists are.
    pub(crate) blocklists: OsString,
}

/// The keeper's later messages.
#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    /// Comes with a connection, on which a [`Job`] waits.
    Serve,
    /// Shut the guest down, and cut the power after this long.
    Stop { patience: Duration },
}

/// From the worker to the keeper.
#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    Booted {
        times: BootTimes,
        start: Start,
        notice: Option<String>,
    },
    BootFailed(String),
    Network(Event),
    /// So many of those were dropped.
    Lost(u64),
    /// Comes with the guest's and the server's end of a connection to this secret's host.
    Intercepted(String),
    /// Comes with a connection from an ssh client in the guest.
    AgentClient,
    /// Comes with the connection on which it is answered.
    Lookup(Question),
    Ended {
        end: End,
        denials: Vec<Denied>,
    },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum End {
    Halted,
    Hibernated,
    Failed,
}

/// The one task of a connection to the worker.
#[derive(Serialize, Deserialize)]
pub(crate) enum Job {
    /// Comes with stdin, stdout and stderr. Answered with a `Result<(), Refusal>`; then the
    /// client may send [`Steer`]s until the worker sends the wait status, or `None` if it detaches.
    Run(CommandSpec),
    /// Likewise.
    Attach { which: Attach, size: (u16, u16) },
    /// Comes with a socket, to be relayed to this port of the guest. Not answered.
    Forward(u16),
    /// Answered with a `Vec<Denied>`.
    Denials,
    /// Answered with a `Result<(), String>` once it holds.
    SetPlan(Plan),
    /// Answered with `()`.
    Wire(Wiring),
    /// Whether to hold unlisted connections. Answered with `()`.
    Hold(bool),
    /// Pause, or resume. Answered with a `Result<(), String>`.
    Pause(bool),
    /// Likewise, unless the worker exits first.
    Hibernate,
    /// Answered with a `Result<(), String>` once the guest has written out its disk. It then stands
    /// still until the client hangs up.
    HoldStill,
    /// Likewise, once a clone's disk and snapshot lie beside the guest's own.
    Fork,
    /// Answered with a [`Usage`](clawk_vmm::Usage), and the number of commands that have a client.
    Usage,
    /// Likewise, once that is done.
    ReleaseMemory,
    /// Answered with a `bool`.
    Decide(FlowId, Decision),
    /// Hide what these trees hide. Answered with whether the guest is now as they would have it.
    Narrow(Vec<Tree>),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Refusal {
    NotFound(String),
    NotExecutable(String),
    Other(String),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Steer {
    Signal(Signal),
    Resize { rows: u16, columns: u16 },
}
