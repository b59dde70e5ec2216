//! Host folders, live in the guest: a FUSE server, and the virtio-fs device that carries it.
//!
//! All [`Export`]s appear by name under one synthetic root. The guest's kernel is hostile, so the
//! server checks every name, resolves every path beneath its export without following a link, and
//! enforces each export's rules itself.

mod abi;
mod descriptors;
mod device;
mod dispatch;
mod export;
mod git;
mod hidden;
mod name;
mod nodes;
mod pinned;
mod server;
mod stat;
mod sys;
#[cfg(test)]
mod tests;
mod undo;

pub use device::{Fs, TAG};
pub use export::{Export, Owner};
#[cfg(feature = "fuzz")]
pub use git::fuzz;
pub use git::{Blob, Held};
pub use hidden::check_pattern;
pub use server::Hider;
pub use undo::{Change, Editor, History, Obstacle, RollbackOptions, Unrestored, Version};

/// The outcome of one FUSE request.
type Result<T> = rustix::io::Result<T>;

fn errno(error: std::io::Error) -> rustix::io::Errno {
    rustix::io::Errno::from_io_error(&error).unwrap_or(rustix::io::Errno::IO)
}
