//! What a `runner` block says.
#![expect(missing_docs, reason = "each field is named after its directive")]

use std::collections::BTreeMap;
use std::path::PathBuf;

use clawk_vmm::Rule;
use serde::{Deserialize, Serialize};

use crate::Variable;

/// How to install and start one agent. Its paths are relative to the user's home.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunnerBlock {
    pub npm: Option<String>,
    pub pypi: Option<String>,
    pub unpack: Option<Unpack>,
    /// The program, and the arguments that it always gets.
    pub command: Vec<String>,
    /// Arguments, and variables as `NAME=VALUE`.
    pub autonomy: Vec<String>,
    pub prompt: Vec<String>,
    pub state: Vec<PathBuf>,
    pub secrets: BTreeMap<String, Vec<String>>,
    /// For a secret, the variable that may name another address for it.
    pub gateways: BTreeMap<String, String>,
    pub env: Vec<Variable>,
    pub allow: Vec<Rule>,
    /// Hosts that it asks for unprompted, and does without.
    pub quiet: Vec<String>,
    pub set: Vec<Setting>,
    pub carry: Vec<Carried>,
    /// For a folder of the host, the variable that may move it.
    pub moved: BTreeMap<PathBuf, String>,
    /// Keys of settings that make sense only on the host.
    pub leave_out: Vec<String>,
    pub login: Option<LoginBlock>,
}

/// For an npm package that runs as it is unpacked, so that the host can keep it for all guests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Unpack {
    /// The optional dependency that has the program, with `{arch}`, `{musl}` or `{-musl}` in its name.
    pub build: Option<String>,
    /// The program's path in the package, perhaps with `{machine}`.
    pub program: String,
    /// It is a script, for at least this major and minor version of Node.
    pub node: Option<[u32; 2]>,
    /// The dependencies that it loads from beside itself.
    pub with: Vec<String>,
}

/// A value that one of the agent's JSON or TOML files gets, unless it has one there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setting {
    pub file: PathBuf,
    /// The keys that lead to it. A last one of `-` adds it to a list.
    pub keys: Vec<String>,
    pub value: serde_json::Value,
}

/// A file or folder of the user's own that goes into every sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Carried {
    pub host: PathBuf,
    pub guest: PathBuf,
    /// The parts of a settings file that go, unless all do.
    pub only: Vec<Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoginBlock {
    /// The agent's arguments.
    pub arguments: Vec<String>,
    /// The JSON file that it then writes.
    pub file: PathBuf,
    /// By their keys in that file.
    pub tokens: BTreeMap<String, TokenBlock>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TokenBlock {
    pub hosts: Vec<String>,
    /// OAuth's token endpoint, and the client's id there.
    pub refresh: Option<(String, String)>,
}
