//! What of the host goes into a guest. Every path here is absolute.

use std::path::{Path, PathBuf};

use clawk_api::Runner;
use clawk_config::Variable;
use clawk_vmm::Share;
use serde::{Deserialize, Serialize};

pub(crate) const GUEST_HOME: &str = "/home/agent";

/// Puts the guest's home in place of a leading `~`. A `/` or `/.` at the end is kept.
pub(crate) fn expand_guest_home(path: &str) -> String {
    match path.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => format!("{GUEST_HOME}{rest}"),
        _ => path.into(),
    }
}

/// A host folder that the guest works on, writable and at the same path. If it is a linked git
/// worktree, its git folder comes along.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tree {
    /// The folder.
    pub path: PathBuf,
    /// Patterns for what is absent in the guest; see [`Share::hide`].
    pub hide: Vec<String>,
    /// Folders in it, by their relative paths or by patterns, that live on the guest's own disk.
    pub private: Vec<PathBuf>,
    /// On a remote, the folder that stands in for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mirror: Option<PathBuf>,
}

impl Tree {
    /// The whole of `path`.
    pub fn new(path: PathBuf) -> Self {
        Self { path, hide: Vec::new(), private: Vec::new(), mirror: None }
    }

    /// Where this machine has the user's own files.
    pub fn original(&self) -> &Path {
        self.mirror.as_ref().unwrap_or(&self.path)
    }

    /// The share that puts `host`, which is this tree or a copy of it, at the tree's path.
    pub(crate) fn share(&self, host: &Path) -> Share {
        let share = self.hide.iter().fold(Share::new(host, &self.path), Share::hide);
        let add = |share: Share, path: &PathBuf| match path.to_str() {
            Some(pattern) if pattern.contains('*') => share.private_pattern(pattern),
            _ => share.private(path),
        };
        self.private.iter().fold(share.with_git_folder(true), add)
    }
}

/// What both a namespace and a `clawk.mod` can give a guest. Of two entries for one guest path or
/// one variable, the later wins.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GuestConfig {
    /// Copied in at each boot.
    pub files: Vec<CopiedFile>,
    /// Mounted live.
    pub shares: Vec<SharedFolder>,
    /// Set for every command.
    pub env: Vec<Variable>,
    /// Texts that an agent is told at each start.
    pub instructions: Vec<String>,
    /// Texts that an agent's memory begins with.
    pub memory: Vec<String>,
    /// The agent that `clawk` starts, if not Claude Code.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_runner: Option<Runner>,
}

/// A host file that is copied into the guest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CopiedFile {
    /// The original, with no symlink in its path.
    pub host: PathBuf,
    /// The copy.
    pub guest: PathBuf,
    /// The copy's permissions, if not the original's.
    pub mode: Option<u32>,
}

/// A host folder that is mounted beside the workspace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SharedFolder {
    /// The folder, with no symlink in its path.
    pub host: PathBuf,
    /// Where it appears.
    pub guest: PathBuf,
    /// The guest cannot change it.
    pub read_only: bool,
}

/// A shell command that is run in the guest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hook {
    /// Its text.
    pub command: String,
    /// The guest folder that it starts in.
    pub directory: PathBuf,
}
