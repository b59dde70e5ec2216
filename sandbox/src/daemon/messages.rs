//! What the keeper and the worker are told at their start, and say to each other.
//!
//! On macOS a keeper that outlives an upgrade starts the new release's worker, so no name on the
//! wire changes here either.

use std::ffi::OsString;
use std::time::{Duration, SystemTime};

use clawk_api::{Error, SandboxName};
use clawk_vmm::dns::Question;
use clawk_vmm::{BootTimes, Event, GuestFile, Handover, Provider, Start};
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

use crate::checkpoints::Recording;
use crate::client::{BrokerConfig, CommandSpec, Credentials, Parked, Program};
use crate::policy::Plan;
use crate::store::{Booted, Denied, OpenFolder, Record, Sandbox, SharedFolder};

/// What a guest is given at boot beside its workspace. The launching client gathers it, so that
/// the worker reads none of the user's files.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct BootInputs {
    pub(crate) files: Vec<GuestFile>,
    pub(crate) shares: Vec<SharedFolder>,
    pub(crate) recording: Recording,
}

/// From the launching client to a keeper that is new or a standby's. It comes with the listener,
/// the lock, and the descriptors of the first command. The answer is a `Result<Launched, String>`
/// once the boot is over.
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
    pub(crate) first: Option<FirstCommand>,
}

/// A command that the guest gets right behind its set-up. It comes with the connection that a
/// [`Run`](crate::client::WorkerRequest::Run) would be answered on, and its three streams.
#[derive(Serialize, Deserialize)]
pub(crate) struct FirstCommand {
    pub(crate) credentials: Credentials,
    /// Without the placeholders, which the keeper adds.
    pub(crate) spec: CommandSpec,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Launched {
    pub(crate) boot: Booted,
    /// Why each forward that is closed could not be opened.
    pub(crate) closed_ports: Vec<String>,
}

/// To the keeper of a new standby, with its listener and its lock. The answer is its hanging up,
/// once the guest is up or has failed.
#[derive(Serialize, Deserialize)]
pub(crate) struct StandBy {
    pub(crate) boot: Boot,
    pub(crate) term: Term,
    /// It ends when the host has less memory available than this.
    pub(crate) memory_reserve: u64,
}

/// For how long a standby waits.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Term {
    pub(crate) lifetime: Duration,
    /// The process that it does not outlive.
    pub(crate) owner: Option<i32>,
}

impl Term {
    pub(crate) fn has_lost_its_owner(self) -> bool {
        self.owner.and_then(Pid::from_raw).is_some_and(|pid| test_kill_process(pid).is_err())
    }
}

/// What a worker does as soon as it has a guest. The first command's descriptors follow the lock.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Opening {
    pub(crate) broker: Option<BrokerConfig>,
    pub(crate) command: Option<CommandSpec>,
    /// For a standby: the program that it is likely to be asked for.
    pub(crate) prefetch: Option<Program>,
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
    #[serde(default)]
    pub(crate) opening: Opening,
    /// The commands that the last worker has handed over.
    #[serde(default)]
    pub(crate) handovers: Vec<Handover>,
}

impl Boot {
    pub(crate) fn new(sandbox: &Sandbox, record: &Record, launch: &Launch) -> Result<Self, Error> {
        let home = sandbox.home();
        let (image, kernel) = home.pinned_folders(record);
        Ok(Self {
            record: record.clone(),
            plan: home.plan(record)?,
            inputs: launch.inputs.clone(),
            provider: launch.provider,
            cold: launch.cold,
            name: sandbox.name().clone(),
            cache: launch.cache.clone(),
            image: image.into(),
            kernel: kernel.into(),
            folder: sandbox.folder().into(),
            blocklists: home.blocklist_folder()?.into(),
            opening: Opening::default(),
            handovers: Vec::new(),
        })
    }
}

impl BootInputs {
    /// Its own, and then those of `record`, which win.
    pub(crate) fn shares_with<'a>(
        &'a self,
        record: &'a Record,
    ) -> impl Iterator<Item = &'a SharedFolder> {
        let own = &record.guest_config.shares;
        self.shares.iter().filter(|share| own.iter().all(|it| it.guest != share.guest)).chain(own)
    }

    /// The host folders that the guest gets.
    pub(crate) fn open_folders(&self, record: &Record) -> Vec<OpenFolder> {
        let shares = self.shares_with(record).map(|share| &share.host);
        self.recording
            .folders
            .iter()
            .chain(shares)
            .filter_map(|path| OpenFolder::at(path))
            .collect()
    }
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
    /// The standby has become a sandbox, whose lock comes with this. Answered as a [`Boot`] is.
    Claim { name: SandboxName, files: Vec<GuestFile>, opening: Box<Opening> },
}

/// From the worker to the keeper.
#[derive(Serialize, Deserialize)]
pub(crate) enum WorkerEvent {
    Booted {
        times: BootTimes,
        start: Start,
        notice: Option<String>,
        #[serde(default)]
        from_standby: bool,
        #[serde(default)]
        missed_a_template: bool,
    },
    BootFailed(String),
    Network(Event),
    /// So many of those were dropped.
    Lost(u64),
    /// Comes with the guest's and the server's end of a connection to this secret's host.
    Intercepted(String),
    /// Likewise, for a connection whose requests must be judged.
    Inspected {
        host: String,
        port: u16,
    },
    /// Comes with a connection from an ssh client in the guest.
    AgentClient,
    /// Comes with the connection on which it is answered.
    Lookup(Question),
    /// Comes with its descriptors.
    Parked(Parked),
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
