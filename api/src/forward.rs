//! A port of the host's loopback that leads into the guest.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::num::NonZeroU16;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Code, Error};

/// Below this are the host's own services, which a guest must not stand in for.
const FIRST_AUTO_PORT: u16 = 1024;
const MAX_AUTO_PORTS: usize = 64;

/// Written `HOST:GUEST`, or as one port for both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Forward {
    /// The port on the host's loopback.
    pub host: u16,
    /// The port in the guest.
    pub guest: u16,
}

impl Forward {
    /// Whether it can lead to what the guest has bound to `address`. It connects to `localhost`.
    pub fn can_reach(address: IpAddr) -> bool {
        address.is_unspecified() || address == Ipv4Addr::LOCALHOST || address == Ipv6Addr::LOCALHOST
    }

    /// Those of the `listening` ports, which are in order, that `forward auto` opens beside the `fixed` ones.
    pub fn automatic(mut listening: Vec<u16>, fixed: &[Self]) -> Vec<u16> {
        let is_free = |port: u16| fixed.iter().all(|it| it.host != port && it.guest != port);
        listening.retain(|&port| port >= FIRST_AUTO_PORT && is_free(port));
        listening.dedup();
        listening.truncate(MAX_AUTO_PORTS);
        listening
    }
}

impl FromStr for Forward {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (host, guest) = text.split_once(':').unwrap_or((text, text));
        match (host.parse::<NonZeroU16>(), guest.parse::<NonZeroU16>()) {
            (Ok(host), Ok(guest)) => Ok(Self { host: host.get(), guest: guest.get() }),
            _ => Err(Error::new(Code::InvalidArgument, format!("{text:?} is not a forward"))
                .hint("write PORT or HOST:GUEST, with ports from 1 to 65535")),
        }
    }
}

impl fmt::Display for Forward {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.guest)
    }
}
