//! Whether a sandbox runs, and if not, why.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use clawk_vmm::{BootTimes, Provider};
use serde::{Deserialize, Serialize};

use crate::stored::Stored;

/// What a sandbox is doing.
#[derive(Clone, Debug)]
pub enum Status {
    /// Its daemon answers.
    Running(Live),
    /// It has no daemon.
    Stopped {
        /// Why not, unless it has never run.
        reason: Option<StopReason>,
        /// What it last ran on.
        provider: Option<Provider>,
    },
}

/// What a running daemon says about itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Live {
    /// The keeper's process.
    pub keeper_pid: u32,
    /// The worker's process, which holds the VM.
    pub worker_pid: u32,
    /// What runs the guest.
    pub provider: Provider,
    /// From the launch of the keeper until the guest was ready, and the VM's part of that.
    /// Nothing while it boots.
    pub boot: Option<(Duration, BootTimes)>,
    /// When the guest was started, which tells one boot from the next.
    pub started: SystemTime,
    /// The host ports of the forwards that could not be opened, each with the reason.
    pub closed_ports: BTreeMap<u16, String>,
}

/// Why a sandbox stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    /// The user asked for it.
    Down,
    /// The guest powered off, rebooted or panicked.
    GuestExit,
    /// The guest never came up.
    BootFailed,
    /// The daemon or the hypervisor died, or the host did.
    Crashed,
}

impl StopReason {
    /// Its name in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            StopReason::Down => "down",
            StopReason::GuestExit => "guest_exit",
            StopReason::BootFailed => "boot_failed",
            StopReason::Crashed => "crashed",
        }
    }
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
