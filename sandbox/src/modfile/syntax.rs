//! What the blocks of a file say. `clawk mod check --json` prints these types.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clawk_vmm::{ByteSize, Provider};
use serde::Serialize;

use crate::{Forward, RuleSet, Variable};

#[derive(Debug, Default, PartialEq, Serialize)]
pub(super) struct Blocks {
    pub sandbox: Option<Template>,
    pub policies: BTreeMap<String, RuleSet>,
    pub namespaces: BTreeMap<String, NamespaceBlock>,
}

/// A `sandbox` block.
#[derive(Debug, Default, PartialEq, Serialize)]
pub(super) struct Template {
    pub name: Option<String>,
    pub includes: Vec<PathBuf>,
    pub vm: Machine,
    pub network: RuleSet,
    pub forwards: Vec<Forward>,
    pub hide: Vec<String>,
    pub private: Vec<PathBuf>,
    pub secrets: BTreeMap<String, Vec<String>>,
    pub on_create: Vec<String>,
    pub on_up: Vec<String>,
    #[serde(flatten)]
    pub supplies: Supplies,
}

#[derive(Debug, Default, PartialEq, Serialize)]
pub(super) struct NamespaceBlock {
    pub network: RuleSet,
    #[serde(flatten)]
    pub supplies: Supplies,
}

/// A `vm` block.
#[derive(Debug, Default, PartialEq, Serialize)]
pub(super) struct Machine {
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

/// A [`Furnishing`](crate::Furnishing) as it is written.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(super) struct Supplies {
    pub files: Vec<FileEntry>,
    pub shares: Vec<ShareEntry>,
    pub env: Vec<Variable>,
    pub instructions: Vec<Document>,
    pub memory: Vec<Document>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct FileEntry {
    #[serde(flatten)]
    pub route: Route,
    pub mode: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct ShareEntry {
    #[serde(flatten)]
    pub route: Route,
    pub read_only: bool,
}

/// `HOST [GUEST]`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct Route {
    pub host: PathBuf,
    pub guest: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Document {
    Text(String),
    File(PathBuf),
}
