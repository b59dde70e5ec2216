//! Events for the keeper, from threads that must not wait for it.

use std::os::fd::{AsFd, OwnedFd};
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

#[derive(Clone)]
pub(super) struct Outbox(Arc<Shared>);

struct Shared {
    keeper: Arc<Connection>,
    /// Started by the first event.
    queue: OnceLock<SyncSender<Item>>,
    lost: Arc<AtomicU64>,
}

impl Outbox {
    pub(super) fn new(keeper: Arc<Connection>) -> Self {
        Self(Arc::new(Shared { keeper, queue: OnceLock::new(), lost: Arc::default() }))
    }

    /// When the queue is full the event is dropped, and the keeper is told how many were.
    pub(super) fn post(&self, event: WorkerEvent, fds: Vec<OwnedFd>) {
        let queue = self.0.queue.get_or_init(|| self.0.start());
        if queue.try_send(Item::Event(event.into(), fds)).is_err() {
            self.0.lost.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub(super) fn flush(&self) {
        let (marker, dropped) = mpsc::channel();
        if self.0.queue.get().is_some_and(|queue| queue.send(Item::Flush(marker)).is_ok()) {
            let _ = dropped.recv();
        }
    }
}

impl Shared {
    fn start(&self) -> SyncSender<Item> {
        let (queue, items) = mpsc::sync_channel(CAPACITY);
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
        queue
    }
}
