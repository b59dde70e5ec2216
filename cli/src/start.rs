//! Booting a sandbox that exists, and all that must be in place before its first command.

use clawk_sandbox::{Error, Lease, Sandbox};
use clawk_vmm::Provider;

use crate::host::Host;
use crate::output;

pub fn up(host: &Host, sandbox: &Sandbox) -> Result<Lease, Error> {
    sandbox.up(&host.cache, |provider| choose(host, provider))
}

fn choose(host: &Host, wanted: Provider) -> Result<Provider, Error> {
    let selection = wanted.select(&host.cache)?;
    if let Some(reason) = selection.fallback.filter(|_| host.home.is_first_time("emulated")) {
        output::notice(format_args!(
            "the guest's CPU is emulated by QEMU, which is slow and a weaker boundary than KVM.\n       To get KVM: {reason}."
        ));
    }
    Ok(selection.provider)
}
