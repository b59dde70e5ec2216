//! Handing chosen TLS connections to an interposer.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use crate::name::Name;
use crate::policy::Verdict;
use crate::{Layer, Policy, Rule};

/// A TLS connection that is the handler's to carry. Both sockets are non-blocking.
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
        for rule in rules {
            layer.allow(rule);
        }
        Self { wanted: Policy::new([layer]), handler }
    }

    pub(crate) fn handler_for(&self, name: &Name, port: u16) -> Option<Handler> {
        let is_wanted = matches!(self.wanted.judge_name(name, Some(port)), Verdict::Allow(_));
        is_wanted.then(|| Arc::clone(&self.handler))
    }
}
