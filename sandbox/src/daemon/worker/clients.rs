//! The commands that have a client: their count, and where they go when the worker is replaced.

use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use super::outbox::Outbox;
use crate::client::Parked;
use crate::daemon::messages::WorkerEvent;
use crate::lock::Locked;

#[derive(Clone)]
pub(super) struct Clients(Arc<Shared>);

struct Shared {
    count: Mutex<usize>,
    changed: Condvar,
    is_handing_over: AtomicBool,
    outbox: Outbox,
}

/// Counts for as long as it lives.
pub(super) struct Presence(Clients);

impl Clients {
    pub(super) fn new(outbox: Outbox) -> Self {
        Self(Arc::new(Shared {
            count: Mutex::default(),
            changed: Condvar::new(),
            is_handing_over: false.into(),
            outbox,
        }))
    }

    pub(super) fn enter(&self) -> Presence {
        *self.0.count.locked() += 1;
        Presence(self.clone())
    }

    pub(super) fn count(&self) -> usize {
        *self.0.count.locked()
    }

    pub(super) fn wait_for_none(&self, timeout: Duration) {
        drop(self.0.changed.wait_timeout_while(self.0.count.locked(), timeout, |count| *count > 0));
    }

    /// Whether the next worker is to go on with the commands, once the guest has hibernated.
    pub(super) fn set_handing_over(&self, is_handing_over: bool) {
        self.0.is_handing_over.store(is_handing_over, Ordering::SeqCst);
    }

    pub(super) fn is_handing_over(&self) -> bool {
        self.0.is_handing_over.load(Ordering::SeqCst)
    }
}

impl Presence {
    pub(super) fn clients(&self) -> &Clients {
        &self.0
    }

    pub(super) fn park(self, parked: Parked, fds: &[BorrowedFd<'_>]) -> std::io::Result<()> {
        self.0.0.outbox.deliver(&WorkerEvent::Parked(parked), fds)
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        *self.0.0.count.locked() -= 1;
        self.0.0.changed.notify_all();
    }
}
