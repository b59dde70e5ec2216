//! What agents are told about where they are.

use clawk_api::Error;
use clawk_vmm::GuestFile;

use crate::store::{Record, Sandbox};

/// pi finds this by itself, above any workspace, and Codex, opencode and Copilot are pointed at it.
pub(super) const INSTRUCTIONS: &str = "/AGENTS.md";
const PLACES: [&str; 3] = [INSTRUCTIONS, "/etc/claude-code/CLAUDE.md", "/etc/clawk/GEMINI.md"];

pub(crate) fn files(sandbox: &Sandbox, record: &Record) -> [GuestFile; 3] {
    let told = instructions(sandbox, record);
    PLACES.map(|path| GuestFile::new(path, &*told))
}

impl Sandbox {
    /// A guest that resumes is given no files, so a fork would keep those of its original.
    pub(crate) fn refresh_briefing(&self, record: &Record) -> Result<(), Error> {
        let text = instructions(self, record);
        for path in PLACES {
            self.write_in_guest(path.as_ref(), text.as_bytes(), 0o644, false)?;
        }
        Ok(())
    }
}

fn instructions(sandbox: &Sandbox, record: &Record) -> String {
    let name = sandbox.name();
    let workspace = record.workspace.display();
    let reach = if record.isolated {
        format!(
            "a copy of the user's project. What you change there reaches them only when they run \
`clawk accept {name}`"
        )
    } else {
        "mounted live from the user's machine, so what you change or delete there is changed for \
them"
            .into()
    };
    let whereabouts = format!(
        "# Where you are

You run in `{name}`, a clawk sandbox: a disposable Linux VM, in which you have passwordless `sudo` \
and may install what you need. The work is in `{workspace}`, {reach}. \
Anything outside it may be thrown away.

The network is allow-listed outside the VM. A connection that is refused at once is probably \
blocked. Do not look for a way around that: ask the user to run `clawk network allow {name} HOST:PORT`, \
and try again. A request that is refused gets a 403 with the command that would allow it: show \
the user that. If a push is refused, push to a new branch. To show the user a server of yours, ask for `clawk forward add {name} PORT`.

Tokens in the environment may be placeholders, which work only in the authentication headers of \
HTTPS requests to the hosts that they are for."
    );
    [&whereabouts]
        .into_iter()
        .chain(&record.guest_config.instructions)
        .flat_map(|text| [text.trim_end(), "\n\n"])
        .collect()
}
