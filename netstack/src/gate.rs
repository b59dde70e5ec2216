//! Whether a flow may go out, and where to.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::address::{self, HOST_NAME};
use crate::denial::Refusal;
use crate::name::Name;
use crate::name_table::NameTable;
use crate::packet::FlowKey;
use crate::policy::Verdict;
use crate::proxy::Proxy;
use crate::{Address, Cause, Policy, Protocol, Proxies};

/// What the guest is trying to reach.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub(crate) host: Host,
    pub(crate) port: u16,
    pub(crate) protocol: Protocol,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Host {
    Name(Name),
    Address(Ipv4Addr),
}

/// How the host reaches a target.
#[derive(Clone)]
pub(crate) enum Route {
    /// Addresses that need no lookup.
    Fixed(Vec<SocketAddr>),
    /// The addresses of this name that pass [`Target::screen`].
    Named(Name),
    /// Through a proxy, which is asked for a tunnel to this name.
    Tunnel(Proxy, Name),
    /// Through a proxy, which is sent each plain HTTP request.
    Forward(Proxy),
}

impl Route {
    pub(crate) fn name_to_look_up(&self) -> Option<&str> {
        match self {
            Self::Fixed(_) => None,
            Self::Named(name) => Some(name.as_str()),
            Self::Tunnel(proxy, _) | Self::Forward(proxy) => Some(proxy.host()),
        }
    }
}

impl Target {
    pub(crate) fn of(key: FlowKey, names: &mut NameTable) -> Self {
        let address = *key.remote.ip();
        let host = names.name_at(address).map_or(Host::Address(address), Host::Name);
        Self { host, port: key.remote.port(), protocol: key.protocol }
    }

    /// The name that the flow's TLS hello or HTTP requests must carry.
    ///
    /// A rule for an address, or for the host's loopback, opens it under any name.
    pub(crate) fn tied_name(&self) -> Option<&Name> {
        match &self.host {
            Host::Name(name) if name.as_str() != HOST_NAME => Some(name),
            _ => None,
        }
    }

    pub(crate) fn judge(&self, policy: &Policy) -> Result<(), Refusal> {
        let verdict = match self.host {
            Host::Name(ref name) if self.protocol == Protocol::Tcp => {
                policy.access(name, self.port).verdict()
            }
            Host::Name(ref name) => policy.judge_name(name, self.rule_port()),
            Host::Address(ip) if address::is_virtual(ip) || is_loopback(ip) => {
                return Err(Cause::LocalAddress.into());
            }
            Host::Address(ip) => policy.judge_address(ip, self.rule_port()),
        };
        match verdict {
            Verdict::Allow(_) => Ok(()),
            Verdict::Deny(rule) => Err(rule.into()),
            Verdict::Unlisted => Err(Cause::Unlisted.into()),
        }
    }

    /// Whether each request on the connection must be judged.
    pub(crate) fn needs_inspection(&self, policy: &Policy) -> bool {
        self.protocol == Protocol::Tcp
            && matches!(&self.host, Host::Name(name) if policy.access(name, self.port).needs_inspection())
    }

    pub(crate) fn route(&self, proxies: &Proxies) -> Route {
        let at = |ip: IpAddr| SocketAddr::new(ip, self.port);
        match &self.host {
            Host::Address(ip) => Route::Fixed(vec![at((*ip).into())]),
            Host::Name(name) if name.as_str() == HOST_NAME => {
                Route::Fixed(vec![at(Ipv4Addr::LOCALHOST.into()), at(Ipv6Addr::LOCALHOST.into())])
            }
            Host::Name(name) => match proxies.choose(name, self.port) {
                Some(proxy) if self.protocol == Protocol::Tcp => match self.port {
                    80 => Route::Forward(proxy.clone()),
                    _ => Route::Tunnel(proxy.clone(), name.clone()),
                },
                _ => Route::Named(name.clone()),
            },
        }
    }

    /// Keeps the addresses that a name may lead to. Whoever owns the name chooses them.
    pub(crate) fn screen(
        &self,
        addresses: &[Address],
        policy: &Policy,
    ) -> Result<Vec<SocketAddr>, Refusal> {
        let mut refusal = Cause::LocalAddress.into();
        let mut passed = Vec::new();
        for address in addresses.iter().filter(|address| !address.is_own) {
            let ip = address.ip.to_canonical();
            match self.judge_peer(ip, policy) {
                Ok(()) if is_local(ip) => {}
                Ok(()) => passed.push(SocketAddr::new(ip, self.port)),
                Err(denied) => refusal = denied,
            }
        }
        if passed.is_empty() { Err(refusal) } else { Ok(passed) }
    }

    /// A deny rule for an address holds under every name.
    pub(crate) fn judge_peer(&self, peer: IpAddr, policy: &Policy) -> Result<(), Refusal> {
        if let IpAddr::V4(ip) = peer
            && let Verdict::Deny(rule) = policy.judge_address(ip, self.rule_port())
        {
            return Err(rule.into());
        }
        Ok(())
    }

    fn rule_port(&self) -> Option<u16> {
        (self.protocol != Protocol::Icmp).then_some(self.port)
    }
}

/// Connecting to 0.0.0.0 reaches loopback too.
fn is_loopback(ip: Ipv4Addr) -> bool {
    matches!(ip.octets(), [0 | 127, ..])
}

fn is_local(ip: IpAddr) -> bool {
    ip.is_multicast()
        || match ip {
            IpAddr::V4(ip) => is_loopback(ip) || ip.is_link_local() || ip.is_broadcast(),
            IpAddr::V6(ip) => ip.is_loopback() || ip.is_unspecified() || ip.is_unicast_link_local(),
        }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Address(address) => address.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_leads_to_private_addresses_but_never_to_local_ones() {
        let host = Host::Name(Name::new("good.test").unwrap());
        let target = Target { host, port: 80, protocol: Protocol::Tcp };
        let screen = |ip: &str, is_own| {
            target.screen(&[Address { ip: ip.parse().unwrap(), is_own }], &Policy::default())
        };
        let local = "127.0.0.53 0.0.0.0 169.254.1.1 224.0.0.1 ::1 :: fe80::1 ::ffff:127.0.0.1";
        for ip in local.split(' ') {
            assert_eq!(screen(ip, false), Err(Cause::LocalAddress.into()), "{ip}");
        }
        for ip in ["10.1.2.3", "192.168.1.1", "fd00::1"] {
            assert_eq!(screen(ip, false).unwrap().len(), 1, "{ip}");
            assert_eq!(screen(ip, true), Err(Cause::LocalAddress.into()), "{ip}");
        }
    }
}
