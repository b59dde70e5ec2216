//! What clients, the keeper and the worker say to each other.

use std::ffi::OsString;
use std::time::{Duration, SystemTime};

use clawk_vmm::{BootTimes, Provider, Signal};
use serde::{Deserialize, Serialize};

use crate::{CommandSpec, Denied, Record, Rules, SandboxName};

/// From the launching client to a new keeper, with the listener and the lock. The answer is a
/// `Result<(), String>` once the boot is over.
#[derive(Serialize, Deserialize)]
pub(crate) struct Launch {
    pub(crate) home: OsString,
    pub(crate) name: SandboxName,
    pub(crate) cache: OsString,
    pub(crate) provider: Provider,
    pub(crate) launched: SystemTime,
}

/// A client's one question on a connection to the keeper.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Answered with a [`Live`](crate::Live).
    Status,
    /// Answered with `()` once the guest is up, or by hanging up.
    WaitUntilReady,
    /// Answered with a `Vec<Denied>`.
    Denials,
    /// The record has changed. Answered with a `Result<(), String>`.
    Reload,
    /// Answered by the keeper's exit.
    Stop { patience: Duration },
    /// Hand this connection to the worker; a [`Job`] follows.
    Worker,
}

/// The keeper's first message to the worker, with the lock.
#[derive(Serialize, Deserialize)]
pub(crate) struct Boot {
    pub(crate) record: Record,
    pub(crate) provider: Provider,
    pub(crate) hostname: String,
    pub(crate) cache: OsString,
    pub(crate) image: OsString,
    pub(crate) kernel: OsString,
    /// None for a disk that vanishes with the VM.
    pub(crate) disk: Option<OsString>,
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
    Booted(BootTimes),
    BootFailed(String),
    Ended { failed: bool, denials: Vec<Denied> },
}

/// The one task of a connection to the worker.
#[derive(Serialize, Deserialize)]
pub(crate) enum Job {
    /// Comes with stdin, stdout and stderr. Answered with a `Result<(), Refusal>`; then the
    /// client may send [`Steer`]s until the worker sends the wait status.
    Run(CommandSpec),
    /// Answered with a `Vec<Denied>`.
    Denials,
    /// Answered with `()` once they hold.
    SetRules(Rules),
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
