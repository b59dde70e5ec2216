//! The coding agents that clawk knows: where each comes from, what it needs, and how it starts.

mod briefing;
mod install;
mod launch;
mod npm;
mod state;

use clawk_api::{Caller, Runner, TOKEN_VARIABLE};

pub(crate) use self::briefing::files as briefing_files;
pub(crate) use self::install::update;
pub(crate) use self::state::{files, shares};
use crate::address;
use crate::address::Address;

/// A variable that holds a provider's credential.
pub(crate) struct Key {
    pub(crate) name: &'static str,
    host: &'static str,
    /// The variable with which the user sends its requests to a gateway.
    base_url: Option<&'static str>,
}

const fn anthropic(name: &'static str) -> Key {
    Key { name, host: "api.anthropic.com", base_url: Some("ANTHROPIC_BASE_URL") }
}

const fn openai(name: &'static str) -> Key {
    Key { name, host: "api.openai.com", base_url: Some("OPENAI_BASE_URL") }
}

const CLAUDE_KEYS: [Key; 3] =
    [anthropic(TOKEN_VARIABLE), anthropic("ANTHROPIC_API_KEY"), anthropic("ANTHROPIC_AUTH_TOKEN")];
const CODEX_KEYS: [Key; 2] = [openai("CODEX_API_KEY"), openai("OPENAI_API_KEY")];
const PROVIDER_KEYS: [Key; 5] = [
    anthropic("ANTHROPIC_API_KEY"),
    openai("OPENAI_API_KEY"),
    Key { name: "GEMINI_API_KEY", host: "generativelanguage.googleapis.com", base_url: None },
    Key { name: "OPENROUTER_API_KEY", host: "openrouter.ai", base_url: None },
    Key { name: "OPENCODE_API_KEY", host: "opencode.ai", base_url: None },
];

impl Key {
    /// Where its value may go: to the user's gateway if there is one, else to the provider.
    pub(crate) fn host(&self, caller: &Caller) -> String {
        let gateway = self.base_url.and_then(|name| caller.text(name)).unwrap_or_default();
        address::all_in(gateway).next().as_ref().map_or(self.host, Address::host).into()
    }
}

pub(crate) fn keys(runner: Runner) -> &'static [Key] {
    match runner {
        Runner::Claude => &CLAUDE_KEYS,
        Runner::Codex => &CODEX_KEYS,
        Runner::Opencode | Runner::Pi => &PROVIDER_KEYS,
    }
}
