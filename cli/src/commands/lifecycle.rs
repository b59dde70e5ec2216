//! `clawk create`, `up`, `down` and `destroy`.

use clawk_sandbox::Error;

use crate::args::{Shape, Target};
use crate::host::Host;
use crate::output::notice;
use crate::provision::{Which, bring_up};

pub fn up(host: &Host, which: Which<'_>, shape: &Shape) -> Result<(), Error> {
    let (sandbox, _lease) = bring_up(host, which, shape)?;
    notice(format_args!("{} is running", sandbox.name()));
    Ok(())
}

pub fn down(host: &Host, target: &Target) -> Result<(), Error> {
    let sandbox = host.require(target.name.as_ref())?;
    let outcome = if sandbox.down()? { "has stopped" } else { "was not running" };
    notice(format_args!("{} {outcome}", sandbox.name()));
    Ok(())
}

pub fn destroy(host: &Host, target: &Target, force: bool) -> Result<(), Error> {
    if force && host.find(target.name.as_ref())?.is_none() {
        return Ok(());
    }
    let sandbox = host.require(target.name.as_ref())?;
    sandbox.destroy()?;
    notice(format_args!("{} is destroyed; its workspace is untouched", sandbox.name()));
    Ok(())
}
