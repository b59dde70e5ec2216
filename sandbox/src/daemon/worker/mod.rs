//! The worker: the process that holds the VM.

mod assembly;
mod jobs;
mod outbox;
mod session;

use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Barrier};
use std::time::Duration;
use std::{io, thread};

use clawk_vmm::internal;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::jobs::Machine;
use self::outbox::Outbox;
use super::messages::{Boot, End, Order, Report};
use crate::error::Context;
use crate::wire::Connection;
use crate::{Denied, Error, sys};

/// How long the guest gets to shut down after its keeper has died.
const ORPHAN_PATIENCE: Duration = Duration::from_secs(3);

/// The main thread only passes the keeper's orders to the one that holds the VM, so that it can
/// obey an order to stop while that is busy with the boot.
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
    let ((orders, inbox), shared) = (mpsc::channel(), worker.clone());
    let holder = thread::spawn(move || {
        let outcome = catch_unwind(AssertUnwindSafe(|| shared.hold(boot, &inbox)));
        shared.is_booting.store(false, Ordering::SeqCst);
        shared.keeper.finish_receiving();
        outcome
    });
    if sys::CONFINES
        && let Err(error) = internal::confine_to_messages()
    {
        return report_failure(&worker.keeper, &error.into());
    }
    worker.may_boot.wait();
    while let Ok((order, fds)) = worker.keeper.receive_with() {
        let is_last = matches!(order, Order::Stop { .. });
        if orders.send((order, fds)).is_err() || is_last {
            break;
        }
    }
    // A guest that is still booting has done nothing worth waiting for.
    if worker.is_booting.load(Ordering::SeqCst) {
        return Ok(());
    }
    drop(orders);
    holder.join().flatten().unwrap_or_else(|panic| resume_unwind(panic))
}

impl Worker {
    /// Boots the VM, which confines this thread, and obeys the keeper until the VM has stopped.
    fn hold(&self, boot: Boot, inbox: &Receiver<(Order, Vec<OwnedFd>)>) -> Result<(), Error> {
        self.may_boot.wait();
        let machine = match assembly::boot(boot, Outbox::new(self.keeper.clone())) {
            Ok(machine) => Arc::new(machine),
            Err(error) => return report_failure(&self.keeper, &error),
        };
        self.is_booting.store(false, Ordering::SeqCst);
        let life = thread::spawn({
            let (keeper, machine) = (self.keeper.clone(), machine.clone());
            move || {
                // An error means that the keeper has died, which the main thread notices too.
                let _ = live(&machine, &keeper);
                keeper.finish_receiving();
            }
        });

        let serve = |client: OwnedFd| {
            let (machine, client) = (machine.clone(), Connection::new(client));
            if let Err(error) = thread::Builder::new().spawn(move || machine.serve(&client)) {
                tracing::error!("cannot serve a client: {error}");
            }
        };
        let patience = loop {
            match inbox.recv() {
                Ok((Order::Serve, fds)) => fds.into_iter().for_each(serve),
                Ok((Order::Stop { patience }, _)) => break patience,
                Err(_) => break ORPHAN_PATIENCE,
            }
        };
        let deadline = machine.clone();
        thread::spawn(move || {
            thread::sleep(patience);
            deadline.vm.kill();
        });
        machine.vm.shutdown();
        let _ = life.join();
        Ok(())
    }
}

fn report_failure(keeper: &Connection, error: &Error) -> Result<(), Error> {
    keeper.send(&Report::BootFailed(error.to_string())).context("reach the keeper")
}

/// Keeps the keeper informed until the VM has stopped.
fn live(machine: &Machine, keeper: &Connection) -> io::Result<()> {
    let (vm, notice) = (&machine.vm, machine.vm.boot_notice().map(String::from));
    notice.iter().for_each(|notice| tracing::warn!("{notice}"));
    tracing::info!("running on {} ({:?})", vm.provider(), vm.start());
    keeper.send(&Report::Booted { times: vm.boot_times(), start: vm.start(), notice })?;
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
    keeper
        .send(&Report::Ended { end, denials: vm.denials().into_iter().map(Denied::from).collect() })
}
