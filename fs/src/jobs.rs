//! Slow work that a request needs, on a thread of its own, so that other requests need not wait.
//!
//! The request fails with [`PUT_OFF`] before it has changed anything, and is tried again from its
//! start once a job has ended. It then finds the result here.

use std::collections::HashMap;
use std::hash::Hash;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread;

use rustix::io::Errno;

use crate::Result;

/// No call that the server makes on a file fails with this.
pub const PUT_OFF: Errno = Errno::INPROGRESS;
/// Of one kind. A request that would need one more does the work itself.
const MAX_JOBS: usize = 8;

/// Counts the jobs that have ended. Clones share the count.
#[derive(Clone, Default)]
pub struct Ended(Arc<AtomicUsize>);

impl Ended {
    pub fn count(&self) -> usize {
        self.0.load(Ordering::Acquire)
    }
}

/// Dropping it drops each result as soon as there is one.
pub struct Jobs<K, T>(HashMap<K, Receiver<T>>);

impl<K, T> Default for Jobs<K, T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Hash + Eq, T: Send + 'static> Jobs<K, T> {
    /// The result of the job for `key`, which is started if there is none. `None` means that the
    /// caller must do the work itself. Only a caller that gives `ended` is ever put off.
    pub fn result<F: FnOnce() -> T + Send + 'static>(
        &mut self,
        key: K,
        ended: Option<&Ended>,
        describe: impl FnOnce() -> Option<F>,
    ) -> Result<Option<T>> {
        if let Some(job) = self.0.get(&key) {
            let result = match job.try_recv() {
                Err(TryRecvError::Empty) if ended.is_some() => return Err(PUT_OFF),
                Err(_) => job.recv().ok(),
                Ok(result) => Some(result),
            };
            self.0.remove(&key);
            return Ok(result);
        }
        let Some(ended) = ended.filter(|_| self.0.len() < MAX_JOBS).cloned() else {
            return Ok(None);
        };
        let Some(work) = describe() else { return Ok(None) };
        let (report, job) = mpsc::channel();
        let run = move || {
            // After a panic the request finds no result, and does the work itself.
            let _ = catch_unwind(AssertUnwindSafe(move || drop(report.send(work()))));
            ended.0.fetch_add(1, Ordering::Release);
        };
        if thread::Builder::new().name("fs-job".into()).spawn(run).is_err() {
            return Ok(None);
        }
        self.0.insert(key, job);
        Err(PUT_OFF)
    }
}
