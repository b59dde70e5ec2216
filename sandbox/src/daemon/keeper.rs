//! The keeper: one worker's supervisor, and the door to it.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;
use std::{io, thread};

use clawk_vmm::{BootTimes, Provider};
use serde::de::DeserializeOwned;

use super::messages::{Boot, Job, Launch, Order, Report, Request};
use super::{Role, spawn};
use crate::denials::History;
use crate::error::Context;
use crate::sandbox::DISK;
use crate::state::LastRun;
use crate::stored::Stored;
use crate::wire::Connection;
use crate::{Denied, Error, Home, Live, Record, Sandbox, StopReason};

/// How long a worker may outlive the power cut before it is killed.
const WORKER_GRACE: Duration = Duration::from_millis(1500);

struct Keeper {
    sandbox: Sandbox,
    provider: Provider,
    history: History,
    worker: Connection,
    worker_process: Mutex<Child>,
    worker_pid: u32,
    boot: OnceLock<(Duration, BootTimes)>,
    stopping: AtomicBool,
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
    while let Ok(report) = keeper.worker.receive() {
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
        }
    }
    let status = keeper.worker_process().wait().context("wait for the worker")?;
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
        let (process, worker) =
            spawn(Role::Worker, Stdio::inherit()).context("start the worker")?;
        let (image, kernel) = sandbox.home().pinned_folders(record);
        let boot = Boot {
            record: record.clone(),
            provider: launch.provider,
            hostname: sandbox.name().hostname(),
            cache: launch.cache.clone(),
            image: image.into(),
            kernel: kernel.into(),
            disk: (!record.ephemeral).then(|| sandbox.folder().join(DISK).into()),
        };
        worker.send_with(&boot, &[lock.as_fd()]).context("instruct the worker")?;
        Ok(Self {
            sandbox: sandbox.clone(),
            provider: launch.provider,
            history: History::load(sandbox.folder())?.unwrap_or_default(),
            worker,
            worker_pid: process.id(),
            worker_process: Mutex::new(process),
            boot: OnceLock::new(),
            stopping: AtomicBool::new(false),
            reloading: Mutex::default(),
        })
    }

    fn worker_process(&self) -> MutexGuard<'_, Child> {
        self.worker_process.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn note(&self, stop_reason: StopReason) -> Result<(), Error> {
        LastRun { keeper_pid: std::process::id(), provider: self.provider, stop_reason }
            .store(self.sandbox.folder())
    }

    fn listen(self: Arc<Self>, listener: &UnixListener) {
        for client in listener.incoming() {
            let keeper = self.clone();
            // An error from `answer` only means that the client or the worker has gone.
            let served = client.and_then(|client| {
                thread::Builder::new().spawn(move || keeper.answer(&Connection::new(client)))
            });
            if let Err(error) = served {
                tracing::error!("cannot serve a client: {error}");
                thread::sleep(Duration::from_secs(1));
            }
        }
    }

    fn answer(&self, client: &Connection) -> io::Result<()> {
        match client.receive()? {
            Request::Status => client.send(&Live {
                keeper_pid: std::process::id(),
                worker_pid: self.worker_pid,
                provider: self.provider,
                boot: self.boot.get().copied(),
            }),
            Request::WaitUntilReady => {
                self.boot.wait();
                if self.stopping.load(Ordering::SeqCst) { Ok(()) } else { client.send(&()) }
            }
            Request::Denials => {
                let current: Vec<Denied> =
                    if self.boot.get().is_some() { self.call(&Job::Denials)? } else { Vec::new() };
                client.send(&self.history.clone().with(current).denials)
            }
            Request::Reload => {
                let _turn = self.reloading.lock().unwrap_or_else(PoisonError::into_inner);
                match self.sandbox.record() {
                    Ok(record) => self
                        .call(&Job::SetRules(record.network))
                        .and_then(|()| client.send(&Ok::<_, String>(()))),
                    Err(error) => client.send(&Err::<(), _>(error.to_string())),
                }
            }
            Request::Stop { patience } => {
                self.stop(patience);
                Ok(())
            }
            Request::Worker => self.worker.send_with(&Order::Serve, &[client.as_fd()]),
        }
    }

    fn call<T: DeserializeOwned>(&self, job: &Job) -> io::Result<T> {
        let (ours, theirs) = UnixStream::pair()?;
        self.worker.send_with(&Order::Serve, &[theirs.as_fd()])?;
        drop(theirs);
        let connection = Connection::new(ours);
        connection.send(job).and_then(|()| connection.receive())
    }

    /// Normally the keeper exits, once the worker has, before this returns.
    fn stop(&self, patience: Duration) {
        self.stopping.store(true, Ordering::SeqCst);
        // Both fail only if the worker has ended already.
        let _ = self.worker.send(&Order::Stop { patience });
        thread::sleep(patience.saturating_add(WORKER_GRACE));
        let _ = self.worker_process().kill();
    }
}
