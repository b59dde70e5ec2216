//! The guest's network in user space: Ethernet frames in, policy, host sockets out.
//!
//! A [`Stack`] is the guest's gateway and DNS server. It gives every name its own synthetic
//! address, so the first packet of a flow says which name the guest wants. The [`Policy`] judges
//! that packet before any TCP state exists, and the host then dials by name, with ordinary
//! unprivileged sockets. The stack runs on its caller's thread and never blocks; other threads
//! direct it through a [`Control`].
//!
//! ```
//! use clawk_netstack::{Layer, Policy, Stack};
//!
//! let mut layer = Layer::default();
//! layer.allow("*.example.com".parse()?).deny("ads.example.com".parse()?);
//! let stack = Stack::new(Policy::new([layer]), std::sync::Arc::new(clawk_netstack::SystemResolver))?;
//! assert!(stack.control().denials().is_empty());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod address;
mod context;
mod control;
mod datagram;
mod denial;
mod dns;
mod flow;
mod flows;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;
mod gate;
mod inspect;
mod intercept;
mod link;
mod name;
mod name_table;
mod packet;
mod policy;
mod proxy;
mod resolve;
mod stack;
mod state;
mod sys;
mod tcp;

pub use address::{GATEWAY_IP, GUEST_IP, GUEST_MAC, HOST_NAME, MTU, PREFIX_LEN};
pub use clawk_proxy::ProxyError;
pub use control::{Control, Decision, Event, FlowId, FlowInfo};
pub use denial::{Cause, Denial, Protocol};
pub use flows::MAX_FLOWS;
pub use intercept::Intercepted;
pub use link::Link;
pub use policy::{BlocklistError, BlocklistSummary, Layer, Policy, Rule, RuleError, Ruling};
pub use proxy::Proxies;
pub use resolve::{Address, Answer, Question, ResolveError, Resolver, SystemResolver};
pub use stack::Stack;
pub use state::RestoreError;
