//! The keeper: one worker's supervisor, and the door to it.

mod answers;
mod forwards;
mod link;
mod vault;
mod watchers;

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, SystemTime};
use std::{io, thread};

use clawk_vmm::{BootTimes, Event, Provider};

use self::forwards::Forwards;
use self::link::Worker;
use self::vault::Vault;
use self::watchers::Watchers;
use super::messages::{Boot, Launch, Report};
use crate::audit::Audit;
use crate::denials::History;
use crate::error::Context;
use crate::sandbox::DISK;
use crate::state::LastRun;
use crate::stored::Stored;
use crate::wire::Connection;
use crate::{Deed, Error, Home, Record, Sandbox, StopReason};

struct Keeper {
    sandbox: Sandbox,
    provider: Provider,
    started: SystemTime,
    history: History,
    worker: Arc<Worker>,
    boot: OnceLock<(Duration, BootTimes)>,
    stopping: AtomicBool,
    audit: Arc<Audit>,
    vault: Vault,
    watchers: Watchers,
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
        let outcome = supervise(&sandbox, &record, &launch, listener.into(), &lock, &launcher);
        if record.ephemeral { sandbox.erase().and(outcome) } else { outcome }
    });
    // A launcher that has heard of the boot, or has died, does not read this.
    let message = outcome
        .as_ref()
        .map_or_else(Error::to_string, |()| "the sandbox was stopped while it booted".into());
    let _ = launcher.send(&Err::<(), _>(message));
    outcome
}

/// Returns when the worker has ended.
fn supervise(
    sandbox: &Sandbox,
    record: &Record,
    launch: &Launch,
    listener: UnixListener,
    lock: &OwnedFd,
    launcher: &Arc<Connection>,
) -> Result<(), Error> {
    let keeper = Arc::new(Keeper::start(sandbox, record, launch, lock)?);
    keeper.note(StopReason::Crashed)?;
    thread::spawn({
        let keeper = keeper.clone();
        move || keeper.listen(&listener)
    });
    if record.ephemeral {
        let (keeper, lease) = (keeper.clone(), launcher.clone());
        thread::spawn(move || {
            lease.wait_for_hangup();
            keeper.stop(Duration::ZERO);
        });
    }

    let (mut reason, mut outcome) = (StopReason::Crashed, Ok(()));
    let mut is_failing = false;
    while let Ok((report, fds)) = keeper.worker.next_report() {
        match report {
            Report::Booted(times) => {
                keeper.boot.get_or_init(|| (launch.launched.elapsed().unwrap_or_default(), times));
                let _ = launcher.send(&Ok::<_, String>(()));
            }
            Report::BootFailed(message) => {
                (reason, outcome) = (StopReason::BootFailed, Err(Error::Boot(message)))
            }
            Report::Ended { failed, denials } => {
                reason = if failed { StopReason::Crashed } else { StopReason::GuestExit };
                if !denials.is_empty() && !record.ephemeral {
                    outcome = keeper.history.clone().with(denials).store(sandbox.folder());
                }
            }
            report => {
                let error = keeper.take(report, fds).err();
                // A full disk would otherwise be reported once for each connection.
                error.iter().filter(|_| !is_failing).for_each(|error| tracing::error!("{error}"));
                is_failing = error.is_some();
            }
        }
    }
    let status = keeper.worker.wait().context("wait for the worker")?;
    if keeper.stopping.load(Ordering::SeqCst) {
        reason = StopReason::Down;
    } else if !status.success() {
        outcome = Err(Error::Daemon(format!("the process that holds the VM died ({status})")));
    }
    keeper.note(reason).and(outcome)
}

impl Keeper {
    fn start(
        sandbox: &Sandbox,
        record: &Record,
        launch: &Launch,
        lock: &OwnedFd,
    ) -> Result<Self, Error> {
        let (image, kernel) = sandbox.home().pinned_folders(record);
        let boot = Boot {
            record: record.clone(),
            plan: sandbox.home().plan(record)?,
            outfit: launch.outfit.clone(),
            provider: launch.provider,
            hostname: sandbox.name().hostname(),
            cache: launch.cache.clone(),
            image: image.into(),
            kernel: kernel.into(),
            disk: (!record.ephemeral).then(|| sandbox.folder().join(DISK).into()),
        };
        let worker = Arc::new(Worker::start(&boot, lock)?);
        let (audit, mut forwards) = (Arc::new(Audit::new(sandbox.folder())), Forwards::default());
        forwards.reconcile(&record.forwards, &worker);
        Ok(Self {
            sandbox: sandbox.clone(),
            provider: launch.provider,
            started: launch.launched,
            history: History::load(sandbox.folder())?.unwrap_or_default(),
            worker,
            boot: OnceLock::new(),
            stopping: AtomicBool::new(false),
            vault: Vault::new(sandbox.folder(), record.ssh_keys.clone(), audit.clone()),
            audit,
            watchers: Watchers::default(),
            forwards: forwards.into(),
            reloading: Mutex::default(),
        })
    }

    fn note(&self, stop_reason: StopReason) -> Result<(), Error> {
        LastRun { keeper_pid: std::process::id(), provider: self.provider, stop_reason }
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
            Report::Booted(_) | Report::BootFailed(_) | Report::Ended { .. } => {}
        }
        Ok(())
    }

    /// Normally the keeper exits, once the worker has, before this returns.
    fn stop(&self, patience: Duration) {
        self.stopping.store(true, Ordering::SeqCst);
        self.worker.stop(patience);
    }
}
