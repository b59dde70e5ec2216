//! Rules, policies, forwards, and the record of what a guest has reached.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::SandboxName;

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RuleChange {
    Allow,
    Block,
    /// Take back an allow or a block.
    Remove,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ChangedRules {
    pub sandbox: SandboxName,
    /// In their canonical spelling.
    pub rules: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NetworkRules {
    pub sandbox: SandboxName,
    /// The user's own.
    pub allow: Vec<String>,
    pub block: Vec<String>,
    /// The strongest first.
    pub layers: Vec<Layer>,
    pub dns_open: bool,
    /// The built-in policy `strict` is among the layers.
    #[serde(default)]
    pub strict: bool,
}

/// Rules of equal standing.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Layer {
    /// Where they were written, such as `policy corp`.
    pub origin: String,
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    pub sources: Vec<BlocklistSource>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BlocklistSource {
    pub url: String,
    pub fetched: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Denials {
    pub sandbox: SandboxName,
    /// Newest first.
    pub denials: Vec<Denial>,
}

/// Every refusal of one destination.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Denial {
    pub host: String,
    pub port: u16,
    pub protocol: String,
    pub count: u64,
    pub last_seen: String,
    /// The rule that blocked it last, if it was not simply unlisted.
    pub rule: Option<String>,
    /// Such as `unlisted`.
    pub cause: String,
    /// The same in words.
    pub reason: String,
    /// The method and the path, if it was a request that was refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    /// The rule that would allow that request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allow_with: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AuditLog {
    pub sandbox: SandboxName,
    /// Oldest first.
    pub entries: Vec<AuditEntry>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    #[serde(flatten)]
    pub event: AuditEvent,
    pub time: String,
}

/// What a guest did. All of its text is sanitized. The audit log stores it in this form.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum AuditEvent {
    Opened(Peer),
    Closed {
        #[serde(flatten)]
        peer: Peer,
        /// Bytes from the guest.
        sent: u64,
        received: u64,
    },
    /// It was allowed to reach a host, but could not.
    Failed {
        #[serde(flatten)]
        peer: Peer,
        error: String,
    },
    /// It asked the ssh-agent to sign.
    Signature {
        fingerprint: String,
        comment: String,
        purpose: Purpose,
        /// `signed`, `hidden` or `declined`.
        outcome: String,
        /// All of that in a sentence.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        summary: String,
    },
    /// It made this many connections faster than they could be logged.
    Lost {
        count: u64,
    },
}

/// The other end of a connection.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Peer {
    pub host: String,
    pub port: u16,
    pub protocol: String,
}

/// What a signature is good for.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// An SSH login as this user.
    Login(String),
    /// A file or a commit, in this namespace of `ssh-keygen -Y sign`.
    Namespace(String),
    Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Forwards {
    pub sandbox: SandboxName,
    pub forwards: Vec<ForwardState>,
    /// Whatever the guest listens on is forwarded.
    #[serde(default)]
    pub auto: bool,
}

/// A TCP port that the guest listens on.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Listener {
    pub port: u16,
    /// The first of the addresses that it is bound to.
    pub address: String,
    /// The port of the host's loopback that leads to it.
    pub host_port: Option<u16>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ForwardedPort {
    pub host_port: u16,
    pub guest_port: u16,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ForwardState {
    #[serde(flatten)]
    pub ports: ForwardedPort,
    pub open: bool,
    /// It lasts for as long as the guest listens.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub auto: bool,
    /// Why it is not open.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Policies {
    pub policies: Vec<PolicySummary>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PolicySummary {
    pub name: String,
    /// `stored`, `built-in` or `clawk.mod`.
    pub kind: String,
    #[serde(rename = "use")]
    pub uses: Option<Vec<String>>,
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    pub sources: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PolicyRules {
    pub name: String,
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    /// With those of the policies that it uses, the strongest first.
    pub layers: Vec<Layer>,
}

/// What a client has taken away from a sandbox's network. It never adds to that.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fence<Rule = String> {
    /// Hosts that it leaves as they are. The sandbox's rules must allow each.
    pub allow: Vec<Rule>,
    pub deny: Vec<Rule>,
    /// It also denies all that `allow` does not name.
    pub denies_rest: bool,
}
