//! A server on the host's own loopback, as a host that a secret can be for.

/// A gateway on this machine. The guest speaks plain HTTP/1 to it, which never leaves the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loopback {
    /// Its port.
    pub port: u16,
    /// It speaks TLS, with a certificate for `localhost`.
    pub is_secure: bool,
}

impl Loopback {
    /// What stands for it among a secret's hosts, and in [`Broker::serve`](crate::Broker::serve).
    pub fn host(self) -> String {
        format!("{}-{}.localhost", if self.is_secure { "https" } else { "http" }, self.port)
    }

    /// The inverse of [`host`](Self::host).
    pub fn of(host: &str) -> Option<Self> {
        let (scheme, port) = host.strip_suffix(".localhost")?.split_once('-')?;
        let found = Self { port: port.parse().ok()?, is_secure: scheme == "https" };
        (found.host() == host).then_some(found)
    }
}
