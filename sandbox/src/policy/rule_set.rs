//! The rules of one block, and the stored policies, which are such blocks with names.

use std::collections::BTreeMap;
use std::time::Duration;

use clawk_vmm::Rule;
use serde::{Deserialize, Serialize};

use crate::shelf::Shelved;
use crate::stored::Stored;
use crate::{Error, Home, Namespace};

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

    /// Deletes a stored policy, unless that would leave a sandbox without one that it uses.
    pub fn delete_policy(&self, name: &str) -> Result<(), Error> {
        let invalid =
            |why: String| Err(Error::Invalid(format!("cannot delete the policy {name}: {why}")));
        let uses_it = |rules: &RuleSet| rules.uses.iter().flatten().any(|used| used == name);
        if name != RuleSet::DEFAULT {
            let policies = self.policies()?.into_iter().filter(|(_, policy)| uses_it(policy));
            let namespaces = Namespace::all(self)?
                .into_iter()
                .filter(|(_, namespace)| uses_it(&namespace.network));
            let sandboxes = self.list()?.into_iter().filter(|sandbox| {
                sandbox.record().is_ok_and(|record| {
                    !record.policies.contains_key(name)
                        && record.policies.values().chain([&record.declared]).any(uses_it)
                })
            });
            let mut users = (policies.map(|(name, _)| format!("the policy {name}")))
                .chain(namespaces.map(|(name, _)| format!("the namespace {name}")))
                .chain(sandboxes.map(|sandbox| format!("the sandbox {}", sandbox.name())));
            if let Some(user) = users.next() {
                return invalid(format!("{user} uses it; change or remove that first"));
            }
        }
        match RuleSet::remove(self, name)? {
            true => Ok(()),
            false if name == RuleSet::DEFAULT => {
                invalid("it is built in; leave it out with a `use` line in clawk.mod".into())
            }
            false => invalid("none of that name is stored; see `clawk policy list`".into()),
        }
    }
}
