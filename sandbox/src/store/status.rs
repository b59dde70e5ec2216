//! Whether a sandbox runs, and if not, why.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use clawk_api::StopReason;
use clawk_vmm::{BootTimes, Provider, Start};
use serde::{Deserialize, Serialize};

use crate::store::Stored;

/// What a sandbox is doing.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "there is one for each question")]
pub enum Status {
    /// Its VM is booting, running or paused.
    Running(Live),
    /// It has no VM, though it may have a snapshot of one.
    Stopped {
        /// Why not, unless it has never run.
        reason: Option<StopReason>,
        /// What it last ran on.
        provider: Option<Provider>,
    },
}

impl Status {
    /// Whether the guest is saved to disk, with its processes.
    pub fn is_hibernating(&self) -> bool {
        matches!(self, Status::Stopped { reason: Some(reason), .. } if reason.is_hibernation())
    }

    /// Whether the guest neither runs nor hibernates.
    pub fn needs_boot(&self) -> bool {
        matches!(self, Status::Stopped { .. }) && !self.is_hibernating()
    }
}

/// What a running daemon says about itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Live {
    /// The keeper's process.
    pub keeper_pid: u32,
    /// The worker's process, which holds the VM, once it is started.
    pub worker_pid: Option<u32>,
    /// What runs the guest.
    pub provider: Provider,
    /// Nothing while it boots.
    pub boot: Option<Booted>,
    /// The guest is frozen.
    pub paused: bool,
    /// How long it has had no client, load or traffic.
    pub idle_for: Option<Duration>,
    /// The host ports of the forwards that could not be opened, each with the reason.
    pub closed_ports: BTreeMap<u16, String>,
    /// The ports that are forwarded because the guest listens on them.
    #[serde(default)]
    pub auto_ports: Vec<u16>,
    /// The version of the messages that it understands. The first release does not say.
    #[serde(default = "first_protocol")]
    pub protocol: u32,
    #[serde(default)]
    pub(crate) folders: Vec<OpenFolder>,
}

fn first_protocol() -> u32 {
    1
}

/// A host folder that the worker holds open. It stays that folder, whatever comes to its path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct OpenFolder {
    pub(crate) path: PathBuf,
    device: u64,
    inode: u64,
}

impl OpenFolder {
    pub(crate) fn at(path: &Path) -> Option<Self> {
        let found = path.metadata().ok()?;
        Some(Self { path: path.into(), device: found.dev(), inode: found.ino() })
    }

    pub(crate) fn is_still_there(&self) -> bool {
        Self::at(&self.path).as_ref() == Some(self)
    }
}

/// How a guest came up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Booted {
    /// When the daemon was launched or woken, which tells one boot from the next.
    pub began: SystemTime,
    /// From then until the guest was ready.
    pub total: Duration,
    /// The VM's part of that.
    pub times: BootTimes,
    /// Which way it took.
    pub start: Start,
    /// Why a snapshot or a template could not be used.
    pub notice: Option<String>,
    /// It was a standby, and so had come up before it was asked for.
    #[serde(default)]
    pub from_standby: bool,
    /// A template that is missing would have made it faster.
    #[serde(default)]
    pub missed_a_template: bool,
}

/// The keeper writes this as it starts, saying `Crashed`, and corrects it if it gets the chance.
#[derive(Serialize, Deserialize)]
pub(crate) struct LastRun {
    pub(crate) keeper_pid: u32,
    pub(crate) provider: Provider,
    pub(crate) stop_reason: StopReason,
}

impl Stored for LastRun {
    const FILE: &str = "last-run.json";
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        false
    }
}
