//! Device threads on epoll and eventfd.

mod mmio_device;
mod timer;
mod vhost_user;

use std::os::fd::{AsRawFd, RawFd};

use clawk_jail::{Needs, needs};
use event_manager::EventSet;

use crate::{Device, Kind};
pub use mmio_device::MmioDevice;
use timer::Timer;
pub use vhost_user::VhostUserDevice;

/// A device does all its work whatever the cause, so no eventfd or timer is ever read.
const SIGNALLED: EventSet = EventSet::IN.union(EventSet::EDGE_TRIGGERED);

/// What runs `device` beside the guest's kicks, whichever its transport.
fn sources(device: &dyn Device, timer: &Timer) -> Vec<(RawFd, EventSet)> {
    let mut sources = vec![(timer.as_raw_fd(), SIGNALLED)];
    sources.extend(device.host_events().map(|fd| (fd.as_raw_fd(), SIGNALLED | EventSet::OUT)));
    sources
}

/// What a device's thread does.
fn needs(kind: Kind) -> &'static Needs {
    match kind {
        Kind::Blk => needs!(Files),
        // It hands slow copies and syncs to threads.
        Kind::Fs => needs!(Files, Folders, Threads),
        Kind::Vsock => needs!(),
        // It hands lookups to threads, and a secret's connections to whoever holds the secret.
        Kind::Net => needs!(Internet, Threads, Descriptors),
    }
}

/// The same, and what the vhost-user library does on that thread and beside it.
fn needs_with_vhost_user(kind: Kind) -> &'static Needs {
    match kind {
        Kind::Blk => needs!(Files, Accept, Descriptors, Threads),
        Kind::Fs => needs!(Files, Folders, Accept, Descriptors, Threads),
        Kind::Vsock => needs!(Accept, Descriptors, Threads),
        Kind::Net => needs!(Internet, Accept, Descriptors, Threads),
    }
}
