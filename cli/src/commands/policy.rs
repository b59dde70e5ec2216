//! `clawk policy`.

use clap::Subcommand;
use clawk_sandbox::{Error, Record, Registries, RuleSet};
use serde_json::json;

use super::network::report::{tier_json, tier_table};
use crate::args::Format;
use crate::host::Host;
use crate::output::{self, notice};
use crate::start;

#[derive(Subcommand)]
pub enum Command {
    /// List the named policies
    List(Format),
    /// Show a policy's rules, and those of the policies that it uses
    Show {
        /// The policy
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Fetch blocklists again; for `default`, ask the package clients again
    Refresh {
        /// The policy [default: all]
        name: Option<String>,
    },
    /// Delete a stored policy
    Delete {
        /// The policy
        name: String,
    },
}

pub fn dispatch(host: &Host, command: Command) -> Result<(), Error> {
    // This directory's sandbox may have policies of its own.
    let record = host.find(None).ok().flatten().and_then(|sandbox| sandbox.record().ok());
    let record = record.as_ref();
    match command {
        Command::List(format) => list(host, record, format),
        Command::Show { name, format } => show(host, record, &name, format),
        Command::Refresh { name } => {
            let names = name.map_or_else(|| names(host, record), |name| Ok(vec![name]))?;
            let outcomes: Vec<_> = names.iter().map(|name| refresh(host, record, name)).collect();
            outcomes.into_iter().fold(start::reload_all(host), |all, one| match (all, one) {
                (Err(earlier), Err(error)) => {
                    Err(Error::Invalid(format!("{earlier}\n       {error}")))
                }
                (all, one) => all.and(one),
            })
        }
        Command::Delete { name } => {
            host.home.delete_policy(&name)?;
            notice(format_args!("deleted the policy {name}"));
            start::reload_all(host)
        }
    }
}

fn discover(host: &Host, again: bool) -> Result<Registries, Error> {
    Registries::discover(&host.home, &host.cache, host.globals.provider.unwrap_or_default(), again)
}

fn names(host: &Host, record: Option<&Record>) -> Result<Vec<String>, Error> {
    let own = record.into_iter().flat_map(|record| record.policies.keys().cloned());
    let mut names: Vec<_> =
        host.home.policies()?.into_keys().chain(own).chain([RuleSet::DEFAULT.into()]).collect();
    names.sort();
    names.dedup();
    Ok(names)
}

fn list(host: &Host, record: Option<&Record>, format: Format) -> Result<(), Error> {
    discover(host, false)?;
    let mut policies = Vec::new();
    for name in names(host, record)? {
        let kind = match host.home.policy(&name)? {
            Some(_) => "stored",
            None if name == RuleSet::DEFAULT => "built-in",
            None => "clawk.mod",
        };
        policies.push((host.home.resolve_policy(&name, record)?, name, kind));
    }
    if format.json {
        let entry = |(policy, name, kind): &(RuleSet, String, &str)| json!({ "name": name, "kind": kind, "use": policy.uses, "allow": policy.allow, "deny": policy.deny, "sources": policy.sources });
        return output::json(json!({ "policies": policies.iter().map(entry).collect::<Vec<_>>() }));
    }
    let row = |(policy, name, kind): (RuleSet, String, &str)| {
        let [allows, denies, lists] = [policy.allow.len(), policy.deny.len(), policy.sources.len()]
            .map(|count| count.to_string());
        [name, kind.into(), allows, denies, lists, policy.uses.unwrap_or_default().join(" ")]
    };
    output::table_with_header(
        ["NAME", "KIND", "ALLOW", "DENY", "LISTS", "USES"],
        policies.into_iter().map(row),
    )
}

fn show(host: &Host, record: Option<&Record>, name: &str, format: Format) -> Result<(), Error> {
    discover(host, false)?;
    let (policy, plan) =
        (host.home.resolve_policy(name, record)?, host.home.plan_of_policy(name, record)?);
    if format.json {
        let layers: Vec<_> = plan.tiers.iter().rev().map(tier_json).collect();
        return output::json(
            json!({ "name": name, "allow": policy.allow, "deny": policy.deny, "layers": layers }),
        );
    }
    tier_table(plan.tiers.iter().rev())
}

fn refresh(host: &Host, record: Option<&Record>, name: &str) -> Result<(), Error> {
    if name == RuleSet::DEFAULT {
        let found = discover(host, true)?;
        let caveat = if found.is_incomplete() {
            "; some index could not be reached, so its download hosts may be missing"
        } else {
            ""
        };
        notice(format_args!("asked the package clients for their registries{caveat}"));
    }
    start::blocklists(&host.home.plan_of_policy(name, record)?).try_for_each(|list| {
        let summary = list.fetch(&host.home, &host.cache)?;
        notice(format_args!(
            "{}: {} hosts, {} lines skipped",
            list.url, summary.denied, summary.skipped
        ));
        Ok(())
    })
}
