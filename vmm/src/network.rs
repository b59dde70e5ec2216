//! Joins the net device to the network stack. Neither crate knows the other.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use clawk_devices::net::{Card, Net, Network, Port};
use clawk_guest::protocol;
use clawk_netstack::{self as netstack, Control, Link, Policy, Stack};

/// How init configures the card.
pub(crate) const GUEST_SETTINGS: protocol::Network = protocol::Network {
    address: netstack::GUEST_IP,
    prefix_len: netstack::PREFIX_LEN,
    gateway: netstack::GATEWAY_IP,
};

/// A card with a stack behind it, and the handle that steers the stack.
pub(crate) fn device(policy: Policy) -> io::Result<(Net, Control)> {
    let stack = Stack::new(policy)?;
    let control = stack.control();
    Ok((
        Net::new(Card { mac: netstack::GUEST_MAC, mtu: netstack::MTU }, Box::new(Joint(stack))),
        control,
    ))
}

/// Makes the stack a device's network, and a device's port the stack's link.
struct Joint<T>(T);

impl Network for Joint<Stack> {
    fn events(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    fn poll(&mut self, port: &mut Port<'_, '_>) -> Option<Instant> {
        self.0.poll(&mut Joint(port))
    }

    fn save(&mut self) -> Vec<u8> {
        self.0.save()
    }

    fn restore(&mut self, state: &[u8]) -> io::Result<()> {
        self.0.restore(state).map_err(io::Error::other)
    }
}

impl Link for Joint<&mut Port<'_, '_>> {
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
