//! What keeps a folder from being removed while a value stands for it: a shared lock.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use crate::Result;
use crate::error::At;

/// Clones share one lock, so they count as one holder.
#[derive(Clone, Debug)]
pub(crate) struct Hold(Arc<Lock>);

#[derive(Debug)]
struct Lock(File);

impl Hold {
    /// Waits for a removal that is under way, and then fails.
    pub fn take(folder: &Path) -> Result<Self> {
        let take = || {
            let file = File::open(folder)?;
            // Where there are no locks, `alone` fails too, so nothing is removed.
            let _ = file.lock_shared();
            if file.metadata()?.ino() != fs::metadata(folder)?.ino() {
                return Err(io::ErrorKind::NotFound.into());
            }
            Ok(Self(Arc::new(Lock(file))))
        };
        take().at("open", folder)
    }

    pub fn is_shared(&self) -> bool {
        !matches!(self.alone(|| Ok(())), Ok(Some(())))
    }

    /// Calls `work` only if there is no other holder, and keeps new ones waiting meanwhile.
    pub fn alone<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<Option<T>> {
        let Lock(file) = &*self.0;
        let outcome = match file.try_lock() {
            Ok(()) => work().map(Some),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(cause),
        };
        // flock(2): a conversion gives up the old lock even when it fails.
        file.lock_shared().and(outcome)
    }
}

impl Drop for Lock {
    /// Closing is not enough while a child of another thread is between fork and exec.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// Who holds a folder is no part of what it is.
impl PartialEq for Hold {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Hold {}
