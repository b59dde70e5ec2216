//! Host folders, live in the guest: a FUSE server that guards git's files, hides paths, and keeps
//! a [`Journal`] from which the guest's changes to the folders and to its disk can be undone.
//!
//! All [`Export`]s appear by name under one synthetic root. The guest's kernel is hostile, so the
//! server checks every name, resolves every path beneath its export without following a link, and
//! enforces each export's rules itself.

mod abi;
mod descriptors;
mod dispatch;
mod export;
mod git;
mod hidden;
mod jobs;
mod journal;
mod name;
mod nodes;
mod pinned;
mod server;
mod service;
mod stat;
mod sys;
#[cfg(test)]
#[cfg(target_os = "linux")]
mod test_power;
#[cfg(test)]
mod tests;
mod undo;

pub use export::{Export, Owner};
#[cfg(feature = "fuzz")]
pub use git::fuzz;
pub use git::{Blob, Held};
pub use hidden::check_pattern;
pub use journal::{DiskJournal, Journal};
pub use server::Hider;
pub use service::Fs;
pub use undo::{Change, Editor, History, Obstacle, RollbackOptions, Unrestored, Version};

/// The outcome of one FUSE request.
type Result<T> = rustix::io::Result<T>;

fn errno(error: std::io::Error) -> rustix::io::Errno {
    rustix::io::Errno::from_io_error(&error).unwrap_or(rustix::io::Errno::IO)
}
