//! Stopping a sandbox, safely against other clients that start or stop it.
//!
//! One lock decides. Whoever takes `daemon.lock` knows that nothing runs, and may destroy the
//! sandbox or launch a daemon, which inherits the lock. Whoever cannot talks to the keeper.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::thread;
use std::time::{Duration, Instant};

use clawk_api::{Code, Error, StopReason};
use clawk_message::Context;

use crate::client::Request;
use crate::store::{LOCK, LastRun, SNAPSHOT, Sandbox, Stored};

/// How long the guest gets to shut down when its disk is to be kept.
const DOWN_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the lock may be held with no keeper answering.
pub(crate) const LOCK_TIMEOUT: Duration = Duration::from_secs(45);
pub(crate) const RETRY: Duration = Duration::from_millis(10);

impl Sandbox {
    pub(crate) fn try_lock(&self) -> Result<Option<File>, Error> {
        let gone = || Error::no_such_sandbox(self.name());
        let file = match File::open(self.folder().join(LOCK)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(gone()),
            outcome => outcome.context("open the daemon's lock")?,
        };
        match file.try_lock() {
            Ok(()) if file.metadata().is_ok_and(|metadata| metadata.nlink() == 0) => Err(gone()),
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Ok(Err(error).context("take the daemon's lock")?),
        }
    }

    /// Stops the daemon if there is one, and returns the lock, and whether there was.
    pub(crate) fn stop(&self, timeout: Duration) -> Result<(File, bool), Error> {
        let deadline = Instant::now() + LOCK_TIMEOUT;
        let mut asked = false;
        while Instant::now() < deadline {
            if let Some(lock) = self.try_lock()? {
                return Ok((lock, asked));
            }
            if let Some(connection) = self.connect(&Request::Stop { timeout })? {
                asked = true;
                connection.set_timeout(LOCK_TIMEOUT).context("wait for the daemon")?;
                connection.wait_for_hangup();
            }
            thread::sleep(RETRY);
        }
        Err(self.stuck())
    }

    /// Shuts the guest down, and keeps its disk but no snapshot. Says whether it was running
    /// or hibernating.
    pub fn down(&self) -> Result<bool, Error> {
        self.down_because(
            "`clawk down` has stopped the sandbox; its disk and the workspace are kept",
        )
    }

    /// The commands that this ends give `reason`.
    pub(crate) fn down_because(&self, reason: &str) -> Result<bool, Error> {
        self.note_interruption(reason);
        match self.switch_off() {
            // An ephemeral sandbox goes with its daemon.
            Err(Error { code: Code::NoSuchSandbox, .. }) => Ok(true),
            outcome => outcome.map(|(_lock, was_running)| was_running),
        }
    }

    /// Like [`down`](Self::down), but it stays down until the lock is dropped.
    pub(crate) fn switch_off(&self) -> Result<(File, bool), Error> {
        let (lock, was_running) = self.stop(DOWN_TIMEOUT)?;
        let had_snapshot = fs::remove_file(self.folder().join(SNAPSHOT)).is_ok();
        if let Some(last) = self.last_run().filter(|last| last.stop_reason.is_hibernation()) {
            LastRun { stop_reason: StopReason::Down, ..last }.store(self.folder())?;
        }
        Ok((lock, was_running || had_snapshot))
    }
}
