//! `clawk events`.

use std::io::{self, Write};

use clawk_api::{EventEntry, Result, SandboxEvent};
use clawk_message::{Context, sanitize};

use super::network;
use crate::args::Query;
use crate::client::Client;
use crate::output::{self, name_of};

pub fn events(client: &Client, query: &Query, follow: bool) -> Result<()> {
    for entry in client.service.events(&client.call, query.name(), follow)? {
        let line = match (entry?, query.format.json) {
            (entry, true) => output::with_schema(entry).to_string(),
            (EventEntry { time, event }, false) => {
                let (kind, detail) = describe(event);
                format!("{time}  {kind:10}  {}", sanitize(detail))
            }
        };
        match writeln!(io::stdout(), "{line}") {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            outcome => outcome.context("write the events")?,
        }
    }
    Ok(())
}

/// Its kind, and the rest.
fn describe(event: SandboxEvent) -> (&'static str, String) {
    let named = |program: String, session: Option<String>| {
        session.map_or(program.clone(), |session| format!("{program} (session {session})"))
    };
    match event {
        SandboxEvent::Started { start } => ("started", start),
        SandboxEvent::Stopped { reason } => ("stopped", name_of(reason).replace('_', " ")),
        SandboxEvent::Command { program, session } => ("command", named(program, session)),
        SandboxEvent::Exited { program, session, status } => {
            let status = status.map(|status| format!(", status {status}")).unwrap_or_default();
            ("exited", named(program, session) + &status)
        }
        SandboxEvent::Waiting { program, session } => ("waiting", named(program, Some(session))),
        SandboxEvent::Checkpoint { number, cause, tag } => {
            ("checkpoint", format!("{number} ({})", tag.unwrap_or(cause.to_string())))
        }
        SandboxEvent::Denied { peer, request, reason } => {
            let request = request.map(|request| format!(" {request}")).unwrap_or_default();
            ("denied", format!("{}{request}: {reason}", network::at(peer)))
        }
        SandboxEvent::Approved { host, request } => ("approved", format!("{request} to {host}")),
        SandboxEvent::Secret { name, host } => ("secret", format!("{name} to {host}")),
        SandboxEvent::Push { host, repository, refs } => {
            ("push", format!("{} to {host}{repository}", refs.join(", ")))
        }
        SandboxEvent::Rule { change, rule } => ("rule", format!("{} {rule}", name_of(change))),
        SandboxEvent::Strict { on } => ("strict", if on { "on" } else { "off" }.into()),
        SandboxEvent::Audit(event) => network::describe(event),
    }
}
