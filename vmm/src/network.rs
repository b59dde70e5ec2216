//! Joins the net device to the network stack. Neither crate knows the other.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use clawk_devices::net::{Card, Net, Network, Port};
use clawk_guest::protocol;
use clawk_netstack::{self as netstack, Control, Link, Policy, Resolver, Stack};

use crate::{Decision, Denial, Event, FlowId, Intercepted, Vm};

/// How init configures the card.
pub(crate) const GUEST_SETTINGS: protocol::Network = protocol::Network {
    address: netstack::GUEST_IP,
    prefix_len: netstack::PREFIX_LEN,
    gateway: netstack::GATEWAY_IP,
};

/// A card with a stack behind it, and the handle that controls the stack.
pub(crate) fn device(policy: Policy, resolver: Arc<dyn Resolver>) -> io::Result<(Net, Control)> {
    let stack = Stack::new(policy, resolver)?;
    let control = stack.control();
    Ok((
        Net::new(Card { mac: netstack::GUEST_MAC, mtu: netstack::MTU }, Box::new(Adapter(stack))),
        control,
    ))
}

impl Vm {
    /// Replaces the network policy at once, and ends the connections that it no longer allows.
    pub fn set_policy(&self, policy: Policy) {
        self.parts.network.set_policy(policy);
    }

    /// What the guest tried to reach and was refused, newest first.
    pub fn denials(&self) -> Vec<Denial> {
        self.parts.network.denials()
    }

    /// Sets the one observer of the guest's connections. It runs on the network's thread, so it
    /// must not block.
    pub fn observe_network(&self, observer: impl Fn(Event) + Send + Sync + 'static) {
        self.parts.network.observe(observer);
    }

    /// Hands `handler` each connection that the policy's request rules limit.
    #[doc(hidden)]
    pub fn judge_requests_with(&self, handler: impl Fn(Intercepted) + Send + Sync + 'static) {
        self.parts.network.judge_requests_with(handler);
    }

    /// Makes TCP connections that no rule mentions wait up to `timeout` for [`decide`](Self::decide).
    /// The observer hears of each as [`Event::Held`]. `None` refuses them at once again.
    pub fn hold_unlisted(&self, timeout: Option<Duration>) {
        self.parts.network.hold_unlisted(timeout);
    }

    /// Settles a held connection. Returns `false` if it no longer waits.
    pub fn decide(&self, flow: FlowId, decision: Decision) -> bool {
        self.parts.network.decide(flow, decision)
    }
}

/// Makes the stack a device's network, and a device's port the stack's link.
struct Adapter<T>(T);

impl Network for Adapter<Stack> {
    fn events(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    fn poll(&mut self, port: &mut Port<'_, '_>) -> Option<Instant> {
        self.0.poll(&mut Adapter(port))
    }

    fn save(&mut self) -> Vec<u8> {
        self.0.save()
    }

    fn restore(&mut self, state: &[u8]) -> io::Result<()> {
        self.0.restore(state).map_err(io::Error::other)
    }
}

impl Link for Adapter<&mut Port<'_, '_>> {
    fn receive(&mut self, buffer: &mut [u8]) -> Option<usize> {
        self.0.receive(buffer)
    }

    fn can_transmit(&mut self) -> bool {
        self.0.can_transmit()
    }

    fn transmit(&mut self, frame: &[u8]) {
        self.0.transmit(frame);
    }
}
