//! From rules in several places to the one policy that a sandbox runs under.
//!
//! A client first fetches what the rules refer to: blocklists, and the package registries of the
//! default policy. The keeper then reads the layers into a [`Plan`], and the worker compiles that.

mod blocklist;
mod built_in;
mod plan;
mod registries;
mod stored;

pub(crate) use blocklist::Blocklist;
pub(crate) use plan::{Compiler, Plan, Tier};
pub(crate) use registries::{Registries, is_rentable};
