//! How much clients may ask for at once.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use clawk_api::{Code, Error, Result, SandboxName};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(crate) const MAX_CONNECTIONS: usize = 1024;
pub(crate) const MAX_OPERATIONS: usize = 512;
pub(crate) const MAX_STREAMS: usize = 128;
/// Of a JSON body, and of a WebSocket's message.
pub(crate) const MAX_BODY: usize = 1 << 20;
pub(crate) const MAX_UPLOAD: u64 = 4 << 30;
/// Of each stream of a command, of a patch, and of a log.
pub(crate) const MAX_OUTPUT: usize = 4 << 20;

pub(crate) struct Limits {
    operations: Arc<Semaphore>,
    streams: Arc<Semaphore>,
    /// The sandboxes that are being made.
    pub(crate) starting: Mutex<BTreeSet<SandboxName>>,
    /// The responses so far, by the first digit of their status.
    pub(crate) responses: [AtomicU64; 6],
}

impl Default for Limits {
    fn default() -> Self {
        let (starting, responses) = Default::default();
        let [operations, streams] =
            [MAX_OPERATIONS, MAX_STREAMS].map(|it| Semaphore::new(it).into());
        Self { operations, streams, starting, responses }
    }
}

fn take(room: &Arc<Semaphore>, most: usize, what: &str) -> Result<OwnedSemaphorePermit> {
    room.clone().try_acquire_owned().map_err(|_| {
        Error::new(Code::LimitExceeded, format!("{most} {what} already"))
            .hint("try again when one has ended")
    })
}

impl Limits {
    pub(crate) fn operation(&self) -> Result<OwnedSemaphorePermit> {
        take(&self.operations, MAX_OPERATIONS, "requests are being served")
    }

    pub(crate) fn stream(&self) -> Result<OwnedSemaphorePermit> {
        take(&self.streams, MAX_STREAMS, "streams are open")
    }

    pub(crate) fn open_streams(&self) -> usize {
        MAX_STREAMS - self.streams.available_permits()
    }
}
