//! Uses the host's credentials on a guest's behalf, so that they never enter it.
//!
//! A [`Broker`] stands inside the guest's TLS connections to the hosts that a [`Secret`] names, and
//! swaps the secret's placeholder for its value. It also stands in connections whose requests a
//! [`Filter`] is to judge. An [`SshAgent`] lets the guest sign with the keys
//! in the host's ssh-agent. Neither dials the network: both are handed their connections.
//!
//! ```
//! use clawk_broker::{Authority, Broker, Secret};
//!
//! let broker = Broker::new(Authority::generate()?);
//! broker.declare(&[Secret::new("GITHUB_TOKEN", ["github.com", "api.github.com"])?]);
//! broker.set_value("GITHUB_TOKEN", Some("the real one"))?;
//!
//! // These two are all that the guest gets.
//! assert!(broker.placeholder("GITHUB_TOKEN").starts_with("clawk-placeholder-"));
//! assert!(broker.certificate().is_some());
//! # Ok::<(), clawk_broker::Error>(())
//! ```

#![forbid(unsafe_code)]

mod authority;
mod broker;
mod error;
mod https;
mod loopback;
mod notice;
mod observer;
mod secret;
mod ssh_agent;
mod vault;

pub use authority::Authority;
pub use broker::Broker;
pub use error::Error;
pub use https::{Exchange, Filter, MAX_CONNECTIONS, Place, Reply, readings_of};
pub use loopback::Loopback;
pub use notice::{Notice, Problem, Use};
pub use secret::Secret;
pub use ssh_agent::{Keys, Outcome, Purpose, Signature, SshAgent};
pub use vault::{Credential, is_authentication_header};
