//! Device threads on epoll and eventfd.

mod mmio_device;
mod vhost_user;

use clawk_jail::Need;
use event_manager::EventSet;

use crate::Kind;
pub use mmio_device::MmioDevice;
pub use vhost_user::VhostUserDevice;

/// How [`Device::host_events`](crate::Device::host_events) is watched.
const HOST_EVENTS: EventSet = EventSet::IN.union(EventSet::OUT).union(EventSet::EDGE_TRIGGERED);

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
