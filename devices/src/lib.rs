//! The four virtio devices, and the transports that carry them.
//!
//! A [`Device`] is a state machine that is handed its [`Queue`]s and knows nothing of how they
//! reached it. The same device therefore runs behind our own MMIO registers and behind QEMU's
//! vhost-user sockets.
//!
//! Everything read from a queue comes from the guest, and is hostile.

pub mod blk;
mod buffer;
mod device;
mod engine;
pub mod fs;
pub mod mmio;
pub mod net;
mod queue;
mod state;
mod sys;
#[cfg(any(test, feature = "test-driver"))]
#[allow(missing_docs, clippy::unwrap_used, reason = "this is test code")]
pub mod test_driver;
pub mod vsock;

pub use buffer::{Reader, Writer};
pub use device::{Device, Fault, Kind};
pub use queue::{Queue, Request};
pub use state::{SavedState, StateError};
pub use sys::*;

/// The guest's RAM.
pub type Memory = vm_memory::GuestMemoryMmap<()>;
