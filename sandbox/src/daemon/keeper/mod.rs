//! The keeper: the supervisor of a sandbox's workers, and the door to them.

mod credentials;
mod forwards;
mod idle;
mod judge;
mod lifecycle;
mod link;
mod requests;
mod secret_commands;
mod sessions;
mod standby;
#[cfg(test)]
mod tests;
mod watchers;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};
use std::{io, thread};

use clawk_api::{Call, Caller, Code, Error, SandboxEvent, StopReason};
use clawk_broker::Place;
use clawk_guard::Guard;
use clawk_message::Context;
use clawk_vmm::{Cache, Event};

use self::credentials::CredentialStore;
use self::forwards::Forwards;
use self::idle::Idleness;
use self::judge::Judge;
use self::lifecycle::{Lifecycle, Phase};
use self::link::Worker;
pub(crate) use self::secret_commands::run as run_secret_command;
use self::sessions::Sessions;
pub(super) use self::standby::stand_by;
use self::watchers::Watchers;
use super::lookup::LookupServer;
use super::messages::{Boot, End, FirstCommand, Launch, Launched, Opening, WorkerEvent};
use crate::client::{CommandSpec, Connection, Held, Parked, SpawnError, WorkerRequest};
use crate::lock::Locked;
use crate::store::{Audit, Booted, History, Home, LastRun, OpenFolder, Record, Sandbox, Stored};

const MAX_PARKED: usize = 200;

/// Starts a worker, and hands it its instructions with their descriptors.
type StartWorker = Box<dyn Fn(&Boot, &[BorrowedFd<'_>]) -> Result<Worker, Error> + Send + Sync>;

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
    watchers: Arc<Watchers>,
    judge: Judge,
    guard: Arc<Guard>,
    lookups: LookupServer,
    forwards: Mutex<Forwards>,
    sessions: Mutex<Sessions>,
    idle_timeout: Mutex<Option<Duration>>,
    /// The commands that wait for the next worker.
    parked: Mutex<Vec<(Parked, Vec<OwnedFd>)>>,
    /// Held from reading the record until the worker has its rules, so the newest always win.
    reloading: Mutex<()>,
}

/// A first command that has its placeholders, with its descriptors.
type First = Option<(CommandSpec, Vec<OwnedFd>)>;

pub(super) fn run(launcher: Connection) -> Result<(), Error> {
    // It starts up while the launch is on its way, and exits with us if none comes.
    let early = Mutex::new(Worker::spawn().ok());
    let Some((launch, fds)) = receive_launch(&launcher) else { return Ok(()) };
    serve(
        launcher,
        launch,
        fds,
        Box::new(move |boot, fds| match early.locked().take() {
            Some(worker) => worker.instruct(boot, fds),
            None => start_another(boot, fds),
        }),
    )
}

/// `None` if the client has thought better of it.
fn receive_launch(launcher: &Connection) -> Option<(Launch, Vec<OwnedFd>)> {
    launcher.receive_with().ok()
}

fn start_another(boot: &Boot, fds: &[BorrowedFd<'_>]) -> Result<Worker, Error> {
    Worker::spawn()?.instruct(boot, fds)
}

fn serve(
    launcher: Connection,
    mut launch: Launch,
    mut fds: Vec<OwnedFd>,
    start_process: StartWorker,
) -> Result<(), Error> {
    let first = launch.first.take().zip(Some(fds.split_off(fds.len().min(2))));
    let [listener, lock] = <[OwnedFd; 2]>::try_from(fds)
        .map_err(|_| Error::new(Code::DaemonFailed, "the launch is incomplete"))?;
    let launcher = Arc::new(launcher);
    let call = Call::new(Caller::of_this_process(), |_| None);
    let home = Home::new(launch.home.clone().into(), Cache::new(&launch.cache), call);
    let sandbox = home.handle(launch.name.clone());

    let outcome = sandbox.record().and_then(|record| {
        let lock = lock.try_clone().context("keep the lock")?;
        let keeper = Keeper::new(&sandbox, &record, launch, launcher.clone(), lock, start_process);
        let outcome = keeper.and_then(|keeper| {
            let first = first.and_then(|(command, fds)| keeper.admit(command, fds));
            Arc::new(keeper).keep(&record, listener.into(), first)
        });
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
        let watchers = Arc::new(Watchers::default());
        let lasting_name = (!record.ephemeral).then(|| sandbox.name().clone());
        let judge = Judge::new(lasting_name, audit.clone(), watchers.clone());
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
            credentials: CredentialStore::new(sandbox, record, audit.clone()),
            audit,
            watchers,
            guard: Guard::new(judge.clone()).into(),
            judge,
            lookups: LookupServer::default(),
            forwards: Mutex::default(),
            sessions: Mutex::default(),
            idle_timeout: record.idle_timeout.filter(|_| !record.ephemeral).into(),
            parked: Mutex::default(),
            reloading: Mutex::default(),
        })
    }

    /// Takes the credentials of the first command. If they are no good, its client is told.
    fn admit(&self, command: FirstCommand, fds: Vec<OwnedFd>) -> First {
        let FirstCommand { credentials, mut spec } = command;
        match self.credentials.accept(credentials, |_| Ok(())) {
            Ok(placeholders) => {
                // In front, so that the command's own variables win.
                let variables = placeholders.into_iter().map(|(name, it)| (name.into(), it.into()));
                spec.env.splice(..0, variables);
                Some((spec, fds))
            }
            Err(error) => {
                let client = Connection::new(fds.into_iter().next()?);
                let _ = client.send(&Err::<(), _>(SpawnError::Other(error.to_string())));
                None
            }
        }
    }

    /// Returns when the VM has ended in any way but hibernation, or the keeper is told to stop.
    fn keep(
        self: Arc<Self>,
        record: &Record,
        listener: UnixListener,
        first: First,
    ) -> Result<(), Error> {
        let mut worker = self.start_worker(record, first)?;
        let mut began = self.launch.launched;
        self.set_forwards(record);
        let keeper = self.clone();
        thread::spawn(move || keeper.listen(&listener));
        let keeper = self.clone();
        thread::spawn(move || keeper.watch_for_idleness());
        let keeper = self.clone();
        thread::spawn(move || keeper.watch_sessions());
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
            self.audit.note(SandboxEvent::Stopped { reason });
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
            worker = self.start_worker(&record, None)?;
        }
    }

    fn start_worker(&self, record: &Record, first: First) -> Result<Arc<Worker>, Error> {
        let (command, ends) = first.unzip();
        let mut boot = Boot::new(&self.sandbox, record, &self.launch)?;
        self.judge.set_plan(boot.plan.clone());
        self.credentials.set_inspected(boot.plan.inspected_names(), |_| Ok(()))?;
        boot.opening = Opening { broker: self.credentials.config(), command, prefetch: None };
        boot.handovers = self.parked.locked().iter().map(|(it, _)| it.handover.clone()).collect();
        let mut fds = vec![self.lock.as_fd()];
        fds.extend(ends.iter().flatten().map(AsFd::as_fd));
        *self.folders.locked() = boot.inputs.open_folders(record);
        let worker = Arc::new((self.start_process)(&boot, &fds)?);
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
                WorkerEvent::Booted { times, start, notice, from_standby, missed_a_template } => {
                    self.sandbox.forget_untried_edit();
                    if !is_ephemeral {
                        let start = format!("{start:?}").to_lowercase();
                        self.audit.note(SandboxEvent::Started { start });
                    }
                    self.watchers.configure_worker(worker);
                    // If that fails, its client hears that the sandbox has stopped.
                    for (parked, fds) in self.parked.locked().drain(..) {
                        let fds: Vec<_> = fds.iter().map(AsFd::as_fd).collect();
                        let _ = worker.begin(&WorkerRequest::TakeOver(parked), &fds);
                    }
                    let boot = Booted {
                        began,
                        total: began.elapsed().unwrap_or_default(),
                        times,
                        start,
                        notice,
                        from_standby,
                        missed_a_template,
                    };
                    self.lifecycle.change(|state| state.phase = Phase::Running(boot.clone()));
                    if began == self.launch.launched {
                        let closed_ports =
                            self.forwards.locked().closed.values().cloned().collect();
                        let _ =
                            self.launcher.send(&Ok::<_, String>(Launched { boot, closed_ports }));
                    }
                    let sandbox = self.sandbox.clone();
                    thread::spawn(move || sandbox.sync_what_a_boot_made());
                }
                WorkerEvent::BootFailed(message) => {
                    reason = StopReason::BootFailed;
                    outcome = Err(Error::new(Code::BootFailed, message));
                }
                WorkerEvent::Ended { end, mut denials } => {
                    denials.extend(self.judge.take_denials());
                    reason = match (end, &self.lifecycle.state().phase) {
                        _ if reason == StopReason::BootFailed => reason,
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

    /// A worker is not trusted to use up the keeper's descriptors.
    fn park(&self, parked: Parked, fds: Vec<OwnedFd>) {
        let mut all = self.parked.locked();
        if all.len() < MAX_PARKED {
            all.push((parked, fds));
        }
    }

    fn note(&self, stop_reason: StopReason) -> Result<(), Error> {
        LastRun { keeper_pid: std::process::id(), provider: self.launch.provider, stop_reason }
            .store(self.sandbox.folder())
    }

    /// Takes what the worker hands over while the guest runs.
    fn handle(&self, event: WorkerEvent, fds: Vec<OwnedFd>) -> io::Result<()> {
        match event {
            WorkerEvent::Network(Event::Held(flow)) => self.watchers.tell(&Held::Connection(flow)),
            WorkerEvent::Network(event) => self.audit.record_network(event)?,
            WorkerEvent::Lost(count) => self.audit.record_lost(count)?,
            WorkerEvent::Intercepted(host) => self.credentials.broker_connection(&host, fds),
            WorkerEvent::Inspected { host, port } => {
                let place = Place { host, port };
                let ends = fds.try_into().map_err(|_| io::ErrorKind::InvalidInput)?;
                match self.judge.is_ssh(&place) {
                    true => self.credentials.inspect_ssh(place, self.guard.clone(), ends)?,
                    false => self.credentials.inspect(place, self.guard.clone(), ends),
                }
            }
            WorkerEvent::Parked(parked) => self.park(parked, fds),
            WorkerEvent::AgentClient => self.credentials.serve_agent_client(fds)?,
            WorkerEvent::Lookup(question) => self.lookups.answer(question, fds)?,
            WorkerEvent::Booted { .. } | WorkerEvent::BootFailed(_) | WorkerEvent::Ended { .. } => {
            }
        }
        Ok(())
    }
}
