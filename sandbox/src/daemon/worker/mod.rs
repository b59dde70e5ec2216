//! The worker: the process that holds the VM.

mod console_log;
mod jobs;
mod outbox;
mod session;

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{env, io, thread};

use clawk_vmm::{Builder, Cache, Image, Kernel, Share, Vm};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::console_log::ConsoleLog;
use self::jobs::Machine;
use self::outbox::Outbox;
use super::messages::{Boot, End, Order, Report};
use crate::error::Context;
use crate::policy::Compiler;
use crate::wire::Connection;
use crate::{Denied, Error, sys};

/// How long the guest gets to shut down after its keeper has died.
const ORPHAN_PATIENCE: Duration = Duration::from_secs(3);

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

    let (keeper, vm) = (Arc::new(keeper), Arc::new(OnceLock::new()));
    let life = thread::spawn({
        let (keeper, vm) = (keeper.clone(), vm.clone());
        move || {
            // An error means that the keeper has died, which the main thread notices too.
            let _ = live(boot, &vm, &keeper);
            keeper.finish_receiving();
        }
    });

    let mut orders = std::iter::from_fn(|| keeper.receive_with().ok());
    let patience = orders.find_map(|(order, mut fds)| match order {
        Order::Stop { patience } => Some(patience),
        Order::Serve => {
            let (vm, client) = (vm.clone(), Connection::new(fds.pop()?));
            if let Err(error) = thread::Builder::new().spawn(move || vm.wait().serve(&client)) {
                tracing::error!("cannot serve a client: {error}");
            }
            None
        }
    });
    // A guest that is still booting has done nothing worth waiting for.
    if vm.get().is_some() {
        stop(&vm, patience.unwrap_or(ORPHAN_PATIENCE));
        let _ = life.join();
    }
    Ok(())
}

fn stop(vm: &Arc<OnceLock<Machine>>, patience: Duration) {
    let deadline = vm.clone();
    thread::spawn(move || {
        thread::sleep(patience);
        deadline.wait().vm.kill();
    });
    vm.wait().vm.shutdown();
}

/// Boots the VM into `slot`, and keeps the keeper informed until it has stopped.
fn live(boot: Boot, slot: &OnceLock<Machine>, keeper: &Arc<Connection>) -> io::Result<()> {
    let mut compiler = Compiler::default();
    let snapshot = boot.disk_and_snapshot.clone().map(|(_, snapshot)| snapshot.into());
    let machine = match start(boot, &mut compiler) {
        Ok(vm) => {
            slot.get_or_init(|| Machine::new(vm, snapshot, compiler, Outbox::new(keeper.clone())))
        }
        Err(error) => return keeper.send(&Report::BootFailed(error.to_string())),
    };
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

fn start(boot: Boot, compiler: &mut Compiler) -> Result<Vm, Error> {
    let record = boot.record;
    let mut builder = Vm::builder()
        .cache(Cache::new(boot.cache))
        .provider(boot.provider)
        .prepared_image(Image::open(Path::new(&boot.image))?)
        .prepared_kernel(Kernel::open(Path::new(&boot.kernel))?)
        .cpus(record.cpus)
        .memory(record.memory)
        .hostname(boot.hostname)
        .nested(record.nested)
        .workspace(&record.workspace)
        .policy(compiler.compile(&boot.plan)?)
        .journal(boot.outfit.recording.journal())
        .cold(boot.cold)
        .host_locale(true)
        .console(ConsoleLog::new(io::stderr()));
    for (tree, host) in record.trees.iter().zip(&boot.outfit.recording.folders) {
        builder = builder.mount(tree.share(host));
    }
    builder = boot.outfit.files.into_iter().fold(builder, Builder::file);
    for folder in &boot.outfit.shares {
        builder = builder.mount(
            Share::new(&folder.host, &folder.guest).read_only(folder.read_only).recorded(false),
        );
    }
    if let Some((disk, snapshot)) = boot.disk_and_snapshot {
        builder = builder.disk(disk).resume_from(snapshot);
    }
    if let Ok(seconds) = env::var("CLAWK_BOOT_TIMEOUT") {
        let invalid = |_| {
            Error::Invalid(format!(
                "CLAWK_BOOT_TIMEOUT is {seconds:?}; set it to a number of seconds"
            ))
        };
        builder = builder.boot_timeout(Duration::from_secs(seconds.parse().map_err(invalid)?));
    }
    Ok(builder.boot()?)
}
