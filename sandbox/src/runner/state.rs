//! What agents keep on the host.
//!
//! The guest can write anything into these folders, so the host only ever shares them.

use std::path::{Path, PathBuf};

use clawk_vmm::GuestFile;
use serde_json::json;

use super::{Runner, briefing, install};
use crate::outfit::Outfit;
use crate::{Error, Home, Record, Sandbox, SandboxName, SharedFolder, digest};

const HOME: &str = "/home/agent";

impl Sandbox {
    /// The host folder that holds its agents' conversations and settings. It outlives the sandbox,
    /// and serves the next one of the same name and workspace. An ephemeral sandbox uses that of
    /// its workspace's own.
    pub fn agent_state(&self, record: &Record) -> PathBuf {
        let plain = SandboxName::of_folder(&record.workspace);
        // A suffix only depends on which other sandboxes existed.
        let is_implied = record.ephemeral
            || *self.name() == plain.with_suffix(record.workspace.as_os_str().as_encoded_bytes());
        let name = if is_implied { &plain } else { self.name() };
        let place = digest::short(record.workspace.as_os_str().as_encoded_bytes());
        self.home().path().join("agents").join(format!("{name}-{}", &place[..12]))
    }
}

/// The folder of the programs that the host lends to guests.
pub(crate) fn programs(home: &Home) -> Result<SharedFolder, Error> {
    let host = home.private_folder(install::FOLDER)?;
    Ok(SharedFolder { host, guest: install::MOUNT.into(), read_only: true })
}

pub(crate) fn furnish(
    sandbox: &Sandbox,
    record: &Record,
    outfit: &mut Outfit,
) -> Result<(), Error> {
    let (home, state) = (sandbox.home(), sandbox.agent_state(record));
    outfit.shares.push(programs(home)?);
    for (guest, name) in Runner::ALL.iter().flat_map(|runner| runner.state()) {
        let host = home.private_folder(state.join(name))?;
        outfit.shares.push(SharedFolder {
            host,
            guest: Path::new(HOME).join(guest),
            read_only: false,
        });
    }

    let seed = |path: &str, text: String| {
        GuestFile::new(Path::new(HOME).join(path), text).keep_existing(true)
    };
    // Claude Code's questions at its first start are about trusting a machine that is made for it.
    let workspace = record.workspace.to_string_lossy();
    let settings = json!({
        "hasCompletedOnboarding": true,
        "bypassPermissionsModeAccepted": true,
        "projects": { &*workspace: { "hasTrustDialogAccepted": true } },
    });
    outfit.files.push(seed(".claude/.claude.json", settings.to_string()).mode(0o600));
    if !record.furnishing.memory.is_empty() {
        let project = workspace.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        outfit.files.push(seed(
            &format!(".claude/projects/{project}/memory/MEMORY.md"),
            record.furnishing.memory.join("\n\n"),
        ));
    }
    outfit.files.extend(briefing::files(sandbox, record));
    Ok(())
}
