//! Booting a sandbox that exists, and all that must be in place before its first command.

use clawk_sandbox::{Blocklist, Error, Lease, Plan, Record, Registries, Sandbox, Status};
use clawk_vmm::Provider;

use crate::host::Host;
use crate::output::notice;

pub fn up(host: &Host, sandbox: &Sandbox) -> Result<Lease, Error> {
    let mut status = sandbox.status()?;
    if sandbox.release_replaced_folders(&status, notice)? {
        status = sandbox.status()?;
    }
    let is_stopped = matches!(status, Status::Stopped { .. });
    let boots = is_stopped && !status.is_hibernating();
    if boots {
        sandbox.narrow(notice)?;
    }
    let record = sandbox.record()?;
    if is_stopped {
        prepare_network(host, &record)?;
        for name in host.home.make_room()? {
            notice(format_args!("memory is short, so the idle sandbox {name} is saved to disk"));
        }
    }
    let lease = sandbox.up(&host.cache, host.wishes, |provider| choose(host, provider))?;
    if is_stopped && let Status::Running(live) = sandbox.status()? {
        live.boot.and_then(|boot| boot.notice).unwrap_or_default().lines().for_each(notice);
        live.closed_ports
            .values()
            .for_each(|why| notice(format_args!("a forward is closed: {why}")));
    }
    if !boots && sandbox.narrow(notice)? {
        return up(host, sandbox);
    }
    sandbox.refresh_git(&record, notice)?;
    sandbox.run_hooks(&record, |hook| notice(hook))?;
    Ok(lease)
}

/// Gives every running sandbox the rules as they are now stored. One failure does not stop the rest.
pub fn reload_all(host: &Host) -> Result<(), Error> {
    let reload = |sandbox: &Sandbox| match sandbox.status()? {
        Status::Running(_) => {
            prepare_network(host, &sandbox.record()?).and_then(|()| sandbox.reload())
        }
        Status::Stopped { .. } => Ok(()),
    };
    let failures = host.home.list()?.into_iter().filter_map(|sandbox| {
        reload(&sandbox)
            .err()
            .map(|error| format!("{} keeps its old rules: {error}", sandbox.name()))
    });
    let failures: Vec<_> = failures.collect();
    if failures.is_empty() { Ok(()) } else { Err(Error::Invalid(failures.join("\n       "))) }
}

/// Fetches what the sandbox's rules refer to.
fn prepare_network(host: &Host, record: &Record) -> Result<(), Error> {
    Registries::discover(&host.home, &host.cache, record.provider, false)?;
    let plan = host.home.plan(record)?;
    blocklists(&plan).filter(|list| list.is_stale()).try_for_each(|list| {
        match (list.fetch(&host.home, &host.cache), list.fetched()) {
            (Ok(_), _) => Ok(()),
            (Err(error), Some(time)) => {
                notice(format_args!("{error}; using the copy of {}", crate::output::timestamp(time)));
                Ok(())
            }
            (Err(error), None) => Err(Error::Invalid(format!(
                "{error}\n       A sandbox does not run without its blocklist; mend or remove the policy's `source`"
            ))),
        }
    })
}

pub fn blocklists(plan: &Plan) -> impl Iterator<Item = &Blocklist> {
    plan.tiers.iter().filter(|tier| !tier.only_denies).flat_map(|tier| &tier.blocklists)
}

fn choose(host: &Host, wanted: Provider) -> Result<Provider, Error> {
    let selection = wanted.select(&host.cache)?;
    if let Some(reason) = selection.fallback.filter(|_| host.home.is_first_time("emulated")) {
        notice(format_args!(
            "the guest's CPU is emulated by QEMU, which is slow and a weaker boundary than KVM.\n       To get KVM: {reason}."
        ));
    }
    Ok(selection.provider)
}
