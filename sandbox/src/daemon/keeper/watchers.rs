//! The clients that decide about held connections and requests.

use std::collections::HashMap;
use std::io;
use std::sync::Mutex;
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::Duration;

use clawk_guard::Refusal;

use super::lifecycle::Lifecycle;
use super::link::Worker;
use crate::client::{Connection, Held, WorkerRequest};
use crate::lock::Locked;

/// How many questions may wait for one watcher. Further connections time out unasked.
const BACKLOG: usize = 256;
/// Each takes one of the broker's threads. Further requests are refused unasked.
const MAX_REQUESTS: usize = 16;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(100);

#[derive(Default)]
struct Requests {
    last_id: u64,
    waiting: HashMap<u64, SyncSender<bool>>,
}

#[derive(Default)]
pub(super) struct Watchers {
    /// Held while the worker is told, so that it ends up holding exactly when someone watches.
    count: Mutex<usize>,
    queues: Mutex<Vec<(thread::ThreadId, SyncSender<Held>)>>,
    requests: Mutex<Requests>,
}

impl Watchers {
    pub(super) fn tell(&self, held: &Held) {
        self.queues.locked().iter().for_each(|(_, queue)| drop(queue.try_send(held.clone())));
    }

    /// Waits for a watcher to say whether a request may go out. With none, it may not.
    pub(super) fn ask(&self, refusal: &Refusal) -> bool {
        let (answer, answers) = mpsc::sync_channel(1);
        let mut requests = self.requests.locked();
        if !self.any() || requests.waiting.len() >= MAX_REQUESTS {
            return false;
        }
        requests.last_id += 1;
        let id = requests.last_id;
        requests.waiting.insert(id, answer);
        drop(requests);
        self.tell(&Held::Request { id, refusal: refusal.clone() });
        let may_go = answers.recv_timeout(REQUEST_TIMEOUT).unwrap_or(false);
        self.requests.locked().waiting.remove(&id);
        may_go
    }

    /// Says whether the request still waited.
    pub(super) fn decide(&self, id: u64, may_go: bool) -> bool {
        self.requests.locked().waiting.remove(&id).is_some_and(|it| it.try_send(may_go).is_ok())
    }

    pub(super) fn any(&self) -> bool {
        !self.queues.locked().is_empty()
    }

    /// Tells a new worker. If that has gone already, its end is reported anyway.
    pub(super) fn configure_worker(&self, worker: &Worker) {
        let _ = self.any().then(|| worker.call::<()>(&WorkerRequest::Hold(true)));
    }

    /// Returns when the client hangs up.
    pub(super) fn serve(&self, client: &Connection, lifecycle: &Lifecycle) -> io::Result<()> {
        let adjust = |change: fn(usize) -> usize| {
            let mut count = self.count.locked();
            *count = change(*count);
            lifecycle
                .running()
                .map_or(Ok(()), |worker| worker.call(&WorkerRequest::Hold(*count > 0)))
        };
        let (queue, flows) = mpsc::sync_channel(BACKLOG);
        let own = thread::current().id();
        self.queues.locked().push((own, queue));
        let holding = adjust(|count| count + 1);
        thread::scope(|scope| {
            if holding.is_ok() {
                let news = [None].into_iter().chain(flows.into_iter().map(Some));
                scope.spawn(|| news.into_iter().try_for_each(|flow| client.send(&flow)));
                client.wait_for_hangup();
            }
            self.queues.locked().retain(|(id, _)| *id != own);
        });
        if !self.any() {
            self.requests.locked().waiting.clear();
        }
        adjust(|count| count - 1)
    }
}
