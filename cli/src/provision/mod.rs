//! From flags to a running sandbox: find or create it, apply the flags, and boot it.

mod consent;

use std::path::Path;

use clawk_sandbox::modfile::{Approved, Blueprint};
use clawk_sandbox::{
    Error, Lease, Namespace, Pinned, Record, Sandbox, SandboxName, Status, Workspace,
};
use clawk_vmm::{ImageRef, KernelRef, Provider};

pub use self::consent::approve;
use crate::args::Shape;
use crate::host::Host;
use crate::start;

/// Which sandbox is wanted.
#[derive(Clone, Copy)]
pub enum Which<'a> {
    /// One that must exist.
    Existing(&'a SandboxName),
    /// The one of this name, or else this directory's; created if it is missing.
    Any(Option<&'a SandboxName>),
    /// A new one that lasts.
    New(&'a SandboxName),
    /// A new one that goes with its lease.
    Ephemeral(Option<&'a SandboxName>),
}

/// A boot that fails leaves things as they were, so that a bad flag does not stick. After a hook
/// that fails, the sandbox stays up to be looked into.
pub fn bring_up(host: &Host, which: Which<'_>, shape: &Shape) -> Result<(Sandbox, Lease), Error> {
    let (sandbox, created) = obtain(host, which, shape)?;
    let before = if created { None } else { Some(reconfigure(host, &sandbox, shape)?) };
    let outcome = start::up(host, &sandbox);
    // The boot's own error is the one to report.
    let _ = match (&outcome, before) {
        (Ok(_) | Err(Error::Hook(_)), _) => Ok(()),
        (Err(_), None) => sandbox.destroy(),
        (Err(_), Some(before)) => sandbox.edit(|record| {
            *record = before;
            Ok(())
        }),
    };
    Ok((sandbox, outcome?))
}

/// Returns the sandbox, and whether it was created just now.
fn obtain(host: &Host, which: Which<'_>, shape: &Shape) -> Result<(Sandbox, bool), Error> {
    let (name, must_be_new) = match which {
        Which::Existing(name) => return Ok((host.require(Some(name))?, false)),
        Which::Any(name) => match host.find(name)? {
            Some(sandbox) => return Ok((sandbox, false)),
            None => (name, false),
        },
        Which::New(name) => (Some(name), true),
        Which::Ephemeral(name) => (name, true),
    };
    let workspace = Workspace::current()?;
    let mut record = draft(host, &approve_workspace(host, &workspace)?, None, shape)?;
    record.ephemeral = matches!(which, Which::Ephemeral(_));

    match host.home.create(name, &workspace, &record)? {
        (sandbox, false) if must_be_new => {
            let name = sandbox.name();
            Err(Error::Invalid(format!(
                "a sandbox named {name} exists; pick another name, or run `clawk destroy {name}`"
            )))
        }
        outcome => Ok(outcome),
    }
}

/// The files of a workspace that may be shared, once the user has approved them.
pub fn approve_workspace(host: &Host, workspace: &Workspace) -> Result<Approved, Error> {
    let own_folders = &own_folders(host);
    workspace.check_shareable(own_folders)?;
    let blueprint = Blueprint::of(workspace, own_folders)?;
    for repo in blueprint.repos().filter(|&repo| repo != workspace.root()) {
        Workspace::at(repo.into()).check_shareable(own_folders)?;
    }
    approve(host, blueprint)
}

/// The folders that no guest may be given.
pub fn own_folders(host: &Host) -> [&Path; 2] {
    [host.home.path(), host.cache.path()]
}

/// The record that the files and the flags make together; the flags win.
pub fn draft(
    host: &Host,
    files: &Approved,
    worktrees: Option<&Path>,
    shape: &Shape,
) -> Result<Record, Error> {
    let flags = &host.globals;
    let namespace = flags.namespace.as_ref().map_or(Namespace::DEFAULT, SandboxName::as_str);
    let mut record = files.record(&host.home, namespace, worktrees, |base| {
        // A missing QEMU is better heard before minutes of fetching.
        flags.provider.or(base.provider).unwrap_or_default().select(&host.cache)?;
        let kernel = pin_kernel(host, flags.kernel.as_ref().unwrap_or(&base.kernel))?;
        Ok((pin_image(host, &flags.image.clone().or(base.image).unwrap_or_default())?, kernel))
    })?;
    apply(host, shape, &mut record);
    record.isolated = shape.isolated;
    Ok(record)
}

fn pin_image(host: &Host, reference: &ImageRef) -> Result<Pinned, Error> {
    host.home.pin_image(&host.cache.image(reference)?, reference.to_string())
}

fn pin_kernel(host: &Host, reference: &KernelRef) -> Result<Pinned, Error> {
    host.home.pin_kernel(&host.cache.kernel(reference)?)
}

fn apply(host: &Host, shape: &Shape, record: &mut Record) {
    record.provider = host.globals.provider.unwrap_or(record.provider);
    record.cpus = shape.cpus.unwrap_or(record.cpus);
    record.memory = shape.memory.unwrap_or(record.memory);
    shape.allow.iter().for_each(|rule| record.network.allow(rule));
}

/// Applies the flags to a sandbox that exists, and returns its record from before. A flag that
/// cannot take effect is an error, never ignored.
pub fn reconfigure(host: &Host, sandbox: &Sandbox, shape: &Shape) -> Result<Record, Error> {
    let (name, before) = (sandbox.name(), sandbox.record()?);
    if let Some(reference) = &host.globals.image
        && host.cache.image(reference)?.id() != before.image.id
    {
        return Err(Error::Invalid(format!(
            "{name} was made from another image ({}); run `clawk destroy {name}` first, or use `clawk run --rm`",
            before.image.name
        )));
    }
    if host.globals.namespace.as_ref().is_some_and(|wanted| wanted.as_str() != before.namespace) {
        return Err(Error::Invalid(format!(
            "{name} is in the namespace {}; run `clawk destroy {name}` first, or use `clawk run --rm`",
            before.namespace
        )));
    }
    if shape.isolated && !before.isolated {
        return Err(Error::Invalid(format!(
            "{name} works on the workspace itself; give the isolated sandbox a name with `--name`, or run `clawk destroy {name}` first"
        )));
    }
    let kernel =
        host.globals.kernel.as_ref().map(|reference| pin_kernel(host, reference)).transpose()?;
    let change = |record: &mut Record| {
        apply(host, shape, record);
        record.kernel = kernel.clone().unwrap_or(record.kernel.clone());
    };
    let mut after = before.clone();
    change(&mut after);
    if after == before {
        return Ok(before);
    }
    let status = sandbox.status()?;
    let provider = match &status {
        Status::Running(live) => Some(live.provider),
        Status::Stopped { provider, .. } => provider.filter(|_| status.is_hibernating()),
    };
    if let Some(provider) = provider {
        let same_machine = (&after.kernel, after.cpus, after.memory)
            == (&before.kernel, before.cpus, before.memory);
        if !same_machine || ![Provider::Auto, provider].contains(&after.provider) {
            return Err(Error::Invalid(format!(
                "{name} is running on a different machine; run `clawk down {name}` first"
            )));
        }
    }
    sandbox.edit(|record| {
        change(record);
        Ok(())
    })?;
    Ok(before)
}
