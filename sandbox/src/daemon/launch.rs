//! Launching a sandbox's daemon, and destroying a sandbox. Both take the daemon's lock.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use clawk_api::{Code, Error};
use clawk_message::Context;
use clawk_vmm::Provider;

use super::messages::{Boot, BootInputs, FirstCommand, Launch, Launched, StandBy, Term};
use super::{Role, spawn_detached};
use crate::client::{Connection, LOCK_TIMEOUT, Program, RETRY, Request, Starting};
use crate::store::{Record, SOCKET, Sandbox};
use crate::sys;

/// How long it gets when only its last writes to the workspace matter.
const DESTROY_TIMEOUT: Duration = Duration::from_secs(3);

/// Keeps an ephemeral sandbox alive. When it is dropped, or this process dies, the daemon
/// destroys the sandbox.
#[must_use]
#[derive(Default)]
pub struct Lease(Option<Connection>);

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(connection) = &self.0 {
            connection.finish_sending();
            connection.wait_for_hangup();
        }
    }
}

/// A standby whose files have become a sandbox's.
pub(crate) struct Claim {
    pub(crate) keeper: Connection,
    /// What its guest has yet to be given.
    pub(crate) inputs: BootInputs,
}

/// What a launch needs of its caller, who is asked only while no daemon runs or can start.
pub(crate) trait Preparation {
    fn is_cold(&self) -> bool;
    fn provider(&self, record: &Record) -> Result<Provider, Error>;
    fn claim(&self, record: &Record) -> Option<Claim>;
    fn inputs(&self, record: &Record) -> Result<BootInputs, Error>;
    fn first_command(&self, record: &Record) -> Option<FirstCommand>;
}

/// A guest that can run commands.
#[derive(Default)]
pub(crate) struct Awake {
    pub(crate) lease: Lease,
    /// If it was this call that started the daemon.
    pub(crate) launched: Option<Launched>,
    pub(crate) first: Option<Starting>,
}

impl Sandbox {
    /// Returns once the guest can run commands, for which it is woken, resumed or booted.
    pub(crate) fn wake_or_launch(&self, preparation: &impl Preparation) -> Result<Awake, Error> {
        let mut deadline = Instant::now() + LOCK_TIMEOUT;
        while Instant::now() < deadline {
            if let Some(lock) = self.try_lock()? {
                return self.launch(lock, preparation);
            }
            if let Some(connection) = self.connect(&Request::WaitUntilReady)? {
                if self.unless_gone(connection.receive::<()>())?.is_some() {
                    return Ok(Awake::default());
                }
                // That boot failed, or that VM was stopping. Our own attempt will tell.
                deadline = Instant::now() + LOCK_TIMEOUT;
            }
            thread::sleep(RETRY);
        }
        Err(self.stuck())
    }

    fn launch(&self, lock: File, preparation: &impl Preparation) -> Result<Awake, Error> {
        const ACTION: &str = "start the sandbox's daemon";
        let record = self.record()?;
        if let Some(remote) = &record.location.remote {
            return Err(self.is_elsewhere(remote));
        }
        let provider = preparation.provider(&record)?;
        let Claim { keeper, inputs } = match preparation.claim(&record) {
            Some(claim) => claim,
            None => {
                // Both processes start while their inputs are gathered.
                let (keeper, log) = self.spawn_keeper(Role::Keeper).context(ACTION)?;
                let inputs = preparation.inputs(&record)?;
                log.set_len(0).context(ACTION)?;
                Claim { keeper, inputs }
            }
        };
        let launch = Launch {
            first: preparation.first_command(&record),
            cold: preparation.is_cold(),
            ..self.describe_launch(provider, inputs)
        };
        let send = || -> io::Result<_> {
            let listener = self.listen()?;
            let (first, ends) = launch.first.as_ref().map(|_| Starting::new()).transpose()?.unzip();
            let mut fds = vec![listener.as_fd(), lock.as_fd()];
            fds.extend(ends.iter().flatten().map(AsFd::as_fd));
            keeper.send_with(&launch, &fds).map(|()| first)
        };
        let first = send().context(ACTION)?;
        drop(lock);
        match keeper.receive::<Result<Launched, String>>() {
            Ok(Ok(launched)) => {
                let lease = Lease(record.ephemeral.then_some(keeper));
                Ok(Awake { lease, launched: Some(launched), first })
            }
            Ok(Err(why)) => Err(Error::new(Code::BootFailed, why)),
            Err(_) => Err(Error::new(Code::BootFailed, "the daemon died while it started")
                .hint(format!("see `clawk logs {}`", self.name()))),
        }
    }

    fn spawn_keeper(&self, role: Role) -> io::Result<(Connection, File)> {
        let log = File::options().create(true).append(true).open(self.log_path())?;
        Ok((spawn_detached(role, self.home().caller(), log.try_clone()?.into())?, log))
    }

    /// The socket is bound by the client, so that others can queue up while the keeper starts.
    fn listen(&self) -> io::Result<UnixListener> {
        let _ = fs::remove_file(self.folder().join(SOCKET));
        sys::listen(self.folder(), SOCKET)
    }

    fn describe_launch(&self, provider: Provider, inputs: BootInputs) -> Launch {
        let home = self.home();
        Launch {
            home: home.path().into(),
            name: self.name().clone(),
            cache: home.caller().absolute(home.cache.path()).into(),
            provider,
            launched: SystemTime::now(),
            inputs,
            cold: false,
            first: None,
        }
    }

    /// Starts the daemon of the standby that this handle stands for, and waits for its boot.
    pub(crate) fn launch_standby(
        &self,
        lock: &File,
        record: &Record,
        provider: Provider,
        inputs: BootInputs,
        term: Term,
        program: Program,
    ) -> Result<(), Error> {
        let mut boot = Boot::new(self, record, &self.describe_launch(provider, inputs))?;
        boot.opening.prefetch = Some(program);
        let order = StandBy { boot, term, memory_reserve: self.home().memory_reserve()? };
        let start = || {
            let (keeper, _) = self.spawn_keeper(Role::Standby)?;
            keeper.send_with(&order, &[self.listen()?.as_fd(), lock.as_fd()]).map(|()| keeper)
        };
        start().context("start the standby's daemon")?.wait_for_hangup();
        Ok(())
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
