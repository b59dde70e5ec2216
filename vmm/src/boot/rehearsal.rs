//! Making templates ahead of their use, and finding out which of their pages a start touches.

use clawk_machine::WorkingSet;
use clawk_message::Context;

use super::config::ResolvedConfig;
use crate::snapshot::{Snapshot, Stage};
use crate::{Builder, Error, GuestFile, Start, Vm};

/// Where the rehearsals have an empty folder of the host, as a sandbox has its workspace.
const WORKSPACE: &str = "/var/lib/clawk/rehearsal";
/// Any certificate would do: init does not read it.
const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";

pub(crate) fn make_templates(mut builder: Builder) -> Result<(), Error> {
    let is_confined = builder.is_confined;
    let mut machine = Builder {
        cache: builder.cache.take(),
        provider: builder.provider,
        image: builder.image,
        kernel: builder.kernel,
        cpus: builder.cpus,
        memory: builder.memory,
        nested: builder.nested,
        ..Builder::new()
    };
    let config = ResolvedConfig::resolve(&mut machine)?;
    let templates = config.templates();
    let scratch = || {
        (Vm::builder().cache(config.cache.clone()).provider(config.provider))
            .prepared_image(config.image.clone())
            .prepared_kernel(config.kernel.clone())
            .cpus(machine.cpus)
            .memory(machine.memory)
            .nested(config.nested)
            .confine(is_confined)
            .boot_timeout(builder.boot_timeout)
    };
    let stages = [Stage::WithNewDisk, Stage::BeforeDisk];
    let is_whole = || stages.iter().all(|&stage| templates.has(stage));
    templates.wait_for_maker(is_whole);
    if !is_whole() {
        // Only a boot that lacks this one goes through the earlier stage.
        templates.discard(Stage::WithNewDisk);
        scratch().boot()?;
    }
    if !is_whole() {
        let cache = config.cache.path().display();
        return Err(Error::Snapshot(format!("no template can be stored in {cache}")));
    }
    if !Snapshot::can_map_into(&config.reserve_ram()?) {
        return Ok(());
    }
    for stage in stages.into_iter().filter(|&stage| templates.working_set(stage).is_none()) {
        let rehearsal = Builder { rehearsed: Some(stage), ..scratch().leave_templates(false) };
        if let Some(pages) = rehearse(rehearsal)? {
            templates.store_working_set(stage, &pages)?;
        }
    }
    Ok(())
}

/// Does what most starts do, in a VM that runs none of its image's code, and is then thrown away.
fn rehearse(builder: Builder) -> Result<Option<WorkingSet>, Error> {
    let folder = tempfile::tempdir().context("create a temporary folder")?;
    let mut builder = builder.share(folder.path(), WORKSPACE).workspace(WORKSPACE);
    for path in ["/etc/rehearsal", "/run/clawk/git/config", "/home/agent/.config/git/config"] {
        builder = builder.file(GuestFile::new(path, "text"));
    }
    let vm = builder.trust(CERTIFICATE).boot()?;
    vm.prefetch(None)?;
    let ram = vm.parts.ram.upgrade().filter(|_| vm.start() == Start::Warm);
    Ok(ram.map(|ram| WorkingSet::of(&ram)).transpose().context("look at the guest's memory")?)
}
