//! Configuration files, and the credentials that a guest may use.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{LoginInfo, SandboxName};

/// A file in the grammar of `clawk.mod`, parsed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckedFile {
    pub file: String,
    /// `sandbox`, `policies`, `namespaces` and `runners`, as `clawk-config` serializes them.
    #[serde(flatten)]
    pub blocks: serde_json::Value,
    pub warnings: Vec<String>,
}

/// Which keys of the user's ssh-agent a guest may sign with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SshKeys {
    pub enabled: bool,
    /// Fingerprints or comments, unless every key is offered.
    pub only: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SshAgentStatus {
    pub sandbox: SandboxName,
    #[serde(flatten)]
    pub keys: SshKeys,
}

/// The variable that takes the place of the stored Claude token.
pub const TOKEN_VARIABLE: &str = "CLAUDE_CODE_OAUTH_TOKEN";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TokenStatus {
    pub set: bool,
    pub source: Option<TokenSource>,
    /// Where it is stored, if that is the source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<PathBuf>,
    #[serde(default)]
    pub logins: Vec<LoginInfo>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TokenSource {
    Environment,
    File,
}
