//! Device threads on epoll and eventfd.

mod mmio_device;
mod vhost_user;

use event_manager::EventSet;
pub use mmio_device::MmioDevice;
pub use vhost_user::VhostUserDevice;

/// How [`Device::host_events`](crate::Device::host_events) is watched.
const HOST_EVENTS: EventSet = EventSet::IN.union(EventSet::OUT).union(EventSet::EDGE_TRIGGERED);
