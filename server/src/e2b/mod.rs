//! E2B's API, so that its SDKs work against this server.
//!
//! `control` serves what E2B's cloud does, and `inside` what its daemon in each sandbox does. What
//! must outlast this process is in the sandbox's [`note`].

mod control;
mod errand;
mod housekeeping;
mod inside;
mod lifecycle;
mod metrics;
mod network;
mod note;
mod ports;
mod reply;
mod templates;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, RwLock};

use axum::Router;
use clawk_api::{SandboxFactory, SandboxName};

pub(crate) use self::housekeeping::keep_house;
pub use self::inside::fuzz;
pub(crate) use self::ports::{Destination, forward};
use crate::{Server, locked};

/// What E2B's clients may ask for, beyond what every new sandbox gets.
pub struct Offer {
    /// The workspaces that a client may name.
    pub workspaces: Vec<Box<dyn SandboxFactory>>,
    /// It and the names below it lead to this server.
    pub domain: String,
    /// The most vCPUs that a sandbox may have.
    pub cpus: u8,
    /// Likewise, in bytes.
    pub memory: u64,
}

#[derive(Default)]
pub(crate) struct State {
    gates: Mutex<BTreeMap<SandboxName, Arc<RwLock<()>>>>,
    samples: metrics::Samples,
}

impl State {
    /// Whoever changes a sandbox's note holds this alone. Whoever would wake its guest shares it,
    /// so that nothing wakes one that has just been paused.
    fn gate(&self, name: &SandboxName) -> Arc<RwLock<()>> {
        let mut gates = locked(&self.gates);
        gates.retain(|_, gate| Arc::strong_count(gate) > 1);
        gates.entry(name.clone()).or_default().clone()
    }
}

pub(crate) fn add_to(router: Router<Arc<Server>>) -> Router<Arc<Server>> {
    inside::add_to(control::add_to(router))
}
