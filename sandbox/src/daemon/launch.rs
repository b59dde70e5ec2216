//! Launching a sandbox's daemon, and destroying a sandbox. Both take the daemon's lock.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use clawk_api::{Code, Error};
use clawk_message::Context;
use clawk_vmm::Provider;

use super::messages::{BootInputs, Launch};
use super::{Role, spawn};
use crate::client::{Connection, LOCK_TIMEOUT, RETRY, Request};
use crate::store::{Record, SOCKET, Sandbox};
use crate::sys;

/// How long it gets when only its last writes to the workspace matter.
const DESTROY_TIMEOUT: Duration = Duration::from_secs(3);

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
    /// Returns once the guest can run commands, for which it is woken, resumed or booted. `prepare`
    /// is called only if there is no daemon, and none can start meanwhile.
    pub fn wake_or_launch(
        &self,
        cold: bool,
        prepare: impl FnOnce(&Record) -> Result<(BootInputs, Provider), Error>,
    ) -> Result<Lease, Error> {
        let mut deadline = Instant::now() + LOCK_TIMEOUT;
        while Instant::now() < deadline {
            if let Some(lock) = self.try_lock()? {
                let record = self.record()?;
                let (inputs, provider) = prepare(&record)?;
                let launcher = self.launch(lock, provider, inputs, cold)?;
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
        provider: Provider,
        inputs: BootInputs,
        cold: bool,
    ) -> Result<Connection, Error> {
        let launched = SystemTime::now();
        let start = || -> std::io::Result<_> {
            let _ = fs::remove_file(self.folder().join(SOCKET));
            let listener = sys::listen(self.folder(), SOCKET)?;
            let log = File::options().create(true).append(true).open(self.log_path())?;
            log.set_len(0)?;
            let home = self.home();
            let (mut keeper, launcher) = spawn(Role::Keeper, home.caller(), log.into(), None)?;
            // This process may outlive it, and must not collect zombies.
            thread::Builder::new().name("reaper".into()).spawn(move || keeper.wait())?;
            let launch = Launch {
                home: home.path().into(),
                name: self.name().clone(),
                cache: home.caller().absolute(home.cache.path()).into(),
                provider,
                launched,
                inputs,
                cold,
            };
            launcher.send_with(&launch, &[listener.as_fd(), lock.as_fd()])?;
            Ok(launcher)
        };
        let launcher = start().context("start the sandbox's daemon")?;
        drop(lock);
        match launcher.receive::<Result<(), String>>() {
            Ok(outcome) => {
                outcome.map(|()| launcher).map_err(|why| Error::new(Code::BootFailed, why))
            }
            Err(_) => Err(Error::new(Code::BootFailed, "the daemon died while it started")
                .hint(format!("see `clawk logs {}`", self.name()))),
        }
    }

    /// Stops the sandbox, and deletes its disk and its record. The workspace is not touched.
    pub fn destroy(&self) -> Result<(), Error> {
        match self.stop(DESTROY_TIMEOUT) {
            Err(Error { code: Code::NoSuchSandbox, .. }) if !self.exists() => Ok(()),
            // The record has outlived its lock file, so there can be no daemon.
            Err(Error { code: Code::NoSuchSandbox, .. }) => self.erase(),
            outcome => outcome.and_then(|_lock| self.erase()),
        }
    }

    /// The caller holds the daemon's lock.
    pub(super) fn erase(&self) -> Result<(), Error> {
        self.retire_timeline();
        self.remove()
    }
}
