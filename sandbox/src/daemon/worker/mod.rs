//! The worker: the process that holds the VM.

mod jobs;
mod outbox;
mod session;

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, io, thread};

use clawk_vmm::{Builder, Cache, Image, Kernel, Share, Vm, internal};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::jobs::Machine;
use self::outbox::Outbox;
use super::BoundedLog;
use super::lookup;
use super::messages::{Boot, End, Order, Report};
use crate::error::Context;
use crate::policy::Compiler;
use crate::sandbox::{DISK, SNAPSHOT, VM};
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

    let (keeper, blocklists) = (Arc::new(keeper), PathBuf::from(&boot.blocklists));
    let own = Path::new(&boot.folder).join(VM);
    let Some((machine, early_clients)) = boot_unless_stopped(boot, &keeper)? else { return Ok(()) };
    // The thread that booted has ended, so from here on every thread is confined.
    if sys::CONFINES
        && let Err(error) = internal::confine_thread(&machine.vm, &[&blocklists], &[&own])
    {
        return report_failure(&keeper, &error.into());
    }
    let machine = Arc::new(machine);
    let life = thread::spawn({
        let (keeper, machine) = (keeper.clone(), machine.clone());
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
    early_clients.into_iter().for_each(serve);
    let patience = loop {
        match keeper.receive_with() {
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

/// Also returns the clients that have come meanwhile, as when rules change during a boot. A guest
/// that is still booting has done nothing worth waiting for, so an order to stop is obeyed at once.
fn boot_unless_stopped(
    boot: Boot,
    keeper: &Arc<Connection>,
) -> Result<Option<(Machine, Vec<OwnedFd>)>, Error> {
    let ((done, busy), mut clients) = (UnixStream::pair().context("create a socket")?, Vec::new());
    let outbox = Outbox::new(keeper.clone());
    let booting = thread::spawn(move || {
        let _busy = busy;
        start(boot, outbox)
    });
    loop {
        let mut sources =
            [keeper.as_fd(), done.as_fd()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        retry_on_intr(|| poll(&mut sources, None)).map_err(io::Error::from).context("wait")?;
        if sources[0].revents().is_empty() {
            break;
        }
        let Ok((Order::Serve, fds)) = keeper.receive_with() else { return Ok(None) };
        clients.extend(fds);
    }
    match booting.join().unwrap_or_else(|panic| resume_unwind(panic)) {
        Ok(machine) => Ok(Some((machine, clients))),
        Err(error) => report_failure(keeper, &error).map(|()| None),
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

fn start(boot: Boot, outbox: Outbox) -> Result<Machine, Error> {
    let (record, mut compiler, lookups) = (boot.record, Compiler::default(), outbox.clone());
    let resolver =
        lookup::asker(move |question, socket| lookups.post(Report::Lookup(question), vec![socket]));
    let mut builder = internal::with_resolver(Vm::builder(), resolver)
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
        .confine(sys::CONFINES)
        .host_locale(true)
        .console(BoundedLog::new(io::stderr()));
    for (tree, host) in record.trees.iter().zip(&boot.outfit.recording.folders) {
        builder = builder.mount(tree.share(host));
    }
    builder = boot.outfit.files.into_iter().fold(builder, Builder::file);
    for folder in &boot.outfit.shares {
        builder = builder.mount(
            Share::new(&folder.host, &folder.guest).read_only(folder.read_only).recorded(false),
        );
    }
    let folder = (!record.ephemeral).then(|| PathBuf::from(boot.folder));
    if let Some(folder) = &folder {
        builder = builder.disk(folder.join(DISK)).resume_from(folder.join(SNAPSHOT));
    }
    if let Ok(seconds) = env::var("CLAWK_BOOT_TIMEOUT") {
        let invalid = |_| {
            Error::Invalid(format!(
                "CLAWK_BOOT_TIMEOUT is {seconds:?}; set it to a number of seconds"
            ))
        };
        builder = builder.boot_timeout(Duration::from_secs(seconds.parse().map_err(invalid)?));
    }
    Ok(Machine::new(builder.boot()?, folder, compiler, outbox))
}
