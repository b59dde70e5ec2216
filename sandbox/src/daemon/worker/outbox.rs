//! Reports for the keeper, from threads that must not wait for it.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, OnceLock};
use std::thread;

use crate::daemon::messages::Report;
use crate::wire::Connection;

/// Enough for every connection that can be open to end at once.
const CAPACITY: usize = 4096;

enum Item {
    Report(Box<Report>, Vec<OwnedFd>),
    /// Dropped once all before it are sent.
    Flush(#[expect(dead_code)] mpsc::Sender<()>),
}

#[derive(Clone)]
pub(super) struct Outbox(Arc<Shared>);

struct Shared {
    keeper: Arc<Connection>,
    /// Started by the first report.
    queue: OnceLock<SyncSender<Item>>,
    lost: Arc<AtomicU64>,
}

impl Outbox {
    pub(super) fn new(keeper: Arc<Connection>) -> Self {
        Self(Arc::new(Shared { keeper, queue: OnceLock::new(), lost: Arc::default() }))
    }

    /// When the queue is full the report is dropped, and the keeper is told how many were.
    pub(super) fn post(&self, report: Report, fds: Vec<OwnedFd>) {
        let queue = self.0.queue.get_or_init(|| self.0.start());
        if queue.try_send(Item::Report(report.into(), fds)).is_err() {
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
        let ((queue, items), keeper, lost) =
            (mpsc::sync_channel(CAPACITY), self.keeper.clone(), self.lost.clone());
        let deliver = move || {
            items.into_iter().try_for_each(|item| {
                if let Item::Report(report, fds) = &item {
                    keeper.send_with(report, &fds.iter().map(AsFd::as_fd).collect::<Vec<_>>())?;
                }
                match lost.swap(0, Ordering::Relaxed) {
                    0 => Ok(()),
                    count => keeper.send(&Report::Lost(count)),
                }
            })
        };
        if let Err(error) = thread::Builder::new().name("outbox".into()).spawn(deliver) {
            tracing::error!("cannot report to the keeper: {error}");
        }
        queue
    }
}
