//! Which destinations the guest may reach. Nothing here does I/O.

mod blocklist;
mod layer;
mod rule;
#[cfg(test)]
mod tests;

use std::net::Ipv4Addr;

pub use self::blocklist::{BlocklistError, BlocklistSummary};
pub use self::layer::Layer;
use self::rule::Pattern;
pub use self::rule::{Rule, RuleError};
use crate::address::HOST_NAME;
use crate::name::Name;

/// Layers of rules. The highest layer with an opinion decides, and what none allows is refused.
///
/// The default allows nothing.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    layers: Vec<Layer>,
    dns_open: bool,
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
        Self { layers: layers.into_iter().collect(), dns_open: false }
    }

    /// Sends names that no rule mentions to the resolver too. Connections to them stay refused,
    /// but the guest can carry data out in its queries.
    #[must_use]
    pub fn dns_open(mut self, open: bool) -> Self {
        self.dns_open = open;
        self
    }

    /// Whether a rule allows this port of a name or an address.
    pub fn allows(&self, host: &str, port: u16) -> bool {
        let verdict = match (host.parse(), Name::new(host)) {
            (Ok(address), _) => self.judge_address(address, Some(port)),
            (_, Ok(name)) => self.judge_name(&name, Some(port)),
            _ => Verdict::Unlisted,
        };
        matches!(verdict, Verdict::Allow(_))
    }

    /// `port` is `None` for ICMP, which only a rule for every port matches.
    pub(crate) fn judge_name(&self, name: &Name, port: Option<u16>) -> Verdict {
        self.judge(|layer| {
            layer.judge_name(name, port).filter(|verdict| match verdict {
                // The host's loopback opens only to a rule that names it.
                Verdict::Allow(Rule { pattern: Pattern::Subdomains(_), .. }) => {
                    name.as_str() != HOST_NAME
                }
                _ => true,
            })
        })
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
        let allowed_on = |port| matches!(self.judge_name(name, Some(port)), Verdict::Allow(_));
        match self.judge_name(name, None) {
            Verdict::Allow(_) => Ok(()),
            Verdict::Unlisted if self.dns_open => Ok(()),
            _ if self.layers.iter().flat_map(Layer::ports).any(allowed_on) => Ok(()),
            Verdict::Deny(rule) => Err(Some(rule)),
            Verdict::Unlisted => Err(None),
        }
    }

    fn judge(&self, opinion: impl Fn(&Layer) -> Option<Verdict>) -> Verdict {
        self.layers.iter().rev().find_map(opinion).unwrap_or(Verdict::Unlisted)
    }
}
