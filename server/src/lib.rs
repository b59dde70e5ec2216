//! The HTTP API, E2B's API and the console, on top of a [`Service`].
//!
//! Each operation is a blocking function in `routes`, which gets a typed input and returns a typed
//! reply. The same table serves it and describes it in OpenAPI.

#![forbid(unsafe_code)]

mod access;
mod console;
mod context;
mod e2b;
mod failure;
mod hub;
mod limits;
mod listen;
mod openapi;
mod routes;
mod table;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use clawk_api::{Call, Service, StartOptions};

pub use self::access::sign_in_code;
pub use self::console::fetch_libraries;
pub use self::e2b::{Offer, fuzz};
pub use self::listen::Listener;

/// How a server is to run.
pub struct Settings {
    /// Any but a loopback address needs `tls`.
    pub address: SocketAddr,
    /// The PEM files of its certificate chain, and of its key.
    pub tls: Option<[PathBuf; 2]>,
    /// The owner's token, unless that is to be random.
    pub token: Option<String>,
    /// No sandbox is made while this many exist.
    pub max_sandboxes: usize,
    /// What each new sandbox starts from.
    pub start: StartOptions,
    /// What E2B's clients may choose from.
    pub offer: Offer,
    /// Other servers may have the same sandboxes, so it keeps nothing that they would lack.
    pub is_replica: bool,
    /// It ends when it has had no connection for this long.
    pub idle_timeout: Option<Duration>,
}

/// What all requests share.
struct Server {
    service: Arc<dyn Service>,
    /// That of whoever has started it. Its variables are the secrets of every sandbox.
    call: Call,
    settings: Settings,
    tokens: access::Tokens,
    limits: limits::Limits,
    hub: hub::Hub,
    questions: routes::Questions,
    e2b: e2b::State,
}

impl Server {
    /// For what it does by itself, or for a request that has no token of the API.
    fn own_context(self: &Arc<Self>) -> context::Context {
        context::Context::new(self.clone(), None, Default::default())
    }

    /// With its port, unless that is HTTPS's own.
    fn domain(&self) -> String {
        let Settings { offer: Offer { domain, .. }, address, tls, .. } = &self.settings;
        match address.port() {
            443 if tls.is_some() => domain.clone(),
            port => format!("{domain}:{port}"),
        }
    }
}

/// No holder leaves what a lock guards half changed.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
