//! The worker: the process that holds the VM.

mod boot;
mod outbox;
mod requests;
mod session;

use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Barrier};
use std::time::Duration;
use std::{io, thread};

use clawk_api::Error;
use clawk_jail::Need;
use clawk_message::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::outbox::Outbox;
use self::requests::Machine;
use super::messages::{Boot, End, WorkerControl, WorkerEvent};
use crate::client::Connection;
use crate::store::Denied;
use crate::sys;

/// How long the guest gets to shut down after its keeper has died.
const ORPHAN_TIMEOUT: Duration = Duration::from_secs(3);

/// The main thread only passes the keeper's messages to the one that holds the VM, so that it can
/// stop while that is busy with the boot.
struct Worker {
    keeper: Arc<Connection>,
    is_booting: AtomicBool,
    /// Passed once the main thread is confined.
    may_boot: Barrier,
}

pub(super) fn run(keeper: Connection) -> Result<(), Error> {
    // The lock is held until this process is gone, and the disk with it.
    let (boot, lock) = keeper.receive_with::<Boot>().context("read the keeper's instructions")?;
    std::mem::forget(lock);
    // Each of the guest's connections takes a descriptor. With fewer, fewer are accepted.
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit { current: sys::max_descriptors(limit.maximum), ..limit },
    );

    let worker = Arc::new(Worker {
        keeper: keeper.into(),
        is_booting: true.into(),
        may_boot: Barrier::new(2),
    });
    let (controls, inbox) = mpsc::channel();
    let shared = worker.clone();
    let holder = thread::spawn(move || {
        let outcome = catch_unwind(AssertUnwindSafe(|| shared.hold(boot, &inbox)));
        shared.is_booting.store(false, Ordering::SeqCst);
        shared.keeper.finish_receiving();
        outcome
    });
    if sys::CONFINES
        && let Err(error) =
            clawk_jail::confine_thread(&[], &[Need::Descriptors]).context("confine a thread")
    {
        return report_failure(&worker.keeper, &error.into());
    }
    worker.may_boot.wait();
    while let Ok((control, fds)) = worker.keeper.receive_with() {
        let is_last = matches!(control, WorkerControl::Stop { .. });
        if controls.send((control, fds)).is_err() || is_last {
            break;
        }
    }
    // A guest that is still booting has done nothing worth waiting for.
    if worker.is_booting.load(Ordering::SeqCst) {
        return Ok(());
    }
    drop(controls);
    holder.join().flatten().unwrap_or_else(|panic| resume_unwind(panic))
}

impl Worker {
    /// Boots the VM, which confines this thread, and serves the keeper until the VM has stopped.
    fn hold(
        &self,
        boot: Boot,
        inbox: &Receiver<(WorkerControl, Vec<OwnedFd>)>,
    ) -> Result<(), Error> {
        self.may_boot.wait();
        let machine = match boot::boot(boot, Outbox::new(self.keeper.clone())) {
            Ok(machine) => Arc::new(machine),
            Err(error) => return report_failure(&self.keeper, &error),
        };
        self.is_booting.store(false, Ordering::SeqCst);
        let lifecycle = thread::spawn({
            let keeper = self.keeper.clone();
            let machine = machine.clone();
            move || {
                // An error means that the keeper has died, which the main thread notices too.
                let _ = report_until_stopped(&machine, &keeper);
                keeper.finish_receiving();
            }
        });

        let serve = |client: OwnedFd| {
            let machine = machine.clone();
            let client = Connection::new(client);
            if let Err(error) = thread::Builder::new().spawn(move || machine.serve(&client)) {
                tracing::error!("cannot serve a client: {error}");
            }
        };
        let timeout = loop {
            match inbox.recv() {
                Ok((WorkerControl::Serve, fds)) => fds.into_iter().for_each(serve),
                Ok((WorkerControl::Stop { timeout }, _)) => break timeout,
                Err(_) => break ORPHAN_TIMEOUT,
            }
        };
        let deadline = machine.clone();
        thread::spawn(move || {
            thread::sleep(timeout);
            deadline.vm.kill();
        });
        machine.vm.shutdown();
        let _ = lifecycle.join();
        Ok(())
    }
}

fn report_failure(keeper: &Connection, error: &Error) -> Result<(), Error> {
    Ok(keeper.send(&WorkerEvent::BootFailed(error.to_string())).context("reach the keeper")?)
}

/// Keeps the keeper informed until the VM has stopped.
fn report_until_stopped(machine: &Machine, keeper: &Connection) -> io::Result<()> {
    let vm = &machine.vm;
    let notice = vm.boot_notice().map(String::from);
    notice.iter().for_each(|notice| tracing::warn!("{notice}"));
    tracing::info!("running on {} ({:?})", vm.provider(), vm.start());
    keeper.send(&WorkerEvent::Booted { times: vm.boot_times(), start: vm.start(), notice })?;
    let end = match vm.wait() {
        _ if machine.finish_hibernating() => End::Hibernated,
        Ok(()) => End::Halted,
        Err(error) => {
            tracing::error!("{error}");
            End::Failed
        }
    };
    tracing::info!("stopped");
    machine.outbox.flush();
    keeper.send(&WorkerEvent::Ended {
        end,
        denials: vm.denials().into_iter().map(Denied::from).collect(),
    })
}
