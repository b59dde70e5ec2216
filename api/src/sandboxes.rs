//! Choosing, shaping and describing sandboxes.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Branch, FileChange, ForwardedPort, SandboxName};

/// A sandbox's name, or `None` for the sandbox of the caller's folder.
pub type Target<'a> = Option<&'a SandboxName>;

/// Which sandbox to bring up.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SandboxSelector {
    /// One that must exist: that of this name, or else that of the caller's folder.
    Existing(Option<SandboxName>),
    /// Likewise, but it is created if it is missing.
    Any(Option<SandboxName>),
    /// A new one that lasts.
    New(SandboxName),
    /// A new one that ends with its command.
    Ephemeral(Option<SandboxName>),
}

/// What the caller asks of a sandbox, on top of its `clawk.mod`. Each is spelt as its flag is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StartOptions {
    pub image: Option<String>,
    pub kernel: Option<String>,
    pub provider: Option<String>,
    pub namespace: Option<SandboxName>,
    pub cpus: Option<u8>,
    pub memory: Option<String>,
    /// Network rules to add.
    pub allow: Vec<String>,
    /// A new sandbox works on a copy of the workspace.
    pub isolated: bool,
    /// A new sandbox gets no folder of the caller's, and reads no `clawk.mod`.
    pub no_workspace: bool,
    /// Turns the policy `strict` on or off.
    pub strict: Option<bool>,
    /// Boot the kernel, and use no template or standby.
    pub cold: bool,
    /// The caller stays, so a standby is kept while it runs, unless the user has said otherwise.
    pub keeps_standby: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum VmState {
    Running,
    Paused,
    Stopped,
    /// It is on a remote that does not answer.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
    /// It hibernates, since the user asked for that.
    Snapshot,
    /// It hibernates, since it was idle.
    Idle,
    /// It hibernates, since it was idle and the host was short of memory.
    LowMemory,
}

impl StopReason {
    /// Whether the next start continues where the guest was.
    pub fn is_hibernation(self) -> bool {
        matches!(self, StopReason::Snapshot | StopReason::Idle | StopReason::LowMemory)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SandboxInfo {
    pub name: SandboxName,
    pub vm_state: VmState,
    pub stop_reason: Option<StopReason>,
    pub provider: String,
    pub image: String,
    pub kernel: String,
    pub workspace: PathBuf,
    pub cpus: u8,
    pub memory_bytes: u64,
    pub created: String,
    pub ephemeral: bool,
    /// The worker's, which holds the VM.
    pub pid: Option<u32>,
    pub keeper_pid: Option<u32>,
    /// `cold`, `warm` or `resumed`.
    pub start: Option<String>,
    /// Its guest had been started in advance.
    #[serde(default)]
    pub from_standby: bool,
    pub idle_seconds: Option<u64>,
    pub boot_ms: Option<BootPhases>,
    pub namespace: String,
    /// `cwd` or `ticket`.
    pub mode: String,
    pub forwards: Vec<ForwardedPort>,
    pub branches: Vec<Branch>,
    pub mod_changed: bool,
    /// The files that it was made from, and that have changed since the last reload.
    pub changed_files: Vec<PathBuf>,
    pub isolated: bool,
    /// The sandbox that it was forked from.
    #[serde(default)]
    pub forked_from: Option<SandboxName>,
    /// Where its copy of the workspace lies on the host, if it has one.
    #[serde(default)]
    pub copy_path: Option<PathBuf>,
    /// How many rules it has on top of its policies.
    pub allow_rules: usize,
    pub block_rules: usize,
    /// It is under the built-in policy `strict`.
    #[serde(default)]
    pub strict: bool,
    /// This and the next three are for scripts that were written for the Go tool. It is `name`.
    #[serde(default)]
    pub display_name: String,
    /// The `workspace`, unless it is a ticket's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub anchor: Option<PathBuf>,
    /// `here`, or `run` for a ticket.
    #[serde(default)]
    pub kind: String,
    /// While it runs. Every guest has the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guest_ip: Option<String>,
    /// Only in a full status.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held: Option<Vec<FileChange>>,
    /// Likewise. It is empty unless the guest runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listening: Option<Vec<crate::Listener>>,
    #[serde(default)]
    pub auto_forward: bool,
    /// Its `tools` and `packages`.
    #[serde(default)]
    pub tools: Vec<String>,
    /// It shares no project, and `workspace` is the home folder in its guest.
    #[serde(default)]
    pub no_workspace: bool,
    /// Where it runs, unless that is this machine.
    #[serde(default)]
    pub remote: Option<String>,
}

/// What a running guest says of itself. The totals count from its boot.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    pub cpu_seconds: f64,
    /// With its caches.
    pub memory_bytes: u64,
    pub traffic_bytes: u64,
}

/// In milliseconds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BootPhases {
    pub daemon: f64,
    pub machine: f64,
    pub kernel: f64,
    pub setup: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SandboxList {
    pub sandboxes: Vec<SandboxInfo>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Stopped {
    pub sandbox: SandboxName,
    /// Or hibernating.
    pub was_running: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Destroyed {
    pub sandbox: SandboxName,
    /// A ticket's worktrees have gone with it.
    pub was_ticket: bool,
    /// What it has left that the user may still want.
    pub warnings: Vec<String>,
}
