//! The rules of one block, and the stored policies, which are such blocks with names.

use std::collections::BTreeMap;
use std::time::Duration;

use clawk_vmm::Rule;
use serde::{Deserialize, Serialize};

use crate::shelf::Shelved;
use crate::stored::Stored;
use crate::{Error, Home};

/// A `network` or a `policy` block.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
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
}

impl Stored for RuleSet {
    const FILE: &str = "policy.json";
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        true
    }
}

impl Shelved for RuleSet {
    const SHELF: &str = "policies";
}

impl Home {
    /// The stored policy of this name.
    pub fn policy(&self, name: &str) -> Result<Option<RuleSet>, Error> {
        RuleSet::get(self, name)
    }

    /// Every stored policy.
    pub fn policies(&self) -> Result<BTreeMap<String, RuleSet>, Error> {
        RuleSet::all(self)
    }

    /// Stores a policy, in place of any of that name. Running sandboxes are not told.
    pub fn store_policy(&self, name: &str, policy: &RuleSet) -> Result<(), Error> {
        policy.put(self, name)
    }
}
