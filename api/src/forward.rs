//! A port of the host's loopback that leads into the guest.

use std::fmt;
use std::num::NonZeroU16;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Code, Error};

/// Written `HOST:GUEST`, or as one port for both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Forward {
    /// The port on the host's loopback.
    pub host: u16,
    /// The port in the guest.
    pub guest: u16,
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
