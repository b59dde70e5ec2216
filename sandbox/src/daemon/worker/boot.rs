//! From the keeper's instructions to a running VM.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use clawk_api::{Code, Error};
use clawk_vmm::{Builder, Cache, Image, Kernel, Share, Vm};

use super::clients::Clients;
use super::opening;
use super::outbox::Outbox;
use super::requests::Machine;
use crate::daemon::log::BoundedLog;
use crate::daemon::lookup;
use crate::daemon::messages::{Boot, WorkerEvent};
use crate::error::vm_error;
use crate::policy::Compiler;
use crate::store::{DISK, GIT_COPIES, SNAPSHOT, VM};
use crate::sys;

/// This confines the calling thread. `fds` are the first command's.
pub(super) fn boot(boot: Boot, fds: Vec<OwnedFd>, outbox: Outbox) -> Result<Machine, Error> {
    let record = boot.record;
    let mut compiler = Compiler::default();
    let lookups = outbox.clone();
    let resolver = lookup::resolver(move |question, socket| {
        lookups.post(WorkerEvent::Lookup(question), vec![socket]);
    });
    let own = Path::new(&boot.folder);
    let mut builder = Vm::builder()
        .confine_caller(&[Path::new(&boot.blocklists)], &[&own.join(VM)])
        .git_copies(own.join(GIT_COPIES))
        .resolver(resolver)
        .cache(Cache::new(boot.cache))
        .provider(boot.provider)
        .prepared_image(Image::open(Path::new(&boot.image)).map_err(vm_error)?)
        .prepared_kernel(Kernel::open(Path::new(&boot.kernel)).map_err(vm_error)?)
        .cpus(record.cpus)
        .memory(record.memory)
        .hostname(boot.name.hostname())
        .nested(record.nested)
        .uid(record.location.uid)
        .policy(compiler.compile(&boot.plan)?)
        .journal(boot.inputs.recording.journal())
        .cold(boot.cold)
        .leave_templates(false)
        .confine(sys::CONFINES)
        .host_locale(true)
        .console(BoundedLog::new(io::stderr()));
    if !record.trees.is_empty() {
        builder = builder.workspace(&record.workspace);
    }
    let shares: Vec<_> = boot.inputs.shares_with(&record).cloned().collect();
    let trees: Vec<_> = record.trees.iter().cloned().zip(boot.inputs.recording.folders).collect();
    for (tree, host) in &trees {
        builder = builder.mount(tree.share(host));
    }
    builder = boot.inputs.files.into_iter().fold(builder, Builder::file);
    for folder in &shares {
        builder = builder.mount(
            Share::new(&folder.host, &folder.guest).read_only(folder.read_only).recorded(false),
        );
    }
    let folder = (!record.ephemeral).then(|| PathBuf::from(boot.folder));
    if let Some(folder) = &folder {
        builder = builder.disk(folder.join(DISK)).resume_from(folder.join(SNAPSHOT));
        builder = builder.rearrange(boot.handovers);
    }
    if let Ok(seconds) = env::var("CLAWK_BOOT_TIMEOUT") {
        let invalid = |_| {
            Error::new(Code::InvalidArgument, format!("CLAWK_BOOT_TIMEOUT is {seconds:?}"))
                .hint("set it to a number of seconds")
        };
        builder = builder.boot_timeout(Duration::from_secs(seconds.parse().map_err(invalid)?));
    }
    let was_used = folder.as_ref().is_some_and(|folder| folder.join(DISK).exists());
    let clients = Clients::new(outbox.clone());
    let first = |vm: &Vm| {
        opening::observe(vm, &outbox);
        opening::open(vm, boot.opening, fds, &outbox, &clients)
    };
    let (vm, opened) = builder.boot_with(first).map_err(|error| match error {
        clawk_vmm::Error::Boot { may_be_kvm: false, .. } if was_used => vm_error(error).hint(format!(
            "If it fails again, `clawk destroy {}` replaces its disk, and keeps your work and conversations",
            boot.name
        )),
        error => vm_error(error),
    })?;
    opened.map_err(vm_error)?;
    Ok(Machine::new(vm, folder, trees, compiler, outbox, clients))
}
