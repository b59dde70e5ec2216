//! Sessions: the agents and terminals that run in sandboxes, and attempts at one task.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Code, Error, Runner, SandboxName, StartOptions};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SessionState {
    Working,
    /// For the user.
    Waiting,
    Exited,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SessionInfo {
    pub id: String,
    pub label: Option<String>,
    pub sandbox: SandboxName,
    pub command: String,
    pub runner: Option<String>,
    pub state: SessionState,
    pub attached: bool,
    /// As a shell would give it.
    pub exit_code: Option<i32>,
    pub started: String,
    /// Its sandbox is paused or saved to disk, so `state` is what it was before that.
    pub asleep: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Sessions {
    /// By sandbox, and then the oldest first.
    pub sessions: Vec<SessionInfo>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Peeked {
    pub session: SessionInfo,
    /// The end of its output, with nothing that a terminal would act on.
    pub text: String,
}

/// What the user has put on an agent's terminal, beside text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Attachment {
    /// From the clipboard.
    Png(Vec<u8>),
    /// A file of the host. Unless it `is_confirmed`, one in a hidden folder needs approval.
    File { path: PathBuf, is_confirmed: bool },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TryRequest {
    /// The sandbox to fork, by default that of the caller's folder.
    pub sandbox: Option<SandboxName>,
    pub start: StartOptions,
    pub count: u8,
    /// They take turns. With none, the sandbox's default agent makes every attempt.
    pub runners: Vec<Runner>,
    pub prompt: String,
    /// A shell command that is run after each agent.
    pub check: Option<String>,
}

impl TryRequest {
    const MAX_COUNT: u8 = 16;

    pub fn check_limits(&self) -> Result<(), Error> {
        let Self { count, runners, prompt, .. } = self;
        let (message, hint) = if !(1..=Self::MAX_COUNT).contains(count) {
            (format!("there can be from 1 to {} attempts", Self::MAX_COUNT), "change -n")
        } else if runners.len() > usize::from(*count) {
            (format!("{} runners cannot share {count} attempt(s)", runners.len()), "raise -n")
        } else if prompt.trim().is_empty() {
            ("the prompt is empty".into(), "say what the agents are to do")
        } else {
            return Ok(());
        };
        Err(Error::new(Code::InvalidArgument, message).hint(hint))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempts {
    /// The sandbox that was forked.
    pub sandbox: SandboxName,
    pub attempts: Vec<Attempt>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    pub sandbox: SandboxName,
    pub runner: Runner,
    /// The agent's session, and that of the check.
    pub session: Option<String>,
    pub check_session: Option<String>,
    pub exit_code: Option<i32>,
    pub check_exit_code: Option<i32>,
    /// How long the agent worked.
    pub seconds: f64,
    /// By the agent, without those that git ignores.
    pub files_changed: usize,
    /// Why it did not get to its end.
    pub error: Option<String>,
}
