//! `clawk network`.

pub mod report;
mod watch;

use clawk_sandbox::{Error, Rules};
use clawk_vmm::{Rule, RuleError};

use crate::args::{Network, RuleEdit};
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
                    "you have added no rule {rule}; `clawk network list` shows where each comes from, and `clawk network block` overrides any"
                ))
            };
            rules.remove(rule).then_some(()).ok_or_else(missing)
        }),
        Network::List(query) => {
            report::list(host, &host.require(query.target.name.as_ref())?, query.format)
        }
        Network::Denials(query) => {
            report::denials(&host.require(query.target.name.as_ref())?, query.format)
        }
        Network::Audit(query) => {
            report::audit(&host.require(query.target.name.as_ref())?, query.format)
        }
        Network::Watch(target) => watch::watch(host, &host.require(target.name.as_ref())?),
    }
}

/// Applies `change` for every rule, or for none.
fn edit(
    host: &Host,
    edit: &RuleEdit,
    verb: &str,
    change: impl Fn(&mut Rules, &Rule) -> Result<(), Error>,
) -> Result<(), Error> {
    let (sandbox, words) = host.split_name(&edit.words, |word| word.contains('.'))?;
    let rules: Result<Vec<Rule>, RuleError> = words.iter().map(|word| word.parse()).collect();
    let rules = rules.map_err(|error| Error::Invalid(error.to_string()))?;
    sandbox.edit(|record| rules.iter().try_for_each(|rule| change(&mut record.network, rule)))?;
    rules
        .iter()
        .for_each(|rule| output::notice(format_args!("{verb} {rule} for {}", sandbox.name())));
    Ok(())
}
