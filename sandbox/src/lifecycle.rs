//! Starting, stopping and destroying a sandbox, safely against other clients doing the same.
//!
//! One lock decides. Whoever takes `daemon.lock` knows that nothing runs, and may destroy the
//! sandbox or launch a daemon, which inherits the lock. Whoever cannot talks to the keeper.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use clawk_vmm::{Cache, Provider};

use crate::daemon::messages::{Launch, Request};
use crate::daemon::{self, Role};
use crate::error::Context;
use crate::outfit::Outfit;
use crate::sandbox::{LOCK, SNAPSHOT, SOCKET};
use crate::state::LastRun;
use crate::stored::Stored;
use crate::wire::Connection;
use crate::{Error, Sandbox, StopReason, sys};

/// How long the guest gets to shut down when its disk is to be kept.
const DOWN_PATIENCE: Duration = Duration::from_secs(30);
/// How long it gets when only its last writes to the workspace matter.
const DESTROY_PATIENCE: Duration = Duration::from_secs(3);
/// How long the lock may be held with no keeper answering.
const LOCK_TIMEOUT: Duration = Duration::from_secs(45);
const RETRY: Duration = Duration::from_millis(10);

/// What matters only to one start of a sandbox.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wishes {
    /// An agent is to run. A lasting sandbox is always fit for that.
    pub for_agent: bool,
    /// Boot a new sandbox's kernel, and use no template.
    pub cold: bool,
}

/// Keeps an ephemeral sandbox alive. When it is dropped, or this process dies, the daemon
/// destroys the sandbox.
#[must_use]
pub struct Lease(Option<Connection>);

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(connection) = &self.0 {
            connection.finish_sending();
            connection.wait_for_hangup();
        }
    }
}

impl Sandbox {
    fn try_lock(&self) -> Result<Option<File>, Error> {
        let gone = || Error::NoSuchSandbox(self.name().clone());
        let file = match File::open(self.folder().join(LOCK)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(gone()),
            outcome => outcome.context("open the daemon's lock")?,
        };
        match file.try_lock() {
            Ok(()) if file.metadata().is_ok_and(|metadata| metadata.nlink() == 0) => Err(gone()),
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).context("take the daemon's lock"),
        }
    }

    /// Returns once the guest can run commands, for which it is booted, woken or resumed. If it has
    /// no daemon, `choose` turns the record's provider into one that works.
    pub fn up(
        &self,
        cache: &Cache,
        wishes: Wishes,
        choose: impl FnOnce(Provider) -> Result<Provider, Error>,
    ) -> Result<Lease, Error> {
        let mut deadline = Instant::now() + LOCK_TIMEOUT;
        while Instant::now() < deadline {
            if let Some(lock) = self.try_lock()? {
                let record = self.record()?;
                let outfit = Outfit::gather(self, &record, wishes.for_agent || !record.ephemeral)?;
                let launcher =
                    self.launch(lock, cache, choose(record.provider)?, outfit, wishes.cold)?;
                return Ok(Lease(record.ephemeral.then_some(launcher)));
            }
            if let Some(connection) = self.connect(&Request::WaitUntilReady)? {
                if self.unless_gone(connection.receive::<()>())?.is_some() {
                    return Ok(Lease(None));
                }
                // That boot failed, or that VM was stopping. Our own attempt will tell.
                deadline = Instant::now() + LOCK_TIMEOUT;
            }
            thread::sleep(RETRY);
        }
        Err(self.stuck())
    }

    /// The socket is bound here, so clients can queue up while the keeper starts.
    fn launch(
        &self,
        lock: File,
        cache: &Cache,
        provider: Provider,
        outfit: Outfit,
        cold: bool,
    ) -> Result<Connection, Error> {
        let launched = SystemTime::now();
        let start = || {
            let _ = fs::remove_file(self.folder().join(SOCKET));
            let listener = sys::listen(self.folder(), SOCKET)?;
            let log = File::options().create(true).append(true).open(self.log_path())?;
            log.set_len(0)?;
            let (_keeper, launcher) = daemon::spawn(Role::Keeper, log.into(), None)?;
            let home = self.home().path().into();
            let launch = Launch {
                home,
                name: self.name().clone(),
                cache: std::path::absolute(cache.path())?.into(),
                provider,
                launched,
                outfit,
                cold,
            };
            launcher.send_with(&launch, &[listener.as_fd(), lock.as_fd()])?;
            Ok(launcher)
        };
        let launcher = start().context("start the sandbox's daemon")?;
        drop(lock);
        match launcher.receive::<Result<(), String>>() {
            Ok(outcome) => outcome.map(|()| launcher).map_err(Error::Boot),
            Err(_) => Err(Error::Boot(format!(
                "the daemon died while it started; see `clawk logs {}`",
                self.name()
            ))),
        }
    }

    /// Stops the daemon if there is one, and returns the lock, and whether there was.
    fn stop(&self, patience: Duration) -> Result<(File, bool), Error> {
        let (deadline, mut asked) = (Instant::now() + LOCK_TIMEOUT, false);
        while Instant::now() < deadline {
            if let Some(lock) = self.try_lock()? {
                return Ok((lock, asked));
            }
            if let Some(connection) = self.connect(&Request::Stop { patience })? {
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
        self.note_interruption(
            "`clawk down` has stopped the sandbox; its disk and the workspace are kept",
        );
        match self.switch_off() {
            // An ephemeral sandbox goes with its daemon.
            Err(Error::NoSuchSandbox(_)) => Ok(true),
            outcome => outcome.map(|(_lock, was_running)| was_running),
        }
    }

    /// Like [`down`](Self::down), but it stays down until the lock is dropped.
    pub(crate) fn switch_off(&self) -> Result<(File, bool), Error> {
        let (lock, was_running) = self.stop(DOWN_PATIENCE)?;
        let had_snapshot = fs::remove_file(self.folder().join(SNAPSHOT)).is_ok();
        if let Some(last) = self.last_run().filter(|last| last.stop_reason.is_hibernation()) {
            LastRun { stop_reason: StopReason::Down, ..last }.store(self.folder())?;
        }
        Ok((lock, was_running || had_snapshot))
    }

    /// Stops the sandbox, and deletes its disk and its record. The workspace is not touched.
    pub fn destroy(&self) -> Result<(), Error> {
        match self.stop(DESTROY_PATIENCE) {
            Err(Error::NoSuchSandbox(_)) if !self.exists() => Ok(()),
            // The record has outlived its lock file, so there can be no daemon.
            Err(Error::NoSuchSandbox(_)) => self.erase(),
            outcome => outcome.and_then(|_lock| self.erase()),
        }
    }
}
