//! Which destinations the guest may reach. Nothing here does I/O.

mod blocklist;
mod layer;
mod requests;
mod rule;
#[cfg(test)]
mod tests;

use std::net::Ipv4Addr;

pub use self::blocklist::{BlocklistError, BlocklistSummary};
pub use self::layer::Layer;
pub use self::requests::Ruling;
use self::rule::Pattern;
pub use self::rule::{Rule, RuleError};
use crate::name::Name;

/// Layers of rules. The highest layer with an opinion decides, and what none allows is refused.
///
/// The default allows nothing.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    layers: Vec<Layer>,
    dns_open: bool,
    dns_exact: bool,
    /// What this does not allow as well is refused.
    bounds: Option<Layer>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Allow(Rule),
    Deny(Rule),
    Unlisted,
}

impl Policy {
    /// Stacks `layers`, the lowest first.
    pub fn new(layers: impl IntoIterator<Item = Layer>) -> Self {
        Self { layers: layers.into_iter().collect(), ..Self::default() }
    }

    /// Sends names that no rule mentions to the resolver too. Connections to them stay refused,
    /// but the guest can carry data out in its queries.
    #[must_use]
    pub fn dns_open(mut self, open: bool) -> Self {
        self.dns_open = open;
        self
    }

    /// Keeps from the resolver a query for a name that only a wildcard allows. A connection to it
    /// is still looked up.
    #[doc(hidden)]
    #[must_use]
    pub fn dns_exact(mut self, exact: bool) -> Self {
        self.dns_exact = exact;
        self
    }

    /// Leaves allowed only what `bounds` allows too.
    #[doc(hidden)]
    #[must_use]
    pub fn within(self, bounds: Layer) -> Self {
        Self { bounds: Some(bounds), dns_open: false, ..self }
    }

    fn is_out_of_bounds(&self, opinion: impl Fn(&Layer) -> Option<Verdict>) -> bool {
        self.bounds.as_ref().is_some_and(|it| !matches!(opinion(it), Some(Verdict::Allow(_))))
    }

    /// Whether a rule allows this port of a name or an address.
    pub fn allows(&self, host: &str, port: u16) -> bool {
        let verdict = match (host.parse(), Name::new(host)) {
            (Ok(address), _) => self.judge_address(address, Some(port)),
            (_, Ok(name)) => self.access(&name, port).verdict(),
            _ => Verdict::Unlisted,
        };
        matches!(verdict, Verdict::Allow(_))
    }

    /// By the rules for whole hosts. `port` is `None` for ICMP, which only a rule for every port
    /// matches.
    pub(crate) fn judge_name(&self, name: &Name, port: Option<u16>) -> Verdict {
        self.judge(|layer| layer.judge_name(name, port))
    }

    pub(crate) fn judge_address(&self, address: Ipv4Addr, port: Option<u16>) -> Verdict {
        self.judge(|layer| {
            layer.judge_address(address, port).filter(|verdict| match verdict {
                // Clouds serve credentials on link-local addresses: a broad range leaves them out.
                Verdict::Allow(Rule { pattern: Pattern::Range(range), .. }) => {
                    !address.is_link_local() || range.prefix >= 16
                }
                _ => true,
            })
        })
    }

    /// Whether `name` may be sent to the host's resolver. If not, gives the deny rule, if any.
    pub(crate) fn judge_lookup(&self, name: &Name) -> Result<(), Option<Rule>> {
        let lets_out = |verdict: &Verdict| match verdict {
            Verdict::Allow(Rule { pattern: Pattern::Subdomains(_), .. }) => !self.dns_exact,
            verdict => matches!(verdict, Verdict::Allow(_)),
        };
        let allowed_on = |port| lets_out(&self.access(name, port).verdict());
        match self.judge_name(name, None) {
            verdict if lets_out(&verdict) => Ok(()),
            Verdict::Unlisted if self.dns_open => Ok(()),
            _ if self.layers.iter().chain(&self.bounds).flat_map(Layer::ports).any(allowed_on) => {
                Ok(())
            }
            Verdict::Deny(rule) => Err(Some(rule)),
            _ => Err(None),
        }
    }

    fn judge(&self, opinion: impl Fn(&Layer) -> Option<Verdict>) -> Verdict {
        match self.layers.iter().rev().find_map(&opinion) {
            Some(Verdict::Allow(_)) if self.is_out_of_bounds(opinion) => Verdict::Unlisted,
            verdict => verdict.unwrap_or(Verdict::Unlisted),
        }
    }
}
