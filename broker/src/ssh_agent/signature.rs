//! The record of one request to sign.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::wire::Reader;
use crate::observer::sanitize_bytes;

const USERAUTH_REQUEST: u8 = 50;

/// The guest asked for a signature. It prints as one line, and all of its text is sanitized.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Signature {
    /// The key's, as `ssh-add -l` prints it.
    pub fingerprint: String,
    /// The key's. Empty if the agent does not list the key.
    pub comment: String,
    /// What was to be signed.
    pub purpose: Purpose,
    /// Whether it was.
    pub outcome: Outcome,
}

/// What a signature is good for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Purpose {
    /// An SSH login as this user.
    Login(String),
    /// A file or a commit, in this namespace of `ssh-keygen -Y sign`.
    Namespace(String),
    /// Some other data.
    Unknown,
}

/// How a request to sign ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// The guest got its signature.
    Signed,
    /// The key is not one that the guest may use, so the agent was not asked.
    Hidden,
    /// The agent refused, or did not answer.
    Declined,
}

impl Purpose {
    pub(super) fn of(data: &[u8]) -> Self {
        Self::parse(data).unwrap_or(Self::Unknown)
    }

    /// OpenSSH's PROTOCOL.sshsig, section 3; RFC 4252, section 7.
    fn parse(data: &[u8]) -> Option<Self> {
        if let Some(fields) = data.strip_prefix(b"SSHSIG") {
            return Some(Self::Namespace(sanitize_bytes(Reader(fields).string()?)));
        }
        let mut fields = Reader(data);
        let _session = fields.string()?;
        let kind = fields.byte()?;
        let user = fields.string()?;
        (kind == USERAUTH_REQUEST).then(|| Self::Login(sanitize_bytes(user)))
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.outcome == Outcome::Signed { "signed " } else { "did not sign " })?;
        match &self.purpose {
            Purpose::Login(user) => write!(f, "an SSH login as {user:?}")?,
            Purpose::Namespace(namespace) => write!(f, "data in the namespace {namespace:?}")?,
            Purpose::Unknown => f.write_str("data of an unknown kind")?,
        }
        write!(f, " with {}", self.fingerprint)?;
        if !self.comment.is_empty() {
            write!(f, " ({})", self.comment)?;
        }
        f.write_str(match self.outcome {
            Outcome::Signed => "",
            Outcome::Hidden => ": that key is not offered to this sandbox",
            Outcome::Declined => ": the host's agent declined",
        })
    }
}
