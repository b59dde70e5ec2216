//! What agents keep on the host.
//!
//! The guest can write anything into these folders, so the host touches them only through
//! [`StateFiles`](super::StateFiles).

use std::path::{Path, PathBuf};

use clawk_api::{Error, SandboxName};
use clawk_vmm::GuestFile;
use serde_json::json;

use super::{briefing, launcher};
use crate::digest;
use crate::store::{GUEST_HOME, Record, Sandbox, SharedFolder};

/// The folders in the guest's home that agents write, each with its name on the host.
const FOLDERS: [(&str, &str); 6] = [
    (".claude", "claude"),
    (".codex", "codex"),
    (".local/share/opencode", "opencode/data"),
    (".local/state/opencode", "opencode/state"),
    (".config/opencode", "opencode/config"),
    (".pi", "pi"),
];

/// The folder for all other state, which the guest has at [`clawk_guest::KEPT`].
const OTHER: &str = "other";

pub(super) fn has_own_share(path: &Path) -> bool {
    place_of(path).0 != OTHER
}

/// The shared folder that holds what is at `path` in the guest's home, and its path in that.
pub(super) fn place_of(path: &Path) -> (&'static str, &Path) {
    let own =
        FOLDERS.iter().find_map(|(guest, name)| Some((*name, path.strip_prefix(guest).ok()?)));
    own.unwrap_or((OTHER, path))
}

/// The folder in which its package clients keep their downloads. No other workspace gets it, so a
/// hostile repository poisons no other's packages.
pub(crate) const DOWNLOADS: &str = "downloads";

impl Sandbox {
    /// The host folder that holds its agents' conversations and settings. It outlives the sandbox,
    /// and serves the next one of the same name and workspace. An ephemeral sandbox uses that of
    /// its workspace's own.
    pub fn agent_state(&self, record: &Record) -> PathBuf {
        let plain = SandboxName::of_folder(&record.workspace);
        let name = if self.has_agent_state_of_workspace(record) { &plain } else { self.name() };
        let place = digest::short(record.workspace.as_os_str().as_encoded_bytes());
        self.home().path().join("agents").join(format!("{name}-{}", &place[..12]))
    }

    /// Whether its agents' state is the one that its workspace's own sandbox has.
    pub fn has_agent_state_of_workspace(&self, record: &Record) -> bool {
        let plain = SandboxName::of_folder(&record.workspace);
        // A suffix only depends on which other sandboxes existed.
        let suffixed = plain.with_suffix(record.workspace.as_os_str().as_encoded_bytes());
        record.ephemeral || [plain, suffixed].contains(self.name())
    }
}

/// Whether `path`, from the top of a state, is one of its shared folders or leads to one. The
/// downloads do not count.
pub(crate) fn is_shared_folder(path: &Path) -> bool {
    shared_names().any(|name| name.starts_with(path))
}

/// Whether it lies inside one of those.
pub(crate) fn is_in_shared_folder(path: &Path) -> bool {
    shared_names().any(|name| path.starts_with(name) && path != name)
}

/// Where a state has what is at `path` in the guest's home.
pub(crate) fn place_in_state(path: &Path) -> PathBuf {
    let (share, rest) = place_of(path);
    Path::new(share).join(rest)
}

fn shared_names() -> impl Iterator<Item = &'static Path> {
    FOLDERS.iter().map(|(_, name)| *name).chain([OTHER]).map(Path::new)
}

/// Their programs, and the folders that they write.
pub(crate) fn shares(sandbox: &Sandbox, record: &Record) -> Result<Vec<SharedFolder>, Error> {
    let state = sandbox.agent_state(record);
    // A damaged `runner` block says so when it is used.
    let _ = sandbox.home().write_launchers();
    let mut shares = vec![sandbox.home().programs()?];
    for (guest, name) in FOLDERS {
        let host = sandbox.home().private_folder(state.join(name))?;
        shares.push(SharedFolder {
            host,
            guest: Path::new(GUEST_HOME).join(guest),
            read_only: false,
        });
    }
    let host = sandbox.home().private_folder(state.join(OTHER))?;
    for name in clawk_guest::KEPT_FOLDERS {
        let _ = std::fs::create_dir(host.join(name));
    }
    shares.push(SharedFolder { host, guest: clawk_guest::KEPT.into(), read_only: false });
    let host = sandbox.home().private_folder(state.join(DOWNLOADS))?;
    for (name, _) in clawk_guest::DOWNLOAD_FOLDERS {
        // This follows no link that the guest has put in its place.
        let _ = std::fs::create_dir(host.join(name));
    }
    shares.push(SharedFolder { host, guest: clawk_guest::DOWNLOADS.into(), read_only: false });
    Ok(shares)
}

/// Their first settings, and what they are told.
pub(crate) fn files(sandbox: &Sandbox, record: &Record) -> Vec<GuestFile> {
    let seed = |path: &str, text: String| {
        GuestFile::new(Path::new(GUEST_HOME).join(path), text).keep_existing(true)
    };
    // Claude Code's questions at its first start are about trusting a machine that is made for it.
    let workspace = record.workspace.to_string_lossy();
    let settings = json!({
        "hasCompletedOnboarding": true,
        "bypassPermissionsModeAccepted": true,
        "projects": { &*workspace: { "hasTrustDialogAccepted": true } },
    });
    let mut files = vec![seed(".claude/.claude.json", settings.to_string()).mode(0o600)];
    if !record.guest_config.memory.is_empty() {
        let project = workspace.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        files.push(seed(
            &format!(".claude/projects/{project}/memory/MEMORY.md"),
            record.guest_config.memory.join("\n\n"),
        ));
    }
    files.extend(briefing::files(sandbox, record));
    files.extend(launcher::files(sandbox.home(), record));
    files
}
