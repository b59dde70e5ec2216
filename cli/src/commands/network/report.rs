//! What a sandbox may reach, what it did reach, and what it was refused.

use std::time::SystemTime;

use clawk_sandbox::{Deed, Denied, Entry, Error, Peer, Sandbox, Tier};
use clawk_vmm::Cause;
use serde_json::json;

use crate::args::Format;
use crate::host::Host;
use crate::output::{self, notice};

/// How many hosts the line at the end of a run names.
const NAMED: usize = 3;

pub fn list(host: &Host, sandbox: &Sandbox, format: Format) -> Result<(), Error> {
    let record = sandbox.record()?;
    let plan = host.home.plan(&record)?;
    let tiers = plan.tiers.iter().rev().filter(|tier| !tier.only_denies);
    if format.json {
        return output::json(json!({
            "sandbox": sandbox.name(),
            "allow": record.network.allowed(),
            "block": record.network.blocked(),
            "layers": tiers.map(tier_json).collect::<Vec<_>>(),
            "dns_open": plan.dns_open,
        }));
    }
    tier_table(tiers)
}

pub fn tier_json(tier: &Tier) -> serde_json::Value {
    let lists = tier
        .blocklists
        .iter()
        .map(|list| json!({ "url": list.url, "fetched": list.fetched().map(output::timestamp) }));
    json!({ "origin": tier.origin, "allow": tier.allow, "deny": tier.deny, "sources": lists.collect::<Vec<_>>() })
}

pub fn tier_table<'a>(tiers: impl Iterator<Item = &'a Tier>) -> Result<(), Error> {
    let rows = tiers.flat_map(|tier| {
        let lists = tier.blocklists.iter().map(|list| {
            let fetched = list.fetched().map_or("never".into(), output::timestamp);
            ("block", format!("the hosts in {} (fetched {fetched})", list.url))
        });
        (tier.deny.iter().map(|rule| ("block", rule.to_string())))
            .chain(tier.allow.iter().map(|rule| ("allow", rule.to_string())))
            .chain(lists)
            .map(|(action, rule)| [action.into(), rule, tier.origin.clone()])
    });
    output::table_with_header(["ACTION", "RULE", "FROM"], rows)
}

pub fn denials(sandbox: &Sandbox, format: Format) -> Result<(), Error> {
    let denials = sandbox.denials()?;
    if format.json {
        let entry = |denied: &Denied| {
            let Denied { host, port, protocol, count, last, rule, cause, .. } = denied;
            json!({ "host": host, "port": port, "protocol": protocol, "count": count, "last_seen": output::timestamp(*last), "rule": rule, "cause": cause })
        };
        return output::json(
            json!({ "sandbox": sandbox.name(), "denials": denials.iter().map(entry).collect::<Vec<_>>() }),
        );
    }
    let row = |Denied { host, port, protocol, count, last, rule, cause, .. }| {
        let why = rule.map_or(cause.to_string(), |rule| format!("block {rule}"));
        [host, format!("{port}/{protocol}"), count.to_string(), output::timestamp(last), why]
    };
    output::table_with_header(
        ["HOST", "PORT", "COUNT", "LAST", "RULE"],
        denials.into_iter().map(row),
    )
}

pub fn audit(sandbox: &Sandbox, format: Format) -> Result<(), Error> {
    let entries = sandbox.audit()?;
    if format.json {
        let entry = |entry: &Entry| {
            let mut fields = json!(entry.deed);
            fields["time"] = output::timestamp(entry.time).into();
            fields
        };
        return output::json(
            json!({ "sandbox": sandbox.name(), "entries": entries.iter().map(entry).collect::<Vec<_>>() }),
        );
    }
    let at = |Peer { host, port, protocol, .. }: Peer| format!("{host}:{port}/{protocol}");
    let row = |Entry { time, deed, .. }| {
        let (event, detail) = match deed {
            Deed::Opened(peer) => ("opened", at(peer)),
            Deed::Closed { peer, sent, received } => {
                ("closed", format!("{}, {sent} bytes sent, {received} received", at(peer)))
            }
            Deed::Failed { peer, error } => ("failed", format!("{}: {error}", at(peer))),
            Deed::Signature(signature) => ("ssh", signature.to_string()),
            Deed::Lost { count } => ("lost", format!("{count} entries")),
        };
        [output::timestamp(time), event.into(), detail]
    };
    output::table_with_header(["TIME", "EVENT", "DETAIL"], entries.into_iter().map(row))
}

/// Says in one line what was blocked since `time`, and in one each why a secret did not work.
pub fn trouble(sandbox: &Sandbox, is_ephemeral: bool, time: SystemTime) {
    // The command's own status matters more than this.
    let trouble = sandbox.trouble_since(time).unwrap_or_default();
    trouble.notices.iter().take(NAMED).for_each(notice);
    // Clients try QUIC and SRV records unasked, and do without them.
    let matters = |denied: &&Denied| denied.cause != Cause::Quic && denied.protocol != "dns";
    let mut denials: Vec<&Denied> = Vec::new();
    for denied in trouble.denials.iter().rev().filter(matters) {
        if denials.iter().all(|earlier| earlier.host != denied.host) {
            denials.push(denied);
        }
    }
    denials.sort_by_key(|denied| denied.cause != Cause::Unlisted);
    let Some(first) = denials.first() else { return };
    let hosts: Vec<_> = denials.iter().take(NAMED).map(|denied| denied.host.as_str()).collect();
    let more = Some(denials.len() - hosts.len())
        .filter(|&more| more > 0)
        .map(|more| format!(" and {more} more"));
    let name = sandbox.name();
    // The guest chose the name, and the user may paste this line into a shell.
    let is_plain =
        first.host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
            && !first.host.starts_with('-');
    let rule = if is_plain { &first.host } else { "HOST" };
    let fix = match (first.cause, is_ephemeral) {
        (Cause::Unlisted, true) => format!("to allow one, add `--allow {rule}`"),
        (Cause::Unlisted, false) => {
            format!("to allow one, run `clawk network allow {name} {rule}`")
        }
        (cause, true) => cause.to_string(),
        (cause, false) => format!("{cause}; see `clawk network denials {name}`"),
    };
    notice(format_args!("blocked {}{}; {fix}", hosts.join(", "), more.unwrap_or_default()));
}
