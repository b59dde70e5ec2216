//! From the keeper's instructions to a running VM.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use clawk_vmm::{Builder, Cache, Image, Kernel, Share, Vm, internal};

use super::jobs::Machine;
use super::outbox::Outbox;
use crate::daemon::messages::{Boot, Report};
use crate::daemon::{BoundedLog, lookup};
use crate::policy::Compiler;
use crate::sandbox::{DISK, GIT_COPIES, SNAPSHOT, VM};
use crate::{Error, sys};

/// This confines the calling thread.
pub(super) fn boot(boot: Boot, outbox: Outbox) -> Result<Machine, Error> {
    let (record, mut compiler, lookups) = (boot.record, Compiler::default(), outbox.clone());
    let resolver =
        lookup::asker(move |question, socket| lookups.post(Report::Lookup(question), vec![socket]));
    let (blocklists, own) = (Path::new(&boot.blocklists), Path::new(&boot.folder).join(VM));
    let builder = internal::confine_caller(Vm::builder(), &[blocklists], &[&own]);
    let builder = internal::with_git_copies_in(builder, &Path::new(&boot.folder).join(GIT_COPIES));
    let mut builder = internal::with_resolver(builder, resolver)
        .cache(Cache::new(boot.cache))
        .provider(boot.provider)
        .prepared_image(Image::open(Path::new(&boot.image))?)
        .prepared_kernel(Kernel::open(Path::new(&boot.kernel))?)
        .cpus(record.cpus)
        .memory(record.memory)
        .hostname(boot.name.hostname())
        .nested(record.nested)
        .workspace(&record.workspace)
        .policy(compiler.compile(&boot.plan)?)
        .journal(boot.outfit.recording.journal())
        .cold(boot.cold)
        .confine(sys::CONFINES)
        .host_locale(true)
        .console(BoundedLog::new(io::stderr()));
    let trees: Vec<_> = record.trees.iter().cloned().zip(boot.outfit.recording.folders).collect();
    for (tree, host) in &trees {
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
    let was_used = folder.as_ref().is_some_and(|folder| folder.join(DISK).exists());
    let vm = builder.boot().map_err(|error| match error {
        clawk_vmm::Error::Boot { .. } if was_used => Error::Boot(format!(
            "{error}\nIf it fails again, `clawk destroy {name}` replaces its disk, and keeps your work and conversations",
            name = boot.name
        )),
        error => error.into(),
    })?;
    Ok(Machine::new(vm, folder, trees, compiler, outbox))
}
