//! The worker: the process that holds the VM.

mod boot;
mod clients;
mod input;
mod opening;
mod outbox;
mod requests;
mod session;

use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Barrier};
use std::time::Duration;
use std::{io, thread};

use clawk_api::Error;
use clawk_jail::needs;
use clawk_message::Context;
use clawk_vmm::Vm;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::outbox::Outbox;
use self::requests::Machine;
use super::messages::{Boot, End, WorkerControl, WorkerEvent};
use crate::client::Connection;
use crate::error::vm_error;
use crate::store::{Denied, VM};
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

/// # Safety
///
/// The process must have no other thread.
pub(super) unsafe fn run(keeper: Connection) -> Result<(), Error> {
    let (boot, fds) = match keeper.receive_with::<Boot>() {
        // The keeper has had no launch.
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
        outcome => outcome.context("read the keeper's instructions")?,
    };
    let fds = keep_lock(fds);
    // SAFETY: no other thread can be reading a variable.
    unsafe { std::env::set_var("TMPDIR", Path::new(&boot.folder).join(VM)) };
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
        let outcome = catch_unwind(AssertUnwindSafe(|| shared.hold(boot, fds, &inbox)));
        shared.is_booting.store(false, Ordering::SeqCst);
        shared.keeper.finish_receiving();
        outcome
    });
    if sys::CONFINES
        && let Err(error) =
            clawk_jail::confine_thread(&[], needs!(Descriptors)).context("confine a thread")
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
        fds: Vec<OwnedFd>,
        inbox: &Receiver<(WorkerControl, Vec<OwnedFd>)>,
    ) -> Result<(), Error> {
        self.may_boot.wait();
        let machine = match boot::boot(boot, fds, Outbox::new(self.keeper.clone())) {
            Ok(machine) => Arc::new(machine),
            Err(error) => return report_failure(&self.keeper, &error),
        };
        self.is_booting.store(false, Ordering::SeqCst);
        // An error means that the keeper has died, which the main thread notices too.
        let _ = report_boot(&machine.vm, &self.keeper);
        let lifecycle = thread::spawn({
            let keeper = self.keeper.clone();
            let machine = machine.clone();
            move || {
                let _ = report_end(&machine, &keeper);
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
                Ok((WorkerControl::Claim { name, files, opening }, fds)) => {
                    let Machine { vm, outbox, clients, .. } = &*machine;
                    let fds = keep_lock(fds);
                    let outcome = (vm.personalise(&name.hostname(), files))
                        .and_then(|()| opening::open(vm, *opening, fds, outbox, clients));
                    match outcome {
                        Ok(()) => _ = self.keeper.send(&claimed(vm)),
                        Err(error) => {
                            report_failure(&self.keeper, &vm_error(error))?;
                            break Duration::ZERO;
                        }
                    }
                }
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

/// The first of `fds` is a lock, which is held until this process is gone, and the disk with it.
fn keep_lock(mut fds: Vec<OwnedFd>) -> Vec<OwnedFd> {
    let rest = fds.split_off(fds.len().min(1));
    std::mem::forget(fds);
    rest
}

fn report_boot(vm: &Vm, keeper: &Connection) -> io::Result<()> {
    let notice = vm.boot_notice().map(String::from);
    notice.iter().for_each(|notice| tracing::warn!("{notice}"));
    tracing::info!("running on {} ({:?})", vm.provider(), vm.start());
    keeper.send(&WorkerEvent::Booted {
        times: vm.boot_times(),
        start: vm.start(),
        notice,
        from_standby: false,
        missed_a_template: vm.missed_a_template(),
    })
}

/// Nobody has waited for that boot, so it took no time.
fn claimed(vm: &Vm) -> WorkerEvent {
    let mut times = vm.boot_times();
    times.machine = Duration::ZERO;
    times.kernel = Duration::ZERO;
    times.setup = Duration::ZERO;
    let notice = vm.boot_notice().map(String::from);
    WorkerEvent::Booted {
        times,
        start: vm.start(),
        notice,
        from_standby: true,
        missed_a_template: false,
    }
}

/// Returns once the VM has stopped.
fn report_end(machine: &Machine, keeper: &Connection) -> io::Result<()> {
    let vm = &machine.vm;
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
