//! One rule, and the forms in which people write it.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::num::NonZeroU16;
use std::str::FromStr;
use std::sync::Arc;

use clawk_scope::{Methods, Scope, ScopeError};
use serde::{Deserialize, Serialize};

use crate::address;
use crate::name::{Name, NameError};

/// A set of destinations, to be allowed or denied by a [`Layer`](crate::Layer).
///
/// | Form | Matches |
/// | --- | --- |
/// | `example.com` | That name; in a deny, its subdomains too |
/// | `*.example.com` | Subdomains at any depth, but not `example.com` |
/// | `10.1.2.3`, `10.0.0.0/8` | An address or a range; `ip ` may come first |
/// | `example.com:5432` | Any of the above, on one port |
/// | `example.com GET,HEAD /v1/**` | Some HTTP requests to a name |
///
/// The last form needs the `clawk` command, which reads the requests. In an embedded VM, a
/// connection that such a rule would limit is refused.
///
/// Upper case, a trailing dot, an international name and a URL with no path are understood.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Rule {
    pub(super) pattern: Pattern,
    pub(super) port: Option<u16>,
    pub(super) scope: Option<Arc<Scope>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Pattern {
    Name(Name),
    Subdomains(Name),
    Range(Range),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Range {
    base: Ipv4Addr,
    pub(super) prefix: u8,
}

impl Range {
    /// The range of this `prefix` length, at most 32, that holds `address`.
    pub(super) fn around(address: Ipv4Addr, prefix: u8) -> Self {
        let mask = !u32::MAX.checked_shr(prefix.into()).unwrap_or(0);
        Self { base: Ipv4Addr::from_bits(address.to_bits() & mask), prefix }
    }
}

/// Why a text is not a [`Rule`], and what to write instead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a network rule: {fault}")]
pub struct RuleError {
    text: String,
    fault: Fault,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("it is not a valid international name")]
    International,
    #[error(
        "a rule cannot hold a login, or a path in a URL; write {0}, or for some requests only, \
         \"{0} GET /PATH/**\""
    )]
    MoreThanHost(Rule),
    #[error(transparent)]
    Scope(#[from] ScopeError),
    #[error("the host comes first, then the methods, then the path, as in example.com GET /v1/**")]
    MethodsFirst,
    #[error("methods and a path can follow only a name, and no address")]
    ScopeOfAddress,
    #[error("a port is a number from 1 to 65535; leave it out to mean every port")]
    Port,
    #[error("a wildcard stands for the subdomains of a name, as in *.example.com")]
    Wildcard,
    #[error("the guest has no IPv6; use the host's name, which is also dialled over IPv6")]
    Ipv6,
    #[error("the prefix length of a range is a number from 0 to 32, as in 10.0.0.0/8")]
    Prefix,
    #[error("the address has bits set beyond its prefix; write {0} for the whole range")]
    HostBits(Rule),
    #[error("`ip` takes an address or a range, such as 10.1.2.3 or 10.0.0.0/8")]
    NotAnAddress,
}

impl Rule {
    pub(super) fn new(pattern: Pattern, port: Option<u16>) -> Self {
        Self { pattern, port, scope: None }
    }

    /// Whether it has methods and a path.
    #[doc(hidden)]
    pub fn is_for_requests(&self) -> bool {
        self.scope.is_some()
    }

    /// Whether it is for `GET` and `HEAD` at most.
    #[doc(hidden)]
    pub fn only_reads(&self) -> bool {
        self.scope
            .as_ref()
            .is_some_and(|scope| "GET,HEAD".parse().is_ok_and(|it| scope.is_within(&it)))
    }

    /// The same, without methods and a path.
    #[doc(hidden)]
    #[must_use]
    pub fn for_whole_host(&self) -> Self {
        Self::new(self.pattern.clone(), self.port)
    }

    /// The name at the top of what it covers, unless it is for addresses.
    #[doc(hidden)]
    pub fn name(&self) -> Option<&str> {
        match &self.pattern {
            Pattern::Name(name) | Pattern::Subdomains(name) => Some(name.as_str()),
            Pattern::Range(_) => None,
        }
    }

    /// Unless it is for every port.
    #[doc(hidden)]
    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// Whether, as an allow, it is for this port of a name.
    #[doc(hidden)]
    pub fn covers(&self, host: &str, port: u16) -> bool {
        let has_name = match &self.pattern {
            Pattern::Name(name) => name.as_str() == host,
            Pattern::Subdomains(name) => {
                host.strip_suffix(name.as_str()).is_some_and(|rest| rest.ends_with('.'))
            }
            Pattern::Range(_) => false,
        };
        has_name && self.port.is_none_or(|own| own == port)
    }

    /// Whether no connection to these destinations ever leaves the guest, so that the rule has no
    /// effect. That holds for `localhost:3000`, for example.
    pub fn is_void(&self) -> bool {
        match &self.pattern {
            Pattern::Name(name) | Pattern::Subdomains(name) => {
                matches!(name.top_level(), "localhost" | "invalid")
            }
            Pattern::Range(Range { base, prefix }) => match base.octets() {
                [0 | 127, ..] => *prefix >= 8,
                [198, 19, ..] => *prefix >= 16,
                _ => *prefix >= 30 && address::is_virtual(*base),
            },
        }
    }
}

impl FromStr for Rule {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Self, RuleError> {
        parse(text.trim()).map_err(|fault| RuleError { text: text.to_owned(), fault })
    }
}

fn parse(text: &str) -> Result<Rule, Fault> {
    match text.split_once(char::is_whitespace) {
        Some(("ip", rest)) if rest.trim_start().contains(char::is_whitespace) => {
            Err(Fault::ScopeOfAddress)
        }
        Some(("ip", rest)) => parse_range(rest.trim_start())?.ok_or(Fault::NotAnAddress),
        Some((first, _)) if first.parse::<Methods>().is_ok() => Err(Fault::MethodsFirst),
        Some((host, scope)) => match parse_host(host)? {
            Rule { pattern: Pattern::Range(_), .. } => Err(Fault::ScopeOfAddress),
            rule => Ok(Rule { scope: Some(Arc::new(scope.parse()?)), ..rule }),
        },
        None => parse_host(text),
    }
}

fn parse_host(text: &str) -> Result<Rule, Fault> {
    if let Some(rule) = parse_range(text)? {
        return Ok(rule);
    }
    let location = text.split_once("://").map_or(text, |(_scheme, location)| location);
    let (authority, path) = location.split_once(['/', '?', '#']).unwrap_or((location, ""));
    let host = authority.rsplit_once('@').map_or(authority, |(_login, host)| host);
    let rule = parse_range(host)?.map_or_else(|| parse_name(host), Ok)?;
    if path.is_empty() && host == authority { Ok(rule) } else { Err(Fault::MoreThanHost(rule)) }
}

/// `None` if the text does not start with an address.
fn parse_range(text: &str) -> Result<Option<Rule>, Fault> {
    let before_slash = text.split('/').next().unwrap_or(text);
    if text.starts_with('[') || before_slash.parse::<Ipv6Addr>().is_ok() {
        return Err(Fault::Ipv6);
    }
    let Some(Ok(address)) = text.split(['/', ':']).next().map(Ipv4Addr::from_str) else {
        return Ok(None);
    };
    let (range, port) = split_port(text)?;
    let prefix = match range.split_once('/') {
        Some((_, prefix)) => prefix.parse().ok().filter(|&n| n <= 32).ok_or(Fault::Prefix)?,
        None => 32,
    };
    let range = Range::around(address, prefix);
    let rule = Rule::new(Pattern::Range(range), port);
    if range.base == address { Ok(Some(rule)) } else { Err(Fault::HostBits(rule)) }
}

fn parse_name(text: &str) -> Result<Rule, Fault> {
    let (host, port) = split_port(text)?;
    let pattern = match host.strip_prefix("*.") {
        Some(parent) => Pattern::Subdomains(to_name(parent)?),
        None => Pattern::Name(to_name(host)?),
    };
    Ok(Rule::new(pattern, port))
}

fn to_name(text: &str) -> Result<Name, Fault> {
    if text.contains('*') {
        Err(Fault::Wildcard)
    } else if text.is_ascii() {
        Ok(Name::new(text)?)
    } else {
        Ok(Name::new(&idna::domain_to_ascii(text).map_err(|_| Fault::International)?)?)
    }
}

fn split_port(text: &str) -> Result<(&str, Option<u16>), Fault> {
    let Some((host, port)) = text.split_once(':') else { return Ok((text, None)) };
    Ok((host, Some(port.parse::<NonZeroU16>().map_err(|_| Fault::Port)?.get())))
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = match &self.pattern {
            Pattern::Name(name) => name.to_string(),
            Pattern::Subdomains(name) => format!("*.{name}"),
            Pattern::Range(Range { base, prefix: 32 }) => base.to_string(),
            Pattern::Range(Range { base, prefix }) => format!("{base}/{prefix}"),
        };
        let port = self.port.map(|port| format!(":{port}")).unwrap_or_default();
        let scope = self.scope.as_ref().map(|scope| format!(" {scope}")).unwrap_or_default();
        f.pad(&(host + &port + &scope))
    }
}

impl From<Rule> for String {
    fn from(rule: Rule) -> Self {
        rule.to_string()
    }
}

impl TryFrom<String> for Rule {
    type Error = RuleError;

    fn try_from(text: String) -> Result<Self, RuleError> {
        text.parse()
    }
}
