//! What agents keep on the host, and what they are told about where they are.
//!
//! The guest can write anything into these folders, so the host only ever shares them.

use std::path::{Path, PathBuf};

use clawk_vmm::GuestFile;
use serde_json::json;

use super::{Runner, install};
use crate::outfit::Outfit;
use crate::{Error, Record, Sandbox, SandboxName, SharedFolder, digest};

const HOME: &str = "/home/agent";
/// pi finds this by itself, above any workspace, and opencode is pointed at it.
pub(super) const INSTRUCTIONS: &str = "/AGENTS.md";
const CLAUDE_INSTRUCTIONS: &str = "/etc/claude-code/CLAUDE.md";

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

pub(crate) fn furnish(
    sandbox: &Sandbox,
    record: &Record,
    outfit: &mut Outfit,
) -> Result<(), Error> {
    let (home, state) = (sandbox.home(), sandbox.agent_state(record));
    let programs = home.private_folder(install::FOLDER)?;
    outfit.shares.push(SharedFolder {
        host: programs,
        guest: install::MOUNT.into(),
        read_only: true,
    });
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
    let told = instructions(sandbox, record);
    outfit
        .files
        .extend([INSTRUCTIONS, CLAUDE_INSTRUCTIONS].map(|path| GuestFile::new(path, &*told)));
    Ok(())
}

pub(super) fn instructions(sandbox: &Sandbox, record: &Record) -> String {
    let (name, workspace) = (sandbox.name(), record.workspace.display());
    let whereabouts = format!(
        "# Where you are

You run in `{name}`, a clawk sandbox: a disposable Linux VM, in which you have passwordless `sudo` \
and may install what you need. The work is in `{workspace}`, mounted live from the user's machine, \
so what you change or delete there is changed for them. Anything outside it may be thrown away.

The network is allow-listed outside the VM. A connection that is refused at once is probably \
blocked. Do not look for a way around that: ask the user to run `clawk network allow {name} HOST`, \
and try again. To show the user a server of yours, ask for `clawk forward add {name} PORT`.

Tokens in the environment may be placeholders, which work only in the authentication headers of \
HTTPS requests to the hosts that they are for."
    );
    [&whereabouts]
        .into_iter()
        .chain(&record.furnishing.instructions)
        .flat_map(|text| [text.trim_end(), "\n\n"])
        .collect()
}
