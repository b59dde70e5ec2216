//! Images, kernels, disk space, and the health of this host.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Error, SandboxName};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Images {
    pub images: Vec<ImageInfo>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ImageInfo {
    pub id: String,
    /// It has none once its tag has moved on.
    pub names: Vec<String>,
    pub bytes: u64,
    pub sandboxes: Vec<SandboxName>,
    pub needed_by: Option<Need>,
}

/// Why an image or a kernel stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Need {
    /// A sandbox of this home is made from it.
    Sandbox,
    /// A running process has it open, perhaps to make a sandbox.
    Process,
    /// Another home links to it.
    OtherHome,
    /// New sandboxes get it, and it takes minutes to make.
    Default,
    /// It was built or committed here, and so may be nowhere else.
    Tagged,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PulledImage {
    pub name: String,
    pub id: String,
    pub changed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kernels {
    pub kernels: Vec<KernelInfo>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelInfo {
    pub name: String,
    pub release: String,
    pub default: bool,
    pub path: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelUpdate {
    pub name: String,
    pub old_release: String,
    /// The same as `old_release` if there is no newer one.
    pub release: String,
}

/// What to remove beside unused images.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct PruneOptions {
    /// The default image and the tagged ones too, if no sandbox uses them.
    pub default_image: bool,
    /// Downloaded layers.
    pub layers: bool,
    /// The standby, templates, unused kernels and runners, and what killed processes have left.
    pub the_rest: bool,
    /// Report all of it, and remove nothing.
    pub dry_run: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pruned {
    pub dry_run: bool,
    pub removed: Vec<Removal>,
    pub freed_bytes: u64,
    /// Why it stopped after those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Removal {
    pub kind: RemovalKind,
    /// Its name, or else its id or its path.
    pub name: String,
    /// The disk space that came back.
    pub bytes: u64,
    /// Only the home's link or copy went; the original is still needed.
    pub only_from_home: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RemovalKind {
    Image,
    Kernel,
    /// The layers that pulls have downloaded.
    Layers,
    /// The snapshots that warm starts begin from.
    Templates,
    /// A home's links to the agents' programs.
    Runners,
    /// What a killed process did not finish.
    Leftover,
    /// The VM that waited to become the next sandbox. Its name is its workspace.
    Standby,
    /// What the package clients of a sandbox that is gone have downloaded.
    Downloads,
}

/// The bytes that a home and its cache take. Nothing is counted twice.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DiskUsage {
    /// Each one's own disk and logs.
    pub sandboxes: Vec<SandboxSize>,
    /// The VM that waits to become the next sandbox, if there is one.
    #[serde(default)]
    pub standby: Option<StandbyInfo>,
    /// What sandboxes share or leave behind.
    pub bytes: SharedSizes,
    pub total_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StandbyInfo {
    pub workspace: PathBuf,
    /// Its guest is up.
    pub ready: bool,
    /// Until it is dropped.
    pub seconds_left: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SandboxSize {
    pub name: SandboxName,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SharedSizes {
    pub images: u64,
    pub kernels: u64,
    pub layers: u64,
    pub templates: u64,
    pub runners: u64,
    #[serde(default)]
    pub downloads: u64,
    pub conversations: u64,
    pub checkpoints: u64,
    pub worktrees: u64,
    pub other: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SystemInfo {
    pub version: String,
    pub os: String,
    pub os_release: String,
    pub arch: String,
    pub cpus: Option<usize>,
    pub provider: Option<String>,
    pub provider_problem: Option<String>,
    pub home: String,
    pub cache: String,
    pub sandboxes: Option<usize>,
    pub kernel: Option<String>,
    pub kernel_folder: Option<String>,
    pub default_image: Option<String>,
}

/// What to do beside looking at the host.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DoctorOptions {
    /// Fetch the kernel and the image.
    pub fix: bool,
    /// Also boot guests, and try what a sandbox relies on.
    pub deep: bool,
    /// Check this one too.
    pub sandbox: Option<SandboxName>,
}

/// How many checks have each status.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CheckCounts {
    pub ok: usize,
    pub warn: usize,
    pub fail: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Diagnosis {
    /// A sandbox could be started.
    pub ok: bool,
    pub checks: Vec<Check>,
    #[serde(default)]
    pub summary: CheckCounts,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<SandboxName>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub status: CheckStatus,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckStatus {
    Ok,
    /// Sandboxes will run, but something could be better.
    Warn,
    Fail,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dump {
    pub path: String,
}
