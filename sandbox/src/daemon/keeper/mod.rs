//! The keeper: the supervisor of a sandbox's workers, and the door to them.

mod credentials;
mod forwards;
mod idle;
mod lifecycle;
mod link;
mod requests;
#[cfg(test)]
mod tests;
mod watchers;

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};
use std::{io, thread};

use clawk_api::{Call, Caller, Code, Error, StopReason};
use clawk_message::Context;
use clawk_vmm::{Cache, Event};

use self::credentials::CredentialStore;
use self::forwards::Forwards;
use self::idle::Idleness;
use self::lifecycle::{Lifecycle, Phase};
use self::link::Worker;
use self::watchers::Watchers;
use super::lookup::LookupServer;
use super::messages::{Boot, End, Launch, WorkerEvent};
use crate::client::Connection;
use crate::lock::Locked;
use crate::store::{Audit, Booted, History, Home, LastRun, OpenFolder, Record, Sandbox, Stored};

/// Starts a worker, and hands it its instructions and the lock.
type StartWorker = Box<dyn Fn(&Boot, &OwnedFd) -> Result<Worker, Error> + Send + Sync>;

struct Keeper {
    start_process: StartWorker,
    sandbox: Sandbox,
    launch: Launch,
    launcher: Arc<Connection>,
    /// The daemon's, which each worker holds too.
    lock: OwnedFd,
    lifecycle: Arc<Lifecycle>,
    history: Mutex<History>,
    idleness: Mutex<Option<Idleness>>,
    folders: Mutex<Vec<OpenFolder>>,
    audit: Arc<Audit>,
    credentials: CredentialStore,
    watchers: Watchers,
    lookups: LookupServer,
    forwards: Mutex<Forwards>,
    /// Held from reading the record until the worker has its rules, so the newest always win.
    reloading: Mutex<()>,
}

pub(super) fn run(launcher: Connection) -> Result<(), Error> {
    // Leaves the terminal's session, and with it the reach of Ctrl-C and of a hang-up.
    rustix::process::setsid().map_err(io::Error::from).context("detach")?;
    serve(launcher, Box::new(Worker::start))
}

fn serve(launcher: Connection, start_process: StartWorker) -> Result<(), Error> {
    let (launch, fds) = launcher.receive_with::<Launch>().context("read the launch")?;
    let [listener, lock] = <[OwnedFd; 2]>::try_from(fds)
        .map_err(|_| Error::new(Code::DaemonFailed, "the launch is incomplete"))?;
    let launcher = Arc::new(launcher);
    let call = Call::new(Caller::of_this_process(), |_| None);
    let home = Home::new(launch.home.clone().into(), Cache::new(&launch.cache), call);
    let sandbox = home.handle(launch.name.clone());

    let outcome = sandbox.record().and_then(|record| {
        let lock = lock.try_clone().context("keep the lock")?;
        let keeper = Keeper::new(&sandbox, &record, launch, launcher.clone(), lock, start_process);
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
        start_process: StartWorker,
    ) -> Result<Self, Error> {
        let audit = Arc::new(Audit::new(sandbox.folder()));
        Ok(Self {
            start_process,
            sandbox: sandbox.clone(),
            launch,
            launcher,
            lock,
            lifecycle: Arc::new(Lifecycle::new()),
            history: History::load(sandbox.folder())?.unwrap_or_default().into(),
            idleness: Mutex::default(),
            folders: Mutex::default(),
            credentials: CredentialStore::new(
                sandbox.folder(),
                record.ssh_keys.clone(),
                audit.clone(),
            ),
            audit,
            watchers: Watchers::default(),
            lookups: LookupServer::default(),
            forwards: Mutex::default(),
            reloading: Mutex::default(),
        })
    }

    /// Returns when the VM has ended in any way but hibernation, or the keeper is told to stop.
    fn keep(self: Arc<Self>, record: &Record, listener: UnixListener) -> Result<(), Error> {
        let mut worker = self.start_worker(record)?;
        let mut began = self.launch.launched;
        self.forwards.locked().reconcile(&record.forwards, &self.lifecycle);
        let keeper = self.clone();
        thread::spawn(move || keeper.listen(&listener));
        let keeper = self.clone();
        let timeout = record.idle_timeout.filter(|_| !record.ephemeral);
        thread::spawn(move || keeper.watch_for_idleness(timeout));
        if record.ephemeral {
            let keeper = self.clone();
            thread::spawn(move || {
                keeper.launcher.wait_for_hangup();
                keeper.lifecycle.stop(Duration::ZERO);
            });
        }
        loop {
            let (reason, outcome) = self.event_loop(&worker, began, record.ephemeral);
            let outcome = self.note(reason).and(outcome);
            self.lifecycle.change(|state| {
                state.phase = Phase::Asleep(reason);
                state.worker = None;
                state.is_stopping |= !reason.is_hibernation();
            });
            if self.lifecycle.wait_while(|phase| matches!(phase, Phase::Asleep(_))).is_err() {
                return outcome;
            }
            let _turn = self.reloading.locked();
            let record = self.sandbox.record()?;
            record.check_paths()?;
            began = SystemTime::now();
            worker = self.start_worker(&record)?;
        }
    }

    fn start_worker(&self, record: &Record) -> Result<Arc<Worker>, Error> {
        let Self { sandbox, launch, .. } = self;
        let (image, kernel) = sandbox.home().pinned_folders(record);
        let boot = Boot {
            record: record.clone(),
            plan: sandbox.home().plan(record)?,
            inputs: launch.inputs.clone(),
            provider: launch.provider,
            cold: launch.cold,
            name: sandbox.name().clone(),
            cache: launch.cache.clone(),
            image: image.into(),
            kernel: kernel.into(),
            folder: sandbox.folder().into(),
            blocklists: sandbox.home().blocklist_folder()?.into(),
        };
        let shares = launch.inputs.shares.iter().map(|share| &share.host);
        let folders = launch.inputs.recording.folders.iter().chain(shares);
        *self.folders.locked() = folders.filter_map(|path| OpenFolder::at(path)).collect();
        let worker = Arc::new((self.start_process)(&boot, &self.lock)?);
        let is_stopping = self.lifecycle.change(|state| {
            state.worker = Some(worker.clone());
            state.is_paused = false;
            state.is_stopping
        });
        if is_stopping {
            worker.stop(Duration::ZERO);
        }
        *self.idleness.locked() = None;
        self.note(StopReason::Crashed).map(|()| worker)
    }

    /// Takes a worker's events until it has ended, and says why it has.
    fn event_loop(
        &self,
        worker: &Worker,
        began: SystemTime,
        is_ephemeral: bool,
    ) -> (StopReason, Result<(), Error>) {
        let mut reason = StopReason::Crashed;
        let mut outcome = Ok(());
        let mut is_failing = false;
        while let Ok((event, fds)) = worker.next_event() {
            match event {
                WorkerEvent::Booted { times, start, notice } => {
                    self.sandbox.forget_untried_edit();
                    self.credentials.configure_worker(worker);
                    self.watchers.configure_worker(worker);
                    let booted = Booted {
                        began,
                        total: began.elapsed().unwrap_or_default(),
                        times,
                        start,
                        notice,
                    };
                    self.lifecycle.change(|state| state.phase = Phase::Running(booted));
                    let _ = self.launcher.send(&Ok::<_, String>(()));
                    let sandbox = self.sandbox.clone();
                    thread::spawn(move || sandbox.sync_what_a_boot_made());
                }
                WorkerEvent::BootFailed(message) => {
                    reason = StopReason::BootFailed;
                    outcome = Err(Error::new(Code::BootFailed, message));
                }
                WorkerEvent::Ended { end, denials } => {
                    reason = match (end, &self.lifecycle.state().phase) {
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
                event => {
                    let handled = self.handle(event, fds);
                    // A full disk would otherwise be reported once for each connection.
                    if let Err(error) = &handled
                        && !is_failing
                    {
                        tracing::error!("{error}");
                    }
                    is_failing = handled.is_err();
                }
            }
        }
        match worker.wait().context("wait for the worker") {
            Ok(_) if self.lifecycle.state().is_stopping => (StopReason::Down, outcome),
            Ok(status) if status.success() => (reason, outcome),
            Ok(status) => (
                reason,
                Err(Error::new(
                    Code::DaemonFailed,
                    format!("the process that holds the VM died ({status})"),
                )),
            ),
            Err(error) => (reason, Err(error.into())),
        }
    }

    fn note(&self, stop_reason: StopReason) -> Result<(), Error> {
        LastRun { keeper_pid: std::process::id(), provider: self.launch.provider, stop_reason }
            .store(self.sandbox.folder())
    }

    /// Takes what the worker hands over while the guest runs.
    fn handle(&self, event: WorkerEvent, fds: Vec<OwnedFd>) -> io::Result<()> {
        match event {
            WorkerEvent::Network(Event::Held(flow)) => self.watchers.tell(&flow),
            WorkerEvent::Network(event) => self.audit.record_network(event)?,
            WorkerEvent::Lost(count) => self.audit.record_lost(count)?,
            WorkerEvent::Intercepted(host) => self.credentials.broker_connection(&host, fds),
            WorkerEvent::AgentClient => self.credentials.serve_agent_client(fds)?,
            WorkerEvent::Lookup(question) => self.lookups.answer(question, fds)?,
            WorkerEvent::Booted { .. } | WorkerEvent::BootFailed(_) | WorkerEvent::Ended { .. } => {
            }
        }
        Ok(())
    }
}
