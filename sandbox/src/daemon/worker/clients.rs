//! The count of commands that have a client.

use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use crate::lock::Locked;

#[derive(Clone, Default)]
pub(super) struct Clients(Arc<(Mutex<usize>, Condvar)>);

/// Counts for as long as it lives.
pub(super) struct Presence(Clients);

impl Clients {
    pub(super) fn enter(&self) -> Presence {
        *self.0.0.locked() += 1;
        Presence(self.clone())
    }

    pub(super) fn count(&self) -> usize {
        *self.0.0.locked()
    }

    pub(super) fn wait_for_none(&self, timeout: Duration) {
        let (count, changed) = &*self.0;
        drop(changed.wait_timeout_while(count.locked(), timeout, |count| *count > 0));
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        let (count, changed) = &*self.0.0;
        *count.locked() -= 1;
        changed.notify_all();
    }
}
