//! What the user should hear of.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::MAX_CONNECTIONS;

/// A request or a connection went wrong. It prints as the cause and the fix, in sanitized text.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Notice {
    /// The host that the guest connected to.
    pub host: String,
    /// What went wrong.
    pub problem: Problem,
}

/// A request has carried the value of a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Use {
    /// The secret's name.
    pub name: String,
    /// The host that got it.
    pub host: String,
    /// The status of the answer, if one came.
    pub status: Option<u16>,
}

/// The cause of a [`Notice`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Problem {
    /// A request needs the secret of this name, which has no value.
    MissingValue(String),
    /// Likewise, for one whose value a command on the host was to print.
    NotPrinted(String),
    /// A request holds the placeholder of this secret, which is for other hosts. It went out as is.
    NotForHost(String),
    /// Likewise, for a login that is for other paths of this host.
    NotForPath(String),
    /// Likewise, for a secret that is for other methods or paths.
    OutOfScope(String),
    /// A request is for this other host, or for none.
    HostDiffers(String),
    /// A request has this method, which could reflect or tunnel a secret.
    Method(String),
    /// Servers could disagree on where a request's body ends.
    Framing,
    /// A request's headers would be too large with the values in them.
    TooLarge,
    /// The server's certificate failed verification, for this reason.
    Unverified(String),
    /// TLS with the server failed, for this other reason.
    Server(String),
    /// The guest's client did not accept the sandbox's certificate.
    Distrusted,
    /// [`MAX_CONNECTIONS`] are open already.
    Busy,
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = &self.host;
        match &self.problem {
            Problem::MissingValue(name) => write!(
                f,
                "a request to {host} was not sent, because the secret {name} has no value; \
                 set {name} on the host, then run or attach again"
            ),
            Problem::NotPrinted(name) => write!(
                f,
                "a request to {host} was not sent, because the command for the secret {name} has \
                 failed on the host; `clawk logs` says why"
            ),
            Problem::NotForHost(name) => write!(
                f,
                "{host} was sent only the placeholder of {name}, which is a secret for other \
                 hosts; add {host} to them if it should get the value"
            ),
            Problem::NotForPath(_) => write!(
                f,
                "a request went to {host} without your login, which is lent only for this \
                 workspace's repository; `clawk auth remotes` shows what is lent"
            ),
            Problem::OutOfScope(name) => write!(
                f,
                "a request went to {host} with only the placeholder of {name}, which is a secret \
                 for other methods or paths; widen its line in `secrets` if it should get the value"
            ),
            Problem::HostDiffers(other) => write!(
                f,
                "a request to {host} was not sent, because its Host is {other:?}; \
                 connect to the host that the request names"
            ),
            Problem::Method(method) => write!(
                f,
                "a request to {host} was not sent, because {method} could expose a secret or \
                 open a tunnel; use another method"
            ),
            Problem::Framing => write!(
                f,
                "a request to {host} was not sent, because the length of its body is ambiguous; \
                 send either Content-Length or Transfer-Encoding: chunked"
            ),
            Problem::TooLarge => write!(
                f,
                "a request to {host} was not sent, because its secrets make its headers too \
                 large; send each placeholder once"
            ),
            Problem::Unverified(reason) => write!(
                f,
                "nothing was sent to {host}, because its certificate could not be verified \
                 ({reason}); if it has a private CA, add that to the host's trust store or \
                 SSL_CERT_FILE, then restart the sandbox"
            ),
            Problem::Server(reason) => write!(
                f,
                "nothing was sent to {host}, because TLS with it failed ({reason}); \
                 check that the host itself can reach it with TLS 1.2 or later"
            ),
            Problem::Distrusted => write!(
                f,
                "a program in the guest refused the sandbox's certificate for {host}; \
                 make it use the guest's trust store, and pin no certificate for that host"
            ),
            Problem::Busy => write!(
                f,
                "a connection to {host} was closed, because {MAX_CONNECTIONS} are open to hosts \
                 that have secrets or request rules; close some"
            ),
        }
    }
}
