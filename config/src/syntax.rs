//! What the blocks of a file say. `clawk mod check --json` prints these types.
#![expect(missing_docs, reason = "each field is named after its directive")]

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clawk_api::{Forward, Runner};
use clawk_vmm::{ByteSize, Provider, Rule};
use serde::{Deserialize, Serialize};

use crate::{RunnerBlock, Tool, Variable};

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Blocks {
    pub sandbox: Option<SandboxBlock>,
    pub policies: BTreeMap<String, RuleSet>,
    pub namespaces: BTreeMap<String, NamespaceBlock>,
    pub runners: BTreeMap<String, RunnerBlock>,
}

/// A `sandbox` block.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct SandboxBlock {
    pub name: Option<String>,
    pub includes: Vec<PathBuf>,
    pub vm: VmBlock,
    pub network: RuleSet,
    pub tools: Vec<Tool>,
    pub packages: Vec<String>,
    pub forwards: Vec<Forward>,
    /// `forwards` has `auto`.
    pub auto_forward: bool,
    pub hide: Vec<String>,
    pub private: Vec<PathBuf>,
    pub secrets: BTreeMap<String, Vec<String>>,
    pub on_create: Vec<String>,
    pub on_up: Vec<String>,
    #[serde(flatten)]
    pub guest: GuestEntries,
}

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct NamespaceBlock {
    pub network: RuleSet,
    pub secrets: BTreeMap<String, NamespaceSecret>,
    #[serde(flatten)]
    pub guest: GuestEntries,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamespaceSecret {
    /// Each may have methods and a path after it.
    pub hosts: Vec<String>,
    /// The shell command that prints its value, unless that is in the variable of its name.
    pub from: Option<String>,
}

/// A `network` or a `policy` block.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuleSet {
    /// The policies beneath it, the lowest first, if it has a `use` line.
    #[serde(rename = "use")]
    pub uses: Option<Vec<String>>,
    /// What it allows.
    pub allow: Vec<Rule>,
    /// What it denies.
    pub deny: Vec<Rule>,
    /// The URLs of blocklists, which lie beneath its own rules.
    pub sources: Vec<String>,
    /// How old a copy of those may get, if not a day.
    pub refresh: Option<Duration>,
    /// Names that no rule mentions are sent to the resolver too.
    pub dns_open: bool,
}

impl RuleSet {
    /// The name of the built-in policy. A stored policy of this name takes its place.
    pub const DEFAULT: &str = "default";
    /// The name of the other built-in policy. Any policy of this name takes its place.
    pub const STRICT: &str = "strict";
    pub const BUILT_IN: [&str; 2] = [Self::DEFAULT, Self::STRICT];
}

/// A `vm` block.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct VmBlock {
    pub provider: Option<Provider>,
    pub cpu: Option<u8>,
    #[serde(rename = "memory_bytes")]
    pub memory: Option<ByteSize>,
    #[serde(rename = "memory_max_bytes")]
    pub memory_max: Option<ByteSize>,
    pub image: Option<String>,
    pub kernel: Option<String>,
    /// Zero is `off`.
    pub idle_timeout_seconds: Option<u64>,
    pub nested: bool,
}

/// What both a `sandbox` and a `namespace` block can give a guest.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct GuestEntries {
    pub files: Vec<FileEntry>,
    pub shares: Vec<ShareEntry>,
    pub env: Vec<Variable>,
    pub instructions: Vec<Document>,
    pub memory: Vec<Document>,
    pub default_runner: Option<Runner>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FileEntry {
    #[serde(flatten)]
    pub route: Route,
    pub mode: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ShareEntry {
    #[serde(flatten)]
    pub route: Route,
    pub read_only: bool,
}

/// `HOST [GUEST]`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Route {
    pub host: PathBuf,
    pub guest: Option<PathBuf>,
}

impl Route {
    pub fn guest(&self) -> &Path {
        self.guest.as_ref().unwrap_or(&self.host)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Document {
    Text(String),
    File(PathBuf),
}
