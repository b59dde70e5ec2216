//! The clients that decide about held connections.

use std::io;
use std::sync::Mutex;
use std::sync::mpsc::{self, SyncSender};
use std::thread;

use clawk_vmm::FlowInfo;

use super::lifecycle::Lifecycle;
use super::link::Worker;
use crate::client::{Connection, WorkerRequest};
use crate::lock::Locked;

/// How many questions may wait for one watcher. Further connections time out unasked.
const BACKLOG: usize = 256;

#[derive(Default)]
pub(super) struct Watchers {
    /// Held while the worker is told, so that it ends up holding exactly when someone watches.
    count: Mutex<usize>,
    queues: Mutex<Vec<(thread::ThreadId, SyncSender<FlowInfo>)>>,
}

impl Watchers {
    pub(super) fn tell(&self, flow: &FlowInfo) {
        self.queues.locked().iter().for_each(|(_, queue)| drop(queue.try_send(flow.clone())));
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
        adjust(|count| count - 1)
    }
}
