//! From rules in several places to the one policy that a sandbox runs under.

mod rule_set;

pub use rule_set::RuleSet;
