//! The keeper: the supervisor of a sandbox's workers, and the door to them.

mod answers;
mod forwards;
mod idle;
mod life;
mod link;
mod vault;
mod watchers;

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};
use std::{io, thread};

use clawk_vmm::Event;

use self::forwards::Forwards;
use self::idle::Idleness;
use self::life::{Life, Phase};
use self::link::Worker;
use self::vault::Vault;
use self::watchers::Watchers;
use super::lookup::Answerer;
use super::messages::{Boot, End, Launch, Report};
use crate::audit::Audit;
use crate::denials::History;
use crate::error::Context;
use crate::lock::Locked;
use crate::state::{LastRun, OpenFolder};
use crate::stored::Stored;
use crate::wire::Connection;
use crate::{Booted, Deed, Error, Home, Record, Sandbox, StopReason, outfit};

struct Keeper {
    sandbox: Sandbox,
    launch: Launch,
    launcher: Arc<Connection>,
    /// The daemon's, which each worker holds too.
    lock: OwnedFd,
    life: Arc<Life>,
    history: Mutex<History>,
    idleness: Mutex<Option<Idleness>>,
    folders: Mutex<Vec<OpenFolder>>,
    audit: Arc<Audit>,
    vault: Vault,
    watchers: Watchers,
    lookups: Answerer,
    forwards: Mutex<Forwards>,
    /// Held from reading the record until the worker has its rules, so the newest always win.
    reloading: Mutex<()>,
}

pub(super) fn run(launcher: Connection) -> Result<(), Error> {
    // Leaves the terminal's session, and with it the reach of Ctrl-C and of a hang-up.
    rustix::process::setsid().map_err(io::Error::from).context("detach")?;
    let (launch, fds) = launcher.receive_with::<Launch>().context("read the launch")?;
    let [listener, lock] = <[OwnedFd; 2]>::try_from(fds)
        .map_err(|_| Error::Daemon("the launch is incomplete".into()))?;
    let launcher = Arc::new(launcher);
    let sandbox = Home::at(launch.home.clone().into()).handle(launch.name.clone());

    let outcome = sandbox.record().and_then(|record| {
        let lock = lock.try_clone().context("keep the lock")?;
        let keeper = Keeper::new(&sandbox, &record, launch, launcher.clone(), lock);
        let outcome = keeper.and_then(|keeper| Arc::new(keeper).keep(&record, listener.into()));
        if record.ephemeral { sandbox.erase().and(outcome) } else { outcome }
    });
    // A launcher that has heard of the boot, or has died, does not read this.
    let message = outcome
        .as_ref()
        .map_or_else(Error::to_string, |()| "the sandbox was stopped while it booted".into());
    let _ = launcher.send(&Err::<(), _>(message));
    outcome
}

impl Keeper {
    fn new(
        sandbox: &Sandbox,
        record: &Record,
        launch: Launch,
        launcher: Arc<Connection>,
        lock: OwnedFd,
    ) -> Result<Self, Error> {
        let audit = Arc::new(Audit::new(sandbox.folder()));
        Ok(Self {
            sandbox: sandbox.clone(),
            launch,
            launcher,
            lock,
            life: Arc::new(Life::new()),
            history: History::load(sandbox.folder())?.unwrap_or_default().into(),
            idleness: Mutex::default(),
            folders: Mutex::default(),
            vault: Vault::new(sandbox.folder(), record.ssh_keys.clone(), audit.clone()),
            audit,
            watchers: Watchers::default(),
            lookups: Answerer::default(),
            forwards: Mutex::default(),
            reloading: Mutex::default(),
        })
    }

    /// Returns when the VM has ended in any way but hibernation, or the keeper is told to stop.
    fn keep(self: Arc<Self>, record: &Record, listener: UnixListener) -> Result<(), Error> {
        let (mut worker, mut began) = (self.start_worker(record)?, self.launch.launched);
        self.forwards.locked().reconcile(&record.forwards, &self.life);
        let (listening, idling, leased) = (self.clone(), self.clone(), self.clone());
        thread::spawn(move || listening.listen(&listener));
        let timeout = record.idle_timeout.filter(|_| !record.ephemeral);
        thread::spawn(move || idling.watch_for_idleness(timeout));
        if record.ephemeral {
            thread::spawn(move || {
                leased.launcher.wait_for_hangup();
                leased.life.stop(Duration::ZERO);
            });
        }
        loop {
            let (reason, outcome) = self.attend(&worker, began, record.ephemeral);
            let outcome = self.note(reason).and(outcome);
            self.life.change(|state| {
                (state.phase, state.worker) = (Phase::Asleep(reason), None);
                state.is_stopping |= !reason.is_hibernation();
            });
            if self.life.wait_while(|phase| matches!(phase, Phase::Asleep(_))).is_err() {
                return outcome;
            }
            let _turn = self.reloading.locked();
            let record = self.sandbox.record()?;
            outfit::check_paths(&record)?;
            (began, worker) = (SystemTime::now(), self.start_worker(&record)?);
        }
    }

    fn start_worker(&self, record: &Record) -> Result<Arc<Worker>, Error> {
        let (sandbox, launch) = (&self.sandbox, &self.launch);
        let (image, kernel) = sandbox.home().pinned_folders(record);
        let boot = Boot {
            record: record.clone(),
            plan: sandbox.home().plan(record)?,
            outfit: launch.outfit.clone(),
            provider: launch.provider,
            cold: launch.cold,
            name: sandbox.name().clone(),
            cache: launch.cache.clone(),
            image: image.into(),
            kernel: kernel.into(),
            folder: sandbox.folder().into(),
            blocklists: sandbox.home().blocklist_folder()?.into(),
        };
        let shares = launch.outfit.shares.iter().map(|share| &share.host);
        let folders = launch.outfit.recording.folders.iter().chain(shares);
        *self.folders.locked() = folders.filter_map(|path| OpenFolder::at(path)).collect();
        let worker = Arc::new(Worker::start(&boot, &self.lock)?);
        let is_stopping = self.life.change(|state| {
            (state.worker, state.is_paused) = (Some(worker.clone()), false);
            state.is_stopping
        });
        if is_stopping {
            worker.stop(Duration::ZERO);
        }
        *self.idleness.locked() = None;
        self.note(StopReason::Crashed).map(|()| worker)
    }

    /// Takes a worker's reports until it has ended, and says why it has.
    fn attend(
        &self,
        worker: &Worker,
        began: SystemTime,
        is_ephemeral: bool,
    ) -> (StopReason, Result<(), Error>) {
        let (mut reason, mut outcome, mut is_failing) = (StopReason::Crashed, Ok(()), false);
        while let Ok((report, fds)) = worker.next_report() {
            match report {
                Report::Booted { times, start, notice } => {
                    self.vault.rewire(worker);
                    self.watchers.rewire(worker);
                    let booted = Booted {
                        began,
                        total: began.elapsed().unwrap_or_default(),
                        times,
                        start,
                        notice,
                    };
                    self.life.change(|state| state.phase = Phase::Running(booted));
                    let _ = self.launcher.send(&Ok::<_, String>(()));
                    let sandbox = self.sandbox.clone();
                    thread::spawn(move || sandbox.sync_what_a_boot_made());
                }
                Report::BootFailed(message) => {
                    (reason, outcome) = (StopReason::BootFailed, Err(Error::Boot(message)))
                }
                Report::Ended { end, denials } => {
                    reason = match (end, &self.life.state().phase) {
                        (End::Hibernated, Phase::Saving(_, reason)) => *reason,
                        (End::Halted, _) => StopReason::GuestExit,
                        _ => StopReason::Crashed,
                    };
                    if !denials.is_empty() && !is_ephemeral {
                        let mut history = self.history.locked();
                        *history = std::mem::take(&mut *history).with(denials);
                        outcome = history.store(self.sandbox.folder());
                    }
                }
                report => {
                    let error = self.take(report, fds).err();
                    // A full disk would otherwise be reported once for each connection.
                    error
                        .iter()
                        .filter(|_| !is_failing)
                        .for_each(|error| tracing::error!("{error}"));
                    is_failing = error.is_some();
                }
            }
        }
        match worker.wait().context("wait for the worker") {
            Ok(_) if self.life.state().is_stopping => (StopReason::Down, outcome),
            Ok(status) if status.success() => (reason, outcome),
            Ok(status) => (
                reason,
                Err(Error::Daemon(format!("the process that holds the VM died ({status})"))),
            ),
            Err(error) => (reason, Err(error)),
        }
    }

    fn note(&self, stop_reason: StopReason) -> Result<(), Error> {
        LastRun { keeper_pid: std::process::id(), provider: self.launch.provider, stop_reason }
            .store(self.sandbox.folder())
    }

    /// Takes what the worker hands over while the guest runs.
    fn take(&self, report: Report, fds: Vec<OwnedFd>) -> io::Result<()> {
        match report {
            Report::Network(Event::Held(flow)) => self.watchers.tell(&flow),
            Report::Network(event) => {
                Deed::of(event).map_or(Ok(()), |deed| self.audit.record(deed))?
            }
            Report::Lost(count) => self.audit.record(Deed::Lost { count })?,
            Report::Intercepted(host) => self.vault.broker_connection(&host, fds),
            Report::AgentClient => self.vault.serve_agent_client(fds)?,
            Report::Lookup(question) => self.lookups.answer(question, fds)?,
            Report::Booted { .. } | Report::BootFailed(_) | Report::Ended { .. } => {}
        }
        Ok(())
    }
}
