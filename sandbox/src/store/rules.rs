//! The rules that the user adds by hand: to one sandbox, or in the home to all.

use clawk_vmm::Rule;
use serde::{Deserialize, Serialize};

/// Network rules. A rule is in at most one of the two lists.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules {
    allow: Vec<Rule>,
    block: Vec<Rule>,
}

impl super::Stored for Rules {
    const FILE: &str = "rules.json";
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        true
    }
}

impl Rules {
    /// What is allowed.
    pub fn allowed(&self) -> &[Rule] {
        &self.allow
    }

    /// What is blocked.
    pub fn blocked(&self) -> &[Rule] {
        &self.block
    }

    /// Allows `rule`, in place of a block of the same.
    pub fn allow(&mut self, rule: &Rule) {
        if !self.allow.contains(rule) {
            self.remove(rule);
            self.allow.push(rule.clone());
        }
    }

    /// Blocks `rule`, in place of an allow of the same.
    pub fn block(&mut self, rule: &Rule) {
        if !self.block.contains(rule) {
            self.remove(rule);
            self.block.push(rule.clone());
        }
    }

    /// Forgets `rule`, and says whether it was there.
    pub fn remove(&mut self, rule: &Rule) -> bool {
        [&mut self.allow, &mut self.block]
            .into_iter()
            .any(|list| list.extract_if(.., |listed| listed == rule).count() > 0)
    }
}
