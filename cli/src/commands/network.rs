//! `clawk network`.

use clawk_sandbox::{Denied, Error, Rules, Sandbox, SandboxName};
use clawk_vmm::{Rule, RuleError};
use serde_json::json;

use crate::args::{Format, Network, RuleEdit};
use crate::host::Host;
use crate::output;

pub fn network(host: &Host, command: Network) -> Result<(), Error> {
    match command {
        Network::Allow(words) => edit(host, &words, "allowed", |rules, rule| {
            rules.allow(rule);
            Ok(())
        }),
        Network::Block(words) => edit(host, &words, "blocked", |rules, rule| {
            rules.block(rule);
            Ok(())
        }),
        Network::Remove(words) => edit(host, &words, "removed", |rules, rule| {
            let missing = || {
                Error::Invalid(format!(
                    "there is no rule {rule}; `clawk network list` shows the rules"
                ))
            };
            rules.remove(rule).then_some(()).ok_or_else(missing)
        }),
        Network::List(query) => list(&host.require(query.target.name.as_ref())?, query.format),
        Network::Denials(query) => {
            denials(&host.require(query.target.name.as_ref())?, query.format)
        }
    }
}

/// Applies `change` for every rule, or for none.
fn edit(
    host: &Host,
    edit: &RuleEdit,
    verb: &str,
    change: impl Fn(&mut Rules, &Rule) -> Result<(), Error>,
) -> Result<(), Error> {
    let (name, words) = split_name(host, &edit.words);
    let sandbox = host.require(name.as_ref())?;
    let rules: Result<Vec<Rule>, RuleError> = words.iter().map(|word| word.parse()).collect();
    let rules = rules.map_err(|error| Error::Invalid(error.to_string()))?;
    sandbox.edit(|record| rules.iter().try_for_each(|rule| change(&mut record.network, rule)))?;
    rules
        .iter()
        .for_each(|rule| output::notice(format_args!("{verb} {rule} for {}", sandbox.name())));
    Ok(())
}

/// The first of several words is a name if a sandbox has it, or if it has no dot: a mistyped name
/// must not become a rule for this directory's sandbox.
fn split_name<'a>(host: &Host, words: &'a [String]) -> (Option<SandboxName>, &'a [String]) {
    let is_name =
        |name: &SandboxName| host.home.get(name).is_some() || !name.as_str().contains('.');
    match words {
        [first, rest @ ..] if !rest.is_empty() => {
            first.parse().ok().filter(is_name).map_or((None, words), |name| (Some(name), rest))
        }
        _ => (None, words),
    }
}

fn list(sandbox: &Sandbox, format: Format) -> Result<(), Error> {
    let rules = sandbox.record()?.network;
    if format.json {
        return output::json(
            json!({ "sandbox": sandbox.name(), "allow": rules.allowed(), "block": rules.blocked() }),
        );
    }
    let lists = [("allow", rules.allowed()), ("block", rules.blocked())];
    let rows = lists.into_iter().flat_map(|(action, rules)| {
        rules.iter().map(move |rule| [action.into(), rule.to_string()])
    });
    output::table_with_header(["ACTION", "RULE"], rows)
}

fn denials(sandbox: &Sandbox, format: Format) -> Result<(), Error> {
    let denials = sandbox.denials()?;
    if format.json {
        let entry = |denied: &Denied| {
            let Denied { host, port, protocol, count, last, rule, .. } = denied;
            json!({ "host": host, "port": port, "protocol": protocol, "count": count, "last_seen": output::timestamp(*last), "rule": rule })
        };
        return output::json(
            json!({ "sandbox": sandbox.name(), "denials": denials.iter().map(entry).collect::<Vec<_>>() }),
        );
    }
    let row = |Denied { host, port, protocol, count, last, rule, .. }| {
        [
            host,
            format!("{port}/{protocol}"),
            count.to_string(),
            output::timestamp(last),
            rule.unwrap_or("not allowed".into()),
        ]
    };
    output::table_with_header(
        ["HOST", "PORT", "COUNT", "LAST", "RULE"],
        denials.into_iter().map(row),
    )
}
