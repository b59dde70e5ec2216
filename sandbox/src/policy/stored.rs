//! The stored policies.

use std::collections::BTreeMap;

use clawk_api::{Code, Error};
use clawk_config::RuleSet;

use crate::store::{Home, NamedStore, Namespace, Stored};

impl Stored for RuleSet {
    const FILE: &str = "policy.json";
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        true
    }
}

impl NamedStore for RuleSet {
    const FOLDER: &str = "policies";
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

    /// Deletes a stored policy, unless that would leave a sandbox without one that it uses.
    pub fn delete_policy(&self, name: &str) -> Result<(), Error> {
        let refuse = |code, why: &str, hint: &str| {
            Err(Error::new(code, format!("cannot delete the policy {name}: {why}")).hint(hint))
        };
        let uses_it = |rules: &RuleSet| rules.uses.iter().flatten().any(|used| used == name);
        if !RuleSet::BUILT_IN.contains(&name) {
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
                return refuse(
                    Code::Conflict,
                    &format!("{user} uses it"),
                    "change or remove that first",
                );
            }
        }
        match RuleSet::remove(self, name)? {
            true => Ok(()),
            false if RuleSet::BUILT_IN.contains(&name) => refuse(
                Code::InvalidArgument,
                "it is built in",
                "leave it out with a `use` line in clawk.mod",
            ),
            false => {
                refuse(Code::NotFound, "none of that name is stored", "see `clawk policy list`")
            }
        }
    }
}
