//! From rules in several places to the one policy that a sandbox runs under.
//!
//! A client first fetches what the rules refer to: blocklists, and the package registries of the
//! default policy. The keeper then reads the layers into a [`Plan`], and the worker compiles that.

mod blocklist;
mod plan;
mod registries;
mod rule_set;

pub use blocklist::Blocklist;
pub(crate) use plan::Compiler;
pub use plan::{Plan, Tier};
pub use registries::Registries;
pub use rule_set::RuleSet;
