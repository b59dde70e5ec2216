//! One timeline of what a sandbox did.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AuditEvent, Cause, Peer, Result, RuleChange, StopReason};

/// Oldest first.
pub type Events = Box<dyn Iterator<Item = Result<EventEntry>> + Send>;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct EventEntry {
    pub time: String,
    #[serde(flatten)]
    pub event: SandboxEvent,
}

/// All of its text is sanitized. It has no secret, argument, query, header or body.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum SandboxEvent {
    Started {
        /// Such as `warm`.
        start: String,
    },
    Stopped {
        reason: StopReason,
    },
    /// A client has started a program, a shell or an agent.
    Command {
        program: String,
        session: Option<String>,
    },
    Exited {
        program: String,
        session: Option<String>,
        status: Option<i32>,
    },
    /// An agent waits for the user.
    Waiting {
        program: String,
        session: String,
    },
    Checkpoint {
        number: u64,
        cause: Cause,
        tag: Option<String>,
    },
    Denied {
        #[serde(flatten)]
        peer: Peer,
        /// The method and the path, if it was a request.
        request: Option<String>,
        reason: String,
    },
    /// The user has let out a request that would have been refused.
    Approved {
        host: String,
        request: String,
    },
    /// A request has carried the value of the secret with this name.
    Secret {
        name: String,
        host: String,
    },
    /// A strict guest's push has gone to the server.
    Push {
        host: String,
        repository: String,
        refs: Vec<String>,
    },
    /// The user has changed its rules.
    Rule {
        change: RuleChange,
        rule: String,
    },
    /// The user has given `--strict` or `--no-strict`.
    Strict {
        on: bool,
    },
    #[serde(untagged)]
    Audit(AuditEvent),
}
