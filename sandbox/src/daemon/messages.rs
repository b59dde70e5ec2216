//! What the keeper and the worker are told at their start, and say to each other.
//!
//! On macOS a keeper that outlives an upgrade starts the new release's worker, so no name on the
//! wire changes here either.

use std::ffi::OsString;
use std::time::{Duration, SystemTime};

use clawk_api::SandboxName;
use clawk_vmm::dns::Question;
use clawk_vmm::{BootTimes, Event, GuestFile, Provider, Start};
use serde::{Deserialize, Serialize};

use crate::checkpoints::Recording;
use crate::policy::Plan;
use crate::store::{Denied, Record, SharedFolder};

/// What a guest is given at boot beside its workspace. The launching client gathers it, so that
/// the worker reads none of the user's files.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct BootInputs {
    pub(crate) files: Vec<GuestFile>,
    pub(crate) shares: Vec<SharedFolder>,
    pub(crate) recording: Recording,
}

/// From the launching client to a new keeper, with the listener and the lock. The answer is a
/// `Result<(), String>` once the boot is over.
#[derive(Serialize, Deserialize)]
pub(crate) struct Launch {
    pub(crate) home: OsString,
    pub(crate) name: SandboxName,
    pub(crate) cache: OsString,
    pub(crate) provider: Provider,
    pub(crate) launched: SystemTime,
    #[serde(rename = "outfit")]
    pub(crate) inputs: BootInputs,
    pub(crate) cold: bool,
}

/// The keeper's first message to the worker, with the lock.
#[derive(Serialize, Deserialize)]
pub(crate) struct Boot {
    pub(crate) record: Record,
    pub(crate) plan: Plan,
    #[serde(rename = "outfit")]
    pub(crate) inputs: BootInputs,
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
pub(crate) enum WorkerControl {
    /// Comes with a connection, on which a [`WorkerRequest`] waits.
    Serve,
    /// Shut the guest down, and cut the power after this long.
    Stop {
        #[serde(rename = "patience")]
        timeout: Duration,
    },
}

/// From the worker to the keeper.
#[derive(Serialize, Deserialize)]
pub(crate) enum WorkerEvent {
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
