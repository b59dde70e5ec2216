//! What a caller can get wrong.

/// Why a secret, a value or an authority was refused. It never holds a secret's value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The name is not that of an environment variable.
    #[error("{0:?} cannot name a secret; use the name of its variable, such as GITHUB_TOKEN")]
    Name(String),
    /// The secret of this name has no host.
    #[error("the secret {0} names no host; list the hosts that may receive it")]
    NoHost(String),
    /// This is neither a name nor `*.suffix`.
    #[error(
        "{0:?} cannot receive a secret; write a name such as api.example.com or *.example.com, \
         in ASCII, and not an address, a port or a URL"
    )]
    Host(String),
    /// What follows a host is not methods and a path.
    #[error("{0:?} cannot receive a secret: {1}")]
    Scope(String, clawk_scope::ScopeError),
    /// The value cannot go in a header.
    #[error("the value of {name} cannot go in an HTTP header, because {reason}; set it again")]
    Value {
        /// The secret.
        name: String,
        /// What is wrong with its value.
        reason: &'static str,
    },
    /// The key of an [`Authority`](crate::Authority) could not be made, read or used.
    #[error("the key of the sandbox's certificate authority is unusable: {0}")]
    Authority(String),
}
