//! The one trait between devices and transports.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use virtio_bindings::virtio_ids;

use crate::{Queue, SavedState, StateError};

/// Which of the four devices this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// The root disk.
    Blk,
    /// Shared folders.
    Fs,
    /// The control stream.
    Vsock,
    /// The network card.
    Net,
}

impl Kind {
    /// The device ID (virtio 1.2, section 5).
    pub fn id(self) -> u32 {
        match self {
            Kind::Blk => virtio_ids::VIRTIO_ID_BLOCK,
            Kind::Fs => virtio_ids::VIRTIO_ID_FS,
            Kind::Vsock => virtio_ids::VIRTIO_ID_VSOCK,
            Kind::Net => virtio_ids::VIRTIO_ID_NET,
        }
    }

    /// A short name, for threads and logs.
    pub fn name(self) -> &'static str {
        match self {
            Kind::Blk => "blk",
            Kind::Fs => "fs",
            Kind::Vsock => "vsock",
            Kind::Net => "net",
        }
    }
}

/// Why a device cannot go on. The transport stops serving it until the driver resets it.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The ring itself is corrupt.
    #[error("corrupt virtqueue: {0}")]
    Ring(#[from] virtio_queue::Error),
    /// A request is so broken that it cannot even be answered with an error.
    #[error("malformed request: {0}")]
    Malformed(&'static str),
    /// The host side of the device failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A virtio device. Each runs on a thread of its own, which belongs to the transport.
pub trait Device: Send {
    /// Which device this is.
    fn kind(&self) -> Kind;

    /// How many queues [`run`](Self::run) is handed.
    fn queue_count(&self) -> usize;

    /// The device-specific feature bits on offer. The transport adds those of the rings.
    fn features(&self) -> u64;

    /// The configuration space, which is read-only and never changes.
    fn config(&self) -> Vec<u8>;

    /// Tells the device which features the driver accepted.
    fn negotiate(&mut self, _features: u64) {}

    /// Forgets everything that the driver set up.
    fn reset(&mut self) {}

    /// A descriptor whose readiness, in either direction, means that the host has work for
    /// [`run`](Self::run). It is watched edge-triggered.
    fn host_events(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Does all the work that can be done now, whatever the cause of the wake-up, and returns
    /// the time by which it wants to run again.
    ///
    /// No request is in flight between two calls, which is what makes saving simple.
    fn run(&mut self, queues: &mut [Queue<'_>]) -> Result<Option<Instant>, Fault>;

    /// Captures what [`restore`](Self::restore) needs, beyond the queues and guest memory.
    fn save(&mut self) -> Result<SavedState, StateError>;

    /// Continues from `state`, on a device that was built like the one that was saved.
    fn restore(&mut self, state: &SavedState) -> Result<(), StateError>;
}
