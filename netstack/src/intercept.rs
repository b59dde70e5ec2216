//! Handing chosen TLS connections to an interposer.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use crate::name::Name;
use crate::policy::Verdict;
use crate::{HOST_NAME, Layer, Policy, Rule};

/// A TLS connection that is the handler's to carry, or any to a port of the host that a rule names
/// as `host.clawk.internal:PORT`. Both sockets are non-blocking.
///
/// The stack still counts the guest's bytes, and still ends the connection if a rule comes to
/// refuse it, by shutting both sockets down.
#[derive(Debug)]
#[non_exhaustive]
pub struct Intercepted {
    /// The name that the guest dialled, and that its hello carries.
    pub host: String,
    /// The port that it dialled.
    pub port: u16,
    /// A Unix stream socket that carries the guest's bytes, from the first.
    pub guest: OwnedFd,
    /// A TCP socket that leads to the server, through the proxy if there is one.
    pub server: OwnedFd,
}

pub(crate) type Handler = Arc<dyn Fn(Intercepted) + Send + Sync>;

pub(crate) struct Interposer {
    wanted: Policy,
    handler: Handler,
}

impl Interposer {
    pub(crate) fn new(rules: impl IntoIterator<Item = Rule>, handler: Handler) -> Self {
        let mut layer = Layer::default();
        // Most of the host's ports carry no HTTP, so only one that is named is taken.
        for rule in rules.into_iter().filter(|rule| rule.to_string() != HOST_NAME) {
            layer.allow(rule);
        }
        Self { wanted: Policy::new([layer]), handler }
    }

    pub(crate) fn handler_for(&self, name: &Name, port: u16) -> Option<Handler> {
        let is_wanted = matches!(self.wanted.judge_name(name, Some(port)), Verdict::Allow(_));
        is_wanted.then(|| Arc::clone(&self.handler))
    }
}
