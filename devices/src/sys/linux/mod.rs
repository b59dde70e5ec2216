//! Device threads on epoll and eventfd.

mod mmio_device;
mod timer;
mod vhost_user;

use std::os::fd::{AsRawFd, RawFd};

use clawk_jail::Need;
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

/// What a device's thread does, whichever its transport.
fn needs(kind: Kind) -> &'static [Need] {
    match kind {
        Kind::Blk => &[Need::Files],
        Kind::Fs => &[Need::Files, Need::Folders],
        Kind::Vsock => &[],
        // It hands lookups to threads, and a secret's connections to whoever holds the secret.
        Kind::Net => &[Need::Internet, Need::Threads, Need::Descriptors],
    }
}
