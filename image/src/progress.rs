//! Reporting slow work.

use std::io::{self, Read};

/// Hears about slow work. One task runs at a time, though several threads may advance it.
pub trait Progress: Send + Sync {
    /// A task begins. `total_bytes` is what [`advance`](Self::advance) will add up to, if known.
    fn start(&self, task: &str, total_bytes: Option<u64>);
    /// The task got through `bytes` more.
    fn advance(&self, bytes: u64);
    /// A line about the task's current step, which supersedes the one before.
    fn detail(&self, line: &str);
    /// The task is over, whether or not it succeeded.
    fn finish(&self);
}

pub(crate) struct Silent;

impl Progress for Silent {
    fn start(&self, _: &str, _: Option<u64>) {}
    fn advance(&self, _: u64) {}
    fn detail(&self, _: &str) {}
    fn finish(&self) {}
}

/// A started task, which finishes when dropped.
pub(crate) struct Task<'a>(&'a dyn Progress);

impl<'a> Task<'a> {
    pub fn start(progress: &'a dyn Progress, name: &str, total_bytes: Option<u64>) -> Self {
        progress.start(name, total_bytes);
        Self(progress)
    }

    #[cfg(feature = "registry")]
    pub fn advance(&self, bytes: u64) {
        self.0.advance(bytes);
    }

    pub fn detail(&self, line: &str) {
        self.0.detail(line);
    }

    /// Advances the task by whatever is read through the result.
    pub fn meter<R: Read>(&self, inner: R) -> impl Read + use<'a, R> {
        Metered { inner, progress: self.0 }
    }
}

impl Drop for Task<'_> {
    fn drop(&mut self) {
        self.0.finish();
    }
}

struct Metered<'a, R> {
    inner: R,
    progress: &'a dyn Progress,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buf)?;
        self.progress.advance(count as u64);
        Ok(count)
    }
}
