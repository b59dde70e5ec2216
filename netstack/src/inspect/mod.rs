//! Ties a connection to its name.
//!
//! One address often serves many names, so allowing a name must not open its neighbours. The
//! inspector reads what the guest sends, and stops a TLS hello or an HTTP request for any other
//! name before it is complete. It never delays the server, nor a protocol that it does not know.

mod http;
#[cfg(test)]
mod tests;
mod tls;

use self::http::Requests;
use self::tls::Hello;
use crate::name::Name;

/// Why a stream may not go on.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Violation {
    /// It asks for this other host.
    Foreign(String),
    Unreadable,
}

impl Violation {
    fn unless_named(name: &Name, claim: &[u8]) -> Result<(), Self> {
        if name.is(claim) { Ok(()) } else { Err(Self::Foreign(crate::name::mask(claim))) }
    }
}

pub(crate) enum Inspector {
    /// The guest has sent nothing yet.
    Fresh(Name, u16),
    Tls(Hello),
    Http(Requests),
    /// A TLS hello has named the host, or it is our own, and everything passes.
    Greeted(Name, u16),
    /// Everything passes.
    Off,
}

/// What an inspection of some bytes came to.
enum Step {
    /// This many were taken, and there is more to see.
    Took(usize),
    /// This many were taken, and the rest of the stream passes.
    Finished(usize),
    /// The same, and they ended a hello that names this host.
    Greeted(usize, Name, u16),
}

impl Inspector {
    /// For a connection to a proxy, where nothing but HTTP requests for `name` may pass.
    pub(crate) fn for_proxy(name: Name, credentials: String) -> Self {
        Self::Http(Requests::new(name, 80, Some(credentials)))
    }

    /// How many of the next `available` bytes pass unseen. [`Self::skip`] must follow.
    pub(crate) fn exempt(&self, available: usize) -> usize {
        match self {
            Self::Greeted(..) | Self::Off => available,
            Self::Http(requests) => requests.body_left().min(available),
            Self::Fresh(..) | Self::Tls(_) => 0,
        }
    }

    pub(crate) fn skip(&mut self, len: usize) {
        if let Self::Http(requests) = self {
            requests.skip(len);
        }
    }

    /// Takes some of `bytes` and returns how many. What may now go out is added to `cleared`.
    pub(crate) fn inspect(
        &mut self,
        bytes: &[u8],
        cleared: &mut Vec<u8>,
    ) -> Result<usize, Violation> {
        let step = match self {
            Self::Fresh(name, port) => {
                *self = match bytes.first() {
                    Some(&first) if tls::is_record_type(first) => {
                        Self::Tls(Hello::new(name.clone(), *port))
                    }
                    _ => Self::Http(Requests::new(name.clone(), *port, None)),
                };
                Step::Took(0)
            }
            Self::Tls(hello) => hello.inspect(bytes, cleared)?,
            Self::Http(requests) => requests.inspect(bytes, cleared)?,
            Self::Greeted(..) | Self::Off => Step::Finished(0),
        };
        match step {
            Step::Took(len) => Ok(len),
            Step::Finished(len) => {
                *self = Self::Off;
                Ok(len)
            }
            Step::Greeted(len, name, port) => {
                *self = Self::Greeted(name, port);
                Ok(len)
            }
        }
    }

    /// The name and port, once, after a TLS hello for that name has been cleared.
    pub(crate) fn take_greeting(&mut self) -> Option<(Name, u16)> {
        let Self::Greeted(name, port) = self else { return None };
        let greeting = (name.clone(), *port);
        *self = Self::Off;
        Some(greeting)
    }

    /// Checks that the stream may end here. A server might act on a request that is cut short.
    pub(crate) fn finish(&self) -> Result<(), Violation> {
        match self {
            Self::Tls(_) => Err(Violation::Unreadable),
            Self::Http(requests) => requests.finish(),
            Self::Fresh(..) | Self::Greeted(..) | Self::Off => Ok(()),
        }
    }
}

/// Whether a datagram could open a QUIC connection, whose hello is encrypted.
///
/// Such a datagram has a long header and at least 1,200 bytes (RFC 9000, section 14.1).
pub(crate) fn is_quic(port: u16, datagram: &[u8]) -> bool {
    let Some((&[flags, a, b, c, d], _)) = datagram.split_first_chunk() else { return port == 443 };
    let is_known_version = matches!(
        [a, b, c, d],
        [0, 0, 0, 1] | [0x6b, 0x33, 0x43, 0xcf] | [0xff, 0, 0, _] | [0xfa, 0xce, 0xb0, _]
    );
    port == 443 || (flags & 0x80 != 0 && is_known_version && datagram.len() >= 1200)
}

/// Feeds `stream` in pieces as a relay would. Returns what reached the server, and the verdict.
#[cfg(any(test, feature = "fuzz"))]
pub(crate) fn relay(
    mut inspector: Inspector,
    stream: &[u8],
    piece: usize,
) -> (Vec<u8>, Result<(), Violation>) {
    let mut out = Vec::new();
    for mut bytes in stream.chunks(piece) {
        while !bytes.is_empty() {
            let mut taken = inspector.exempt(bytes.len());
            out.extend(&bytes[..taken]);
            inspector.skip(taken);
            if taken == 0 {
                match inspector.inspect(bytes, &mut out) {
                    Ok(len) => taken = len,
                    Err(violation) => return (out, Err(violation)),
                }
            }
            bytes = &bytes[taken..];
        }
    }
    (out, inspector.finish())
}
