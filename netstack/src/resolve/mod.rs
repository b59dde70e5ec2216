//! Name lookups on the host.

mod pool;
mod system;

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use self::pool::{Lookups, Waiter};
pub use self::system::SystemResolver;

/// Looks up names that the policy has let through. Calls may block, and come from several threads.
pub trait Resolver: Send + Sync {
    /// Answers one question.
    fn look_up(&self, question: &Question) -> Answer;
}

impl<F: Fn(&Question) -> Answer + Send + Sync> Resolver for F {
    fn look_up(&self, question: &Question) -> Answer {
        self(question)
    }
}

/// What is asked about a name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Question {
    /// Its addresses.
    Addresses(String),
    /// Its records of this type.
    Records(String, u16),
}

/// What a lookup gave.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Answer {
    /// At least one address, the preferred first.
    Addresses(Arc<[Address]>),
    /// A DNS response, in wire format.
    Records(Vec<u8>),
    /// Nothing.
    Failed(ResolveError),
}

impl Answer {
    /// The answer when the resolver itself is at fault.
    pub fn failure(cause: impl ToString) -> Self {
        Self::Failed(ResolveError::Failed(cause.to_string()))
    }
}

/// One address of a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    /// The address.
    pub ip: IpAddr,
    /// It belongs to one of the host's own interfaces, which no name may open.
    pub is_own: bool,
}

/// Why a lookup gave nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum ResolveError {
    /// The name does not exist.
    #[error("no such name")]
    NoSuchName,
    /// The name exists, but has no address.
    #[error("the name has no address")]
    NoAddress,
    /// The resolver gave no answer.
    #[error("the lookup failed: {0}")]
    Failed(String),
}
