//! Events for the keeper, from threads that must not wait for it.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, OnceLock};
use std::thread;

use crate::client::Connection;
use crate::daemon::messages::WorkerEvent;

/// Enough for every connection that can be open to end at once.
const CAPACITY: usize = 4096;

enum Item {
    Event(Box<WorkerEvent>, Vec<OwnedFd>),
    /// Dropped once all before it are sent.
    Flush(#[expect(dead_code)] mpsc::Sender<()>),
}

/// A guest can cause audit events far faster than the keeper writes them down. So they have a queue
/// of their own, and cost no lookup or connection.
#[derive(Clone)]
pub(super) struct Outbox {
    audit: Arc<Queue>,
    requests: Arc<Queue>,
}

struct Queue {
    keeper: Arc<Connection>,
    /// Started by the first event.
    sender: OnceLock<SyncSender<Item>>,
    lost: Arc<AtomicU64>,
}

impl Outbox {
    pub(super) fn new(keeper: Arc<Connection>) -> Self {
        Self { audit: Queue::new(keeper.clone()), requests: Queue::new(keeper) }
    }

    /// When its queue is full the event is dropped. The keeper is told how many audit events were,
    /// and whoever waits for a request sees its descriptors close.
    pub(super) fn post(&self, event: WorkerEvent, fds: Vec<OwnedFd>) {
        if !matches!(event, WorkerEvent::Network(_)) {
            self.requests.offer(event, fds);
        } else if !self.audit.offer(event, fds) {
            self.audit.lost.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Sends an event that must not be dropped, and waits for that.
    pub(super) fn deliver(
        &self,
        event: &WorkerEvent,
        fds: &[BorrowedFd<'_>],
    ) -> std::io::Result<()> {
        self.requests.keeper.send_with(event, fds)
    }

    /// Waits until the audit events are sent.
    pub(super) fn flush(&self) {
        let (marker, dropped) = mpsc::channel();
        if self.audit.sender.get().is_some_and(|queue| queue.send(Item::Flush(marker)).is_ok()) {
            let _ = dropped.recv();
        }
    }
}

impl Queue {
    fn new(keeper: Arc<Connection>) -> Arc<Self> {
        Arc::new(Self { keeper, sender: OnceLock::new(), lost: Arc::default() })
    }

    /// Returns whether there was room.
    fn offer(&self, event: WorkerEvent, fds: Vec<OwnedFd>) -> bool {
        let sender = self.sender.get_or_init(|| self.start());
        sender.try_send(Item::Event(event.into(), fds)).is_ok()
    }

    fn start(&self) -> SyncSender<Item> {
        let (sender, items) = mpsc::sync_channel(CAPACITY);
        let keeper = self.keeper.clone();
        let lost = self.lost.clone();
        let deliver = move || {
            items.into_iter().try_for_each(|item| {
                if let Item::Event(event, fds) = &item {
                    keeper.send_with(event, &fds.iter().map(AsFd::as_fd).collect::<Vec<_>>())?;
                }
                match lost.swap(0, Ordering::Relaxed) {
                    0 => Ok(()),
                    count => keeper.send(&WorkerEvent::Lost(count)),
                }
            })
        };
        if let Err(error) = thread::Builder::new().name("outbox".into()).spawn(deliver) {
            tracing::error!("cannot report to the keeper: {error}");
        }
        sender
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use clawk_vmm::dns::Question;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_burst_of_audit_events_costs_no_lookup() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let outbox = Outbox::new(Connection::new(ours).into());
        let flow = json!({"opened": {"id": 1, "host": "a.test", "port": 1, "protocol": "tcp"}});
        let event: clawk_vmm::Event = serde_json::from_value(flow).unwrap();
        for _ in 0..4 * CAPACITY {
            outbox.post(WorkerEvent::Network(event.clone()), Vec::new());
        }
        outbox.post(WorkerEvent::Lookup(Question::Addresses("a.test".into())), Vec::new());
        drop(outbox);

        let keeper = Connection::new(theirs);
        let (mut lookups, mut lost) = (0, 0);
        while let Ok(event) = keeper.receive() {
            match event {
                WorkerEvent::Lookup(_) => lookups += 1,
                WorkerEvent::Lost(count) => lost += count,
                _ => {}
            }
        }
        assert_eq!(lookups, 1);
        assert!(lost > 0);
    }
}
