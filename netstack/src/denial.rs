//! The record of what was refused.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::Rule;

const CAPACITY: usize = 1024;

/// How the guest tried to reach a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Protocol {
    /// A TCP connection.
    Tcp,
    /// A UDP datagram.
    Udp,
    /// An ICMP echo request. Its port is 0.
    Icmp,
    /// A query for records other than addresses. Its port is 53.
    Dns,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
            Self::Icmp => "icmp",
            Self::Dns => "dns",
        })
    }
}

/// Why something was refused. It displays as a short phrase.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// No rule allows it. This is the one cause that an allow rule is sure to mend.
    Unlisted,
    /// A deny rule matches the host, or the address that it resolved to.
    Rule,
    /// It leads to the gateway, loopback, a link-local address or the host itself.
    LocalAddress,
    /// A TLS hello or an HTTP request named this host on a connection to another.
    NameMismatch,
    /// The TLS hello or HTTP request could not be read, so its name is unknown.
    Unreadable,
    /// It is QUIC, whose name cannot be checked. Clients fall back to TCP.
    Quic,
    /// The guest has too many flows open.
    Limit,
    /// Its host is limited to some HTTP requests.
    Request,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Unlisted => "no rule allows it",
            Self::Rule => "a rule denies it",
            Self::LocalAddress => "it leads to a local address",
            Self::NameMismatch => "named on a connection to another host",
            Self::Unreadable => "unreadable TLS hello or HTTP request",
            Self::Quic => "QUIC is not carried",
            Self::Limit => "too many connections",
            Self::Request => "its host is limited to some requests",
        })
    }
}

/// Every refusal so far for one host, port and protocol.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Denial {
    /// The name or address, in characters that are safe to print.
    pub host: String,
    /// The port.
    pub port: u16,
    /// The protocol.
    pub protocol: Protocol,
    /// How many times it was refused.
    pub count: u64,
    /// When it was last refused.
    pub last: SystemTime,
    /// The deny rule that matched last time, if one did.
    pub rule: Option<String>,
    /// Why it was last refused.
    pub cause: Cause,
}

/// A [`Cause`], with its rule where it has one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Refusal {
    pub(crate) cause: Cause,
    rule: Option<Rule>,
}

impl From<Cause> for Refusal {
    fn from(cause: Cause) -> Self {
        Self { cause, rule: None }
    }
}

impl From<Rule> for Refusal {
    fn from(rule: Rule) -> Self {
        Self { cause: Cause::Rule, rule: Some(rule) }
    }
}

/// The most recent denials. The oldest makes way when the table is full.
#[derive(Default)]
pub(crate) struct Denials {
    by_age: BTreeMap<u64, Denial>,
    age_of: HashMap<(String, u16, Protocol), u64>,
    clock: u64,
}

impl Denials {
    pub(crate) fn record(
        &mut self,
        host: String,
        port: u16,
        protocol: Protocol,
        refusal: Refusal,
    ) -> Denial {
        self.clock += 1;
        let earlier = self.age_of.insert((host.clone(), port, protocol), self.clock);
        let count = earlier.and_then(|age| self.by_age.remove(&age)).map_or(0, |d| d.count) + 1;
        if self.by_age.len() >= CAPACITY
            && let Some((_, oldest)) = self.by_age.pop_first()
        {
            self.age_of.remove(&(oldest.host, oldest.port, oldest.protocol));
        }
        let cause = refusal.cause;
        let rule = refusal.rule.map(String::from);
        let denial = Denial { host, port, protocol, count, last: SystemTime::now(), rule, cause };
        self.by_age.insert(self.clock, denial.clone());
        denial
    }

    pub(crate) fn newest_first(&self) -> Vec<Denial> {
        self.by_age.values().rev().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_are_counted_and_the_oldest_makes_way() {
        let mut denials = Denials::default();
        for n in 0..2 * CAPACITY {
            denials.record(format!("n{n}.test"), 80, Protocol::Tcp, Cause::Unlisted.into());
            denials.record("again.test".into(), 80, Protocol::Tcp, Cause::Unlisted.into());
        }
        let list = denials.newest_first();
        assert_eq!((list.len(), denials.age_of.len()), (CAPACITY, CAPACITY));
        assert_eq!((list[0].host.as_str(), list[0].count), ("again.test", 2 * CAPACITY as u64));
        assert_eq!(list[1].host, format!("n{}.test", 2 * CAPACITY - 1));
    }
}
