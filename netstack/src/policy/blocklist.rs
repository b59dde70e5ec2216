//! Published blocklists, in hosts, domain-list and Adblock syntax.

use std::net::IpAddr;

use super::rule::Pattern;
use super::{Layer, Rule};
use crate::name::Name;

/// What [`Layer::deny_blocklist`] made of a list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlocklistSummary {
    /// Entries that became deny rules.
    pub denied: usize,
    /// Lines that say something other than "block this host": a path, a page element, an
    /// exception, or nothing intelligible.
    pub skipped: usize,
}

/// The text holds no entry, so it is probably an error page and not a blocklist.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("found no entry in hosts, domain-list or Adblock syntax ({skipped} lines not understood)")]
pub struct BlocklistError {
    skipped: usize,
}

impl Layer {
    /// Denies every host on a list. The three syntaxes may be mixed.
    ///
    /// A list never allows anything: an Adblock exception (`@@`) is skipped.
    pub fn deny_blocklist(&mut self, text: &str) -> Result<BlocklistSummary, BlocklistError> {
        let mut summary = BlocklistSummary::default();
        self.reserve_names(text.lines().filter(|line| line.contains('.')).count());
        for line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
            if line.is_empty() || line.starts_with(['#', '!', '[']) {
                continue;
            }
            let before = summary.denied;
            for rule in entries(line).filter_map(to_rule) {
                self.deny(rule);
                summary.denied += 1;
            }
            summary.skipped += usize::from(summary.denied == before);
        }
        match summary {
            BlocklistSummary { denied: 0, skipped } => Err(BlocklistError { skipped }),
            _ => Ok(summary),
        }
    }
}

fn entries(line: &str) -> impl Iterator<Item = &str> {
    let mut words = line.split_ascii_whitespace().take_while(|word| !word.starts_with('#'));
    let first = words.next().unwrap_or_default();
    let second = words.next();
    let (entry, aliases) = match second {
        None => (first.strip_prefix("||").map_or(Some(first), adblock_host), None),
        Some(_) if first.parse::<IpAddr>().is_ok() => (second, Some(words)),
        Some(_) => (None, None),
    };
    entry.into_iter().chain(aliases.into_iter().flatten())
}

/// Other options limit a filter to some pages or kinds of content, which a firewall cannot see.
fn adblock_host(filter: &str) -> Option<&str> {
    let (host, options) = filter.split_once('^')?;
    matches!(options, "" | "|" | "$all" | "$important").then_some(host)
}

fn to_rule(entry: &str) -> Option<Rule> {
    // Hosts files open with the machine's own names. A bare word would deny a whole top-level
    // domain, and a URL or an element filter is about less than a host.
    let is_boilerplate = matches!(entry, "0.0.0.0" | "localhost.localdomain");
    if is_boilerplate || !entry.trim_end_matches('.').contains('.') || entry.contains('#') {
        return None;
    }
    // Nearly every entry is a plain name, which need not be tried as each other form first.
    if let Ok(name) = Name::new(entry) {
        return Some(Rule::new(Pattern::Name(name), None));
    }
    let rule: Rule = entry.parse().ok()?;
    (matches!(rule.pattern, Pattern::Range(_)) || !entry.contains('/')).then_some(rule)
}
