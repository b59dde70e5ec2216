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
mod name;
mod record;
mod sandbox;
mod state;
mod stored;
mod stream;
mod sys;
mod wire;
mod workspace;

pub use command::{CommandSpec, Pipes, Program, Running};
pub use denials::Denied;
pub use error::Error;
pub use home::Home;
pub use lifecycle::Lease;
pub use name::SandboxName;
pub use record::{Pinned, Record, Rules};
pub use sandbox::Sandbox;
pub use state::{Live, Status, StopReason};
pub use stream::relay;
pub use workspace::Workspace;
