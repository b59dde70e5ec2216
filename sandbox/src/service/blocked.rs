//! The lines that end a run in which the guest was refused a connection or a request.

use clawk_api::SandboxName;
use clawk_vmm::Cause;

use crate::store::{Denied, DeniedRequest};

const MAX_NAMED: usize = 3;

/// Says what was blocked, and how to allow it. `name` is the sandbox's, if that lasts.
pub(super) fn warning(newest_first: &[Denied], name: Option<&SandboxName>) -> Option<String> {
    // Clients try QUIC and SRV records unasked, and do without them.
    let matters = |denied: &&Denied| {
        denied.cause != Cause::Quic && denied.protocol != "dns" && denied.request.is_none()
    };
    let all: Vec<_> = newest_first.iter().rev().filter(matters).collect();
    let mut by_host: Vec<&Denied> = Vec::new();
    for denied in &all {
        if by_host.iter().all(|earlier| earlier.host != denied.host) {
            by_host.push(denied);
        }
    }
    by_host.sort_by_key(|denied| denied.cause != Cause::Unlisted);
    let first = by_host.first()?;
    let hosts: Vec<_> = by_host.iter().take(MAX_NAMED).map(|denied| denied.host.as_str()).collect();
    let more = match by_host.len() - hosts.len() {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    let rules = narrowest_rules(&first.host, &all);
    let fix = match (first.cause, name) {
        (Cause::Unlisted, None) => {
            format!("to allow one, add `--allow {}`", rules.join(" --allow "))
        }
        (Cause::Unlisted, Some(name)) => {
            format!("to allow one, run `clawk network allow {name} {}`", rules.join(" "))
        }
        (cause, None) => cause.to_string(),
        (cause, Some(name)) => format!("{cause}; see `clawk network denials {name}`"),
    };
    Some(format!("blocked {}{more}; {fix}", hosts.join(", ")))
}

/// Likewise for requests. It names the last, which is most likely what the command has failed at.
pub(super) fn request_warning(
    newest_first: &[Denied],
    name: Option<&SandboxName>,
) -> Option<String> {
    let mut all = newest_first.iter().filter_map(|it| Some((&it.host, it.request.as_ref()?)));
    let (host, DeniedRequest { line, reason, allow_with, is_for_content }) = all.next()?;
    let fix = match (allow_with, name) {
        _ if *is_for_content => "; to allow it once, have `clawk network watch` running".into(),
        (Some(rule), Some(name)) => {
            format!("; to allow it, run `clawk network allow {name} '{rule}'`")
        }
        (Some(rule), None) => format!("; to allow it, add `--allow '{rule}'`"),
        (None, _) => String::new(),
    };
    let more = match (all.count(), name) {
        (0, _) => String::new(),
        (more, Some(name)) => format!(" (`clawk network denials {name}` has {more} more)"),
        (more, None) => format!(" (and {more} more were refused)"),
    };
    Some(format!("refused {line} to {host}: {reason}{fix}{more}"))
}

/// A rule for each port of `host` that was refused.
fn narrowest_rules(host: &str, denials: &[&Denied]) -> Vec<String> {
    let refused = denials.iter().filter(|it| it.host == host && it.cause == Cause::Unlisted);
    let mut ports: Vec<_> = refused.filter(|it| it.protocol != "icmp").map(|it| it.port).collect();
    ports.sort_unstable();
    ports.dedup();
    // The guest chose the name, and the user may paste this line into a shell.
    let is_plain = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
        && !host.starts_with('-');
    let host = if is_plain { host } else { "HOST" };
    match (ports.is_empty(), host) {
        (true, "host.clawk.internal") => vec![format!("{host}:PORT")],
        // Only a rule without a port lets a ping through.
        (true, _) => vec![host.into()],
        (false, _) => ports.iter().take(MAX_NAMED).map(|port| format!("{host}:{port}")).collect(),
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    fn advice(refused: &[(&str, &str, u16)]) -> String {
        let denied = |&(host, protocol, port): &(&str, &str, u16)| Denied {
            host: host.into(),
            port,
            protocol: protocol.into(),
            count: 1,
            last: SystemTime::UNIX_EPOCH,
            rule: None,
            cause: Cause::Unlisted,
            request: None,
        };
        let line = warning(&refused.iter().rev().map(denied).collect::<Vec<_>>(), None).unwrap();
        line.split('`').nth(1).unwrap().to_owned()
    }

    #[test]
    fn advice_opens_only_the_ports_that_were_refused() {
        let host = "host.clawk.internal";
        assert_eq!(advice(&[(host, "tcp", 45010)]), "--allow host.clawk.internal:45010");
        assert_eq!(advice(&[(host, "icmp", 0)]), "--allow host.clawk.internal:PORT");
        let several = [("a.test", "tcp", 443), ("b.test", "tcp", 22), ("a.test", "tcp", 80)];
        assert_eq!(advice(&several), "--allow a.test:80 --allow a.test:443");
        assert_eq!(advice(&[("a.test", "icmp", 0)]), "--allow a.test");
        assert_eq!(advice(&[("$(x)", "tcp", 1)]), "--allow HOST:1");
    }
}
