//! Making a sandbox's environment, and changing it while the sandbox exists.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{SandboxName, StartOptions};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WrittenConfig {
    pub file: PathBuf,
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Reloaded {
    pub sandbox: SandboxName,
    /// The settings that have changed, by their names in `clawk.mod`.
    pub changed: Vec<String>,
    /// The guest was shut down for that, which has ended its processes.
    pub restarted: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct BuildRequest {
    /// The context.
    pub folder: PathBuf,
    /// The Dockerfile, if not the context's.
    pub file: Option<PathBuf>,
    pub tags: Vec<String>,
    pub arguments: Vec<(String, String)>,
    /// The stage to build, if not the last.
    pub target: Option<String>,
    pub ignores_cache: bool,
    /// The machine that the steps run in, and what they may reach.
    pub start: StartOptions,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BuiltImage {
    pub id: String,
    pub tags: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShareRequest {
    pub host: PathBuf,
    /// From `/` or `~`. By default, what is in the user's home goes to the guest's, and the rest
    /// keeps its path.
    pub guest: Option<PathBuf>,
    pub writable: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ShareInfo {
    pub host: PathBuf,
    pub guest: PathBuf,
    pub read_only: bool,
    /// It comes from `clawk.mod` or from the namespace.
    pub declared: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Shares {
    pub sandbox: SandboxName,
    pub shares: Vec<ShareInfo>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    ToGuest,
    ToHost,
}

/// The paths are read as `docker cp` reads them, so a `/` or `/.` at the end counts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CopyRequest {
    pub direction: Direction,
    pub host: String,
    /// From `/`, `~` or the top of the workspace.
    pub guest: String,
    /// If the source is a symlink, copy what it leads to.
    pub follows_link: bool,
}

/// Something in the guest that stdin and stdout are joined to.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tunnel {
    /// An SFTP server, which starts in the user's home.
    Sftp,
    /// `localhost` or an address, and a port. One byte on stdout says that it is connected.
    Tcp(String, u16),
    /// A socket's path. Likewise.
    Unix(String),
    /// A new listener on this port of the loopback, or with 0 on any, until stdin ends. The first
    /// line on stdout is the port. Each further one is a path for [`Tunnel::Unix`], which leads to
    /// a client.
    Listen(u16),
    /// Writes what is at an absolute path to stdout, as `clawk_guest::tool::Tool::Pack` does.
    Pack { path: String, follow: bool },
    /// Reads such a tar from stdin.
    Unpack { path: String, name: Option<String> },
    /// One of `clawk_guest::errand`. If it starts a `program`, the sandbox's events name that.
    /// Unless it `wakes` the guest, it fails if that does not run.
    Errand { program: Option<String>, wakes: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RemoteChange {
    /// Ask again about each remote that the guest cannot use in full.
    Approve,
    /// Take every login back.
    Forget,
}

/// The git remotes of a sandbox's workspace.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GitRemotes {
    pub sandbox: SandboxName,
    pub remotes: Vec<GitRemote>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GitRemote {
    pub url: String,
    /// The guest may connect to its host.
    pub reachable: bool,
    /// What the user's HTTPS login is lent for: `none`, `repository` or `account`.
    pub login: String,
}

/// One exact release of an npm package.
#[derive(Clone, Copy, Debug)]
pub struct Library {
    pub package: &'static str,
    pub version: &'static str,
    /// As npm writes it.
    pub integrity: &'static str,
}
