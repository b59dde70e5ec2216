//! `clawk create`, `up`, `down`, `pause`, `resume`, `snapshot` and `destroy`.

use clawk_api::{Destroyed, Result, SandboxSelector};

use crate::args::{Shape, Target};
use crate::client::Client;
use crate::output::notice;

pub fn up(client: &Client, sandbox: &SandboxSelector, shape: &Shape) -> Result<()> {
    let name = client.service.up(&client.call, sandbox, &client.start_options(shape))?;
    notice(format_args!("{name} is running"));
    Ok(())
}

pub fn down(client: &Client, target: &Target) -> Result<()> {
    let stopped = client.service.down(&client.call, target.name.as_ref())?;
    let outcome = if stopped.was_running { "has stopped" } else { "was not running" };
    notice(format_args!("{} {outcome}", stopped.sandbox));
    Ok(())
}

pub fn pause(client: &Client, target: &Target) -> Result<()> {
    let name = client.service.pause(&client.call, target.name.as_ref())?;
    notice(format_args!("{name} is paused; `clawk resume {name}` continues it"));
    Ok(())
}

pub fn snapshot(client: &Client, target: &Target) -> Result<()> {
    let name = client.service.hibernate(&client.call, target.name.as_ref())?;
    notice(format_args!("{name} is saved to disk; `clawk resume {name}` continues it"));
    Ok(())
}

pub fn destroy(client: &Client, target: &Target, force: bool) -> Result<()> {
    let destroyed = client.service.destroy(&client.call, target.name.as_ref(), force)?;
    let Some(Destroyed { sandbox, was_ticket, warnings }) = destroyed else { return Ok(()) };
    if was_ticket {
        notice(format_args!("{sandbox} is destroyed with its worktrees; its branches stay"));
    } else {
        notice(format_args!("{sandbox} is destroyed; its workspace is untouched"));
    }
    warnings.iter().for_each(notice);
    Ok(())
}
