//! Named, lasting sandboxes on top of `clawk-vmm`.
//!
//! A [`Home`] holds a folder for each [`Sandbox`], with its [`Record`] and its disk. While a
//! sandbox runs, a [`daemon`] of its own holds the VM, and any number of clients talk to that.

mod audit;
mod command;
mod credentials;
pub mod daemon;
mod denials;
mod digest;
mod error;
mod fetch;
mod guest_git;
mod home;
mod hooks;
mod interruption;
mod lifecycle;
mod lock;
pub mod modfile;
mod name;
mod namespace;
mod outfit;
mod policy;
mod program;
mod record;
mod refresh;
mod runner;
mod sandbox;
mod shelf;
mod sleep;
mod state;
mod stored;
mod stream;
mod sys;
#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests;
pub mod ticket;
mod token;
pub mod undo;
pub mod upkeep;
mod url;
mod watch;
mod wire;
mod workspace;

pub use audit::{Deed, Entry, Peer};
pub use command::{CommandSpec, Ending, Pipes, Program, Running};
pub use denials::{Denied, Trouble};
pub use error::Error;
pub use home::Home;
pub use interruption::Activity;
pub use lifecycle::{Lease, Wishes};
pub use name::SandboxName;
pub use namespace::Namespace;
pub use policy::{Blocklist, Plan, Registries, RuleSet, Tier};
pub use record::{
    CopiedFile, Fallback, Forward, Furnishing, Hook, Pinned, Record, Rules, SharedFolder, Tree,
    Value, Variable,
};
pub use runner::Runner;
pub use sandbox::Sandbox;
pub use state::{Booted, Live, Status, StopReason};
pub use stream::relay;
pub use watch::Watch;
pub use workspace::Workspace;
