//! The network card (virtio 1.2, section 5.1). Its cable leads to a [`Network`] on the same
//! thread, so a frame crosses no queue, socket or TAP device on its way.

mod port;
#[cfg(test)]
mod tests;

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use virtio_bindings::virtio_net::{
    VIRTIO_NET_F_CSUM, VIRTIO_NET_F_GUEST_CSUM, VIRTIO_NET_F_MAC, VIRTIO_NET_F_MRG_RXBUF,
    VIRTIO_NET_F_MTU,
};

pub use self::port::Port;
use crate::{Device, Fault, Kind, Queue, SavedState, StateError};

const STATE_VERSION: u32 = 1;

/// What is at the other end of the cable. TCP and UDP checksums are neither filled in nor
/// checked in either direction, since frames never leave memory.
pub trait Network: Send {
    /// Becomes readable when [`poll`](Self::poll) has work that the guest did not cause.
    fn events(&self) -> BorrowedFd<'_>;

    /// Exchanges frames through `port`, and returns the time by which it must be polled again.
    fn poll(&mut self, port: &mut Port<'_, '_>) -> Option<Instant>;

    /// Captures what must survive a snapshot.
    fn save(&mut self) -> Vec<u8>;

    /// Continues from what [`save`](Self::save) returned.
    fn restore(&mut self, state: &[u8]) -> io::Result<()>;
}

/// How the card presents itself.
#[derive(Clone, Copy, Debug)]
pub struct Card {
    /// Its hardware address.
    pub mac: [u8; 6],
    /// The largest IP packet that it carries.
    pub mtu: u16,
}

#[derive(Default, Serialize, Deserialize)]
struct Reception {
    /// A frame may span several receive buffers.
    mergeable: bool,
    /// A frame for which the guest had no room. A lost one would cost TCP a timeout.
    waiting: Option<Vec<u8>>,
}

/// The network device.
pub struct Net {
    card: Card,
    network: Box<dyn Network>,
    reception: Reception,
}

impl Net {
    /// Plugs `card` into `network`.
    pub fn new(card: Card, network: Box<dyn Network>) -> Self {
        Self { card, network, reception: Reception::default() }
    }
}

impl Device for Net {
    fn kind(&self) -> Kind {
        Kind::Net
    }

    fn queue_count(&self) -> usize {
        2
    }

    fn features(&self) -> u64 {
        1 << VIRTIO_NET_F_CSUM
            | 1 << VIRTIO_NET_F_GUEST_CSUM
            | 1 << VIRTIO_NET_F_MAC
            | 1 << VIRTIO_NET_F_MRG_RXBUF
            | 1 << VIRTIO_NET_F_MTU
    }

    fn config(&self) -> Vec<u8> {
        let status_and_queue_pairs = [0; 4];
        [&self.card.mac[..], &status_and_queue_pairs, &self.card.mtu.to_le_bytes()].concat()
    }

    fn negotiate(&mut self, features: u64) {
        self.reception.mergeable = features & 1 << VIRTIO_NET_F_MRG_RXBUF != 0;
    }

    fn reset(&mut self) {
        self.reception = Reception::default();
    }

    fn host_events(&self) -> Option<BorrowedFd<'_>> {
        Some(self.network.events())
    }

    fn run(&mut self, queues: &mut [Queue<'_>]) -> Result<Option<Instant>, Fault> {
        let [rx, tx] = queues else { return Err(Fault::Malformed("net needs two queues")) };
        let mut port = Port::open(rx, tx, &mut self.reception);
        let deadline = self.network.poll(&mut port);
        port.close().map(|()| deadline)
    }

    fn save(&mut self) -> Result<SavedState, StateError> {
        SavedState::encode(Kind::Net, STATE_VERSION, &(&self.reception, self.network.save()))
    }

    fn restore(&mut self, state: &SavedState) -> Result<(), StateError> {
        let (reception, network): (Reception, Vec<u8>) = state.decode(Kind::Net, STATE_VERSION)?;
        self.network.restore(&network)?;
        self.reception = reception;
        Ok(())
    }
}
