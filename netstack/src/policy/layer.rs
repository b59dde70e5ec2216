//! One layer of rules, indexed so that a lookup costs the same however many there are.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::net::Ipv4Addr;
use std::sync::Arc;

use super::requests::RequestRule;
use super::rule::{Pattern, Range};
use super::{Policy, Rule, Verdict};
use crate::address::HOST_NAME;
use crate::name::Name;

/// Rules of equal standing. The most specific one that matches decides, and deny wins a tie.
///
/// A longer name or prefix is more specific; between equals, a rule with a port is. Clones share
/// their rules until one is changed.
#[derive(Clone, Default)]
pub struct Layer {
    /// `None` holds the rules for every port.
    by_port: Arc<BTreeMap<Option<u16>, Index>>,
    /// What this denies is denied before any rule is looked at.
    pub(super) veto: Option<Arc<Policy>>,
    pub(super) requests: Arc<Vec<RequestRule>>,
    pub(super) is_guarded: bool,
}

#[derive(Clone, Default)]
struct Index {
    names: HashMap<Name, NameMarks>,
    ranges: HashMap<Range, Marks>,
}

#[derive(Clone, Copy, Default)]
struct NameMarks {
    name: Marks,
    subdomains: Marks,
}

#[derive(Clone, Copy, Default)]
struct Marks {
    allow: bool,
    deny: bool,
}

impl Layer {
    /// A layer that denies what `policy` denies, and has no opinion on what that allows.
    pub fn veto(policy: Policy) -> Self {
        Self { veto: Some(policy.into()), ..Self::default() }
    }

    /// A layer whose request rules allow a request only once it has been found harmless.
    #[doc(hidden)]
    pub fn guarded() -> Self {
        Self { is_guarded: true, ..Self::default() }
    }

    fn vetoed(&self, judge: impl FnOnce(&Policy) -> Verdict) -> Option<Verdict> {
        self.veto.as_deref().map(judge).filter(|verdict| matches!(verdict, Verdict::Deny(_)))
    }

    /// Allows what `rule` matches.
    pub fn allow(&mut self, rule: Rule) -> &mut Self {
        self.add(rule, false)
    }

    /// Denies what `rule` matches, and the subdomains of a name.
    pub fn deny(&mut self, rule: Rule) -> &mut Self {
        self.add(rule, true)
    }

    fn add(&mut self, rule: Rule, is_deny: bool) -> &mut Self {
        if rule.is_for_requests() {
            Arc::make_mut(&mut self.requests).push(RequestRule { rule, is_deny });
        } else if is_deny {
            self.marks(rule).deny = true;
        } else {
            self.marks(rule).allow = true;
        }
        self
    }

    fn index(&mut self, port: Option<u16>) -> &mut Index {
        Arc::make_mut(&mut self.by_port).entry(port).or_default()
    }

    fn marks(&mut self, rule: Rule) -> &mut Marks {
        let index = self.index(rule.port);
        match rule.pattern {
            Pattern::Name(name) => &mut index.names.entry(name).or_default().name,
            Pattern::Subdomains(name) => &mut index.names.entry(name).or_default().subdomains,
            Pattern::Range(range) => index.ranges.entry(range).or_default(),
        }
    }

    pub(super) fn reserve_names(&mut self, additional: usize) {
        self.index(None).names.reserve(additional);
    }

    /// The ports that some rule singles out.
    pub(super) fn ports(&self) -> impl Iterator<Item = u16> {
        let of_requests = self.requests.iter().map(|it| it.rule.port.unwrap_or(443));
        self.by_port.keys().copied().flatten().chain(of_requests)
    }

    /// The indexes that apply to `port`, the more specific first.
    fn indexes(&self, port: Option<u16>) -> impl Iterator<Item = (Option<u16>, &Index)> {
        let ports = port.map(Some).into_iter().chain([None]);
        ports.filter_map(|port| Some((port, self.by_port.get(&port)?)))
    }

    pub(super) fn judge_name(&self, name: &Name, port: Option<u16>) -> Option<Verdict> {
        if let Some(verdict) = self.vetoed(|policy| policy.judge_name(name, port)) {
            return Some(verdict);
        }
        let verdict = name.suffixes().enumerate().find_map(|(depth, suffix)| {
            self.indexes(port).find_map(|(port, index)| {
                let (key, marks) = index.names.get_key_value(suffix)?;
                let apex = || Rule::new(Pattern::Name(key.clone()), port);
                let below = || Rule::new(Pattern::Subdomains(key.clone()), port);
                match depth {
                    _ if marks.name.deny => Some(Verdict::Deny(apex())),
                    0 => marks.name.verdict(apex),
                    _ => marks.subdomains.verdict(below),
                }
            })
        });
        verdict.filter(|verdict| match verdict {
            // The host's loopback opens only to a rule that names it.
            Verdict::Allow(Rule { pattern: Pattern::Subdomains(_), .. }) => {
                name.as_str() != HOST_NAME
            }
            _ => true,
        })
    }

    pub(super) fn judge_address(&self, address: Ipv4Addr, port: Option<u16>) -> Option<Verdict> {
        if let Some(verdict) = self.vetoed(|policy| policy.judge_address(address, port)) {
            return Some(verdict);
        }
        (0..=32).rev().map(|prefix| Range::around(address, prefix)).find_map(|range| {
            self.indexes(port).find_map(|(port, index)| {
                index.ranges.get(&range)?.verdict(|| Rule::new(Pattern::Range(range), port))
            })
        })
    }
}

impl Marks {
    fn verdict(self, rule: impl FnOnce() -> Rule) -> Option<Verdict> {
        if self.deny {
            Some(Verdict::Deny(rule()))
        } else {
            self.allow.then(|| Verdict::Allow(rule()))
        }
    }
}

impl fmt::Debug for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries: usize = self.by_port.values().map(|i| i.names.len() + i.ranges.len()).sum();
        f.debug_struct("Layer").field("entries", &entries).finish()
    }
}
