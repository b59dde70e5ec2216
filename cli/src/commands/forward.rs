//! `clawk forward`.

use std::collections::BTreeMap;

use clap::{Args, Subcommand};
use clawk_sandbox::{Error, Forward, Sandbox, Status};
use clawk_vmm::internal::listen;
use serde_json::json;

use crate::args::{Format, Query};
use crate::host::Host;
use crate::output::{self, notice};

#[derive(Subcommand)]
pub enum Command {
    /// Lead ports of this machine's loopback into the guest, at once
    Add(Edit),
    /// Close forwarded ports
    Remove(Edit),
    /// List the forwards
    List(Query),
}

#[derive(Args)]
pub struct Edit {
    /// Ports, after the sandbox's name if it is not this directory's
    #[arg(required = true, value_name = "[NAME] [HOST:]GUEST")]
    words: Vec<String>,
}

pub fn dispatch(host: &Host, command: Command) -> Result<(), Error> {
    let parse = |edit: &Edit| {
        let (sandbox, words) =
            host.split_name(&edit.words, |word| word.bytes().all(|byte| byte.is_ascii_digit()))?;
        words
            .iter()
            .map(|word| word.parse())
            .collect::<Result<Vec<Forward>, _>>()
            .map(|forwards| (sandbox, forwards))
    };
    match command {
        Command::Add(edit) => parse(&edit).and_then(|(sandbox, forwards)| add(&sandbox, &forwards)),
        Command::Remove(edit) => {
            parse(&edit).and_then(|(sandbox, forwards)| remove(&sandbox, &forwards))
        }
        Command::List(query) => list(&host.require(query.target.name.as_ref())?, query.format),
    }
}

/// `None` while it is stopped.
fn closed_ports(sandbox: &Sandbox) -> Result<Option<BTreeMap<u16, String>>, Error> {
    Ok(match sandbox.status()? {
        Status::Running(live) => Some(live.closed_ports),
        Status::Stopped { .. } => None,
    })
}

/// Adds all, or none.
fn add(sandbox: &Sandbox, forwards: &[Forward]) -> Result<(), Error> {
    sandbox.edit(|record| {
        for forward in forwards {
            match record.forwards.iter().find(|old| old.host == forward.host) {
                Some(old) if old == forward => {}
                Some(old) => {
                    return Err(Error::Invalid(format!(
                        "port {} already leads to port {} of the guest; remove that forward first",
                        old.host, old.guest
                    )));
                }
                None => {
                    drop(listen(forward.host, drop)?);
                    record.forwards.push(*forward);
                }
            }
        }
        Ok(())
    })?;
    // One that was closed at boot is tried again.
    sandbox.reload()?;
    let mut closed = closed_ports(sandbox)?.unwrap_or_default();
    forwards.iter().try_for_each(|Forward { host, guest }| {
        closed.remove(host).map_or(Ok(()), |why| Err(Error::Invalid(why)))?;
        notice(format_args!("localhost:{host} leads to port {guest} of {}", sandbox.name()));
        Ok(())
    })
}

/// A forward is known by its host port.
fn remove(sandbox: &Sandbox, forwards: &[Forward]) -> Result<(), Error> {
    sandbox.edit(|record| {
        forwards.iter().try_for_each(|Forward { host, .. }| {
            match record.forwards.extract_if(.., |old| old.host == *host).count() {
                0 => Err(Error::Invalid(format!(
                    "port {host} is not forwarded; `clawk forward list` shows those that are"
                ))),
                _ => Ok(()),
            }
        })
    })?;
    forwards.iter().for_each(|forward| notice(format_args!("closed localhost:{}", forward.host)));
    Ok(())
}

fn list(sandbox: &Sandbox, format: Format) -> Result<(), Error> {
    let (forwards, closed) = (sandbox.record()?.forwards, closed_ports(sandbox)?);
    let problem = |forward: &Forward| {
        closed.as_ref().map_or(Some("the sandbox is stopped"), |closed| {
            closed.get(&forward.host).map(|why| &**why)
        })
    };
    if format.json {
        let entry = |forward: &Forward| json!({ "host_port": forward.host, "guest_port": forward.guest, "open": problem(forward).is_none() });
        return output::json(
            json!({ "sandbox": sandbox.name(), "forwards": forwards.iter().map(entry).collect::<Vec<_>>() }),
        );
    }
    let row = |forward: &Forward| {
        [
            format!("localhost:{}", forward.host),
            forward.guest.to_string(),
            problem(forward).unwrap_or("open").into(),
        ]
    };
    output::table_with_header(["HOST", "GUEST", "STATE"], forwards.iter().map(row))
}
