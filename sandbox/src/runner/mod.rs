//! The coding agents that clawk knows: where each comes from, what it needs, and how it starts.

mod briefing;
mod install;
mod launch;
mod npm;
mod state;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub(crate) use self::state::{furnish, programs};
use crate::credentials::variable;
use crate::{Error, url};

pub(crate) const CLAUDE_TOKEN: &str = "CLAUDE_CODE_OAUTH_TOKEN";

/// A coding agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Runner {
    /// Claude Code.
    #[default]
    Claude,
    /// OpenAI's Codex.
    Codex,
    /// opencode.
    Opencode,
    /// pi.
    Pi,
}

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
    [anthropic(CLAUDE_TOKEN), anthropic("ANTHROPIC_API_KEY"), anthropic("ANTHROPIC_AUTH_TOKEN")];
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
    pub(crate) fn hosts(&self) -> Vec<String> {
        let gateway = self.base_url.and_then(variable).unwrap_or_default();
        vec![url::all_in(&gateway).next().as_ref().map_or(self.host, url::Url::host).into()]
    }
}

impl Runner {
    /// Every one.
    pub const ALL: [Self; 4] = [Self::Claude, Self::Codex, Self::Opencode, Self::Pi];

    /// Its command's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Opencode => "opencode",
            Self::Pi => "pi",
        }
    }

    /// What the default policy allows for it.
    pub(crate) fn hosts(self) -> &'static [&'static str] {
        match self {
            Self::Claude => {
                &["api.anthropic.com", "platform.claude.com", "claude.ai", "claude.com"]
            }
            Self::Codex => &["api.openai.com", "auth.openai.com", "chatgpt.com"],
            Self::Opencode => &["opencode.ai", "models.opencode.ai"],
            Self::Pi => &["pi.dev"],
        }
    }

    pub(crate) fn keys(self) -> &'static [Key] {
        match self {
            Self::Claude => &CLAUDE_KEYS,
            Self::Codex => &CODEX_KEYS,
            Self::Opencode | Self::Pi => &PROVIDER_KEYS,
        }
    }

    /// The folders in the guest's home that it writes, each with its name on the host.
    fn state(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Claude => &[(".claude", "claude")],
            Self::Codex => &[(".codex", "codex")],
            Self::Opencode => &[
                (".local/share/opencode", "opencode/data"),
                (".local/state/opencode", "opencode/state"),
                (".config/opencode", "opencode/config"),
            ],
            Self::Pi => &[(".pi", "pi")],
        }
    }
}

impl FromStr for Runner {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|runner| runner.name() == name).ok_or_else(|| {
            Error::Invalid(format!("{name:?} is not a runner; use claude, codex, opencode, pi or shell, or `clawk run -- {name}` for a command"))
        })
    }
}

impl fmt::Display for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
