//! Name lookups on the host.

mod pool;
mod system;

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

pub(crate) use self::pool::{Answer, Lookups, Question, Waiter};
pub use self::system::SystemResolver;

/// Looks up names that the policy has let through. Calls may block, and come from several threads.
pub trait Resolver: Send + Sync {
    /// The addresses of `name`, the preferred first.
    fn addresses(&self, name: &str) -> Result<Vec<Address>, ResolveError>;

    /// A DNS response, in wire format, with the records of `name` that have this type.
    fn records(&self, name: &str, record_type: u16) -> Result<Vec<u8>, ResolveError>;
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
