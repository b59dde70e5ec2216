//! Named, lasting sandboxes on top of `clawk-vmm`.
//!
//! A [`Home`] holds a folder for each [`Sandbox`], with its [`Record`] and its disk. While a
//! sandbox runs, a [`daemon`] of its own holds the VM, and any number of clients talk to that.

mod command;
pub mod daemon;
mod denials;
mod error;
mod home;
mod lifecycle;
pub mod modfile;
mod name;
mod namespace;
mod policy;
mod program;
mod record;
mod sandbox;
mod shelf;
mod state;
mod stored;
mod stream;
mod sys;
pub mod ticket;
mod wire;
mod workspace;

pub use command::{CommandSpec, Pipes, Program, Running};
pub use denials::Denied;
pub use error::Error;
pub use home::Home;
pub use lifecycle::Lease;
pub use name::SandboxName;
pub use namespace::Namespace;
pub use policy::RuleSet;
pub use record::{
    CopiedFile, Fallback, Forward, Furnishing, Hook, Pinned, Record, Rules, SharedFolder, Tree,
    Value, Variable,
};
pub use sandbox::Sandbox;
pub use state::{Live, Status, StopReason};
pub use stream::relay;
pub use workspace::Workspace;
