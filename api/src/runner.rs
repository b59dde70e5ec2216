//! Coding agents: their names, their logins, and the user's one-time set-up.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Code, CommandOptions, Error, SandboxName};

/// The name of a `runner` block, built in or the user's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Runner(String);

impl Runner {
    pub const BUILT_IN: [&str; 6] = ["claude", "codex", "opencode", "pi", "gemini", "copilot"];

    pub fn name(&self) -> &str {
        &self.0
    }
}

impl Default for Runner {
    fn default() -> Self {
        Self(Self::BUILT_IN[0].into())
    }
}

impl TryFrom<String> for Runner {
    type Error = Error;

    fn try_from(name: String) -> Result<Self, Error> {
        if name.is_ascii() && name != "shell" && name.parse::<SandboxName>().is_ok() {
            return Ok(Self(name));
        }
        Err(Error::new(Code::InvalidArgument, format!("{name:?} is not a runner"))
            .hint(format!("use {}, or put `--` before a command", Self::BUILT_IN.join(", "))))
    }
}

impl FromStr for Runner {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        name.to_owned().try_into()
    }
}

impl fmt::Display for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoginRequest {
    pub runner: Runner,
    /// Its arguments go to the agent's login command.
    pub command: CommandOptions,
}

/// A login that the host keeps for every sandbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoginInfo {
    pub runner: Runner,
    pub signed_in: String,
    /// Where its tokens are sent.
    pub hosts: Vec<String>,
}

/// What the user has chosen in `clawk setup`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Preferences {
    /// The agents' own settings on the host go into every sandbox.
    pub agent_settings: bool,
    /// A new sandbox forwards whatever its guest listens on.
    pub auto_forward: bool,
    /// As `CLAWK_STANDBY=1`, unless that variable is set.
    pub standby: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunnerInfo {
    pub name: Runner,
    /// The user has settings for it on the host.
    pub has_settings: bool,
    /// Guests have it, or install it themselves.
    pub is_downloaded: bool,
    /// A variable or a stored login gives it a credential.
    pub is_signed_in: bool,
    /// `clawk auth login` works for it.
    pub has_login: bool,
}
