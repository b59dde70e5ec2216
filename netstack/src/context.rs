//! What a flow may use while it runs.

use std::time::Instant;

use mio::Registry;

use crate::link::Wire;
use crate::name_table::NameTable;
use crate::packet::Packet;
use crate::resolve::Lookups;
use crate::tcp::Endpoints;
use crate::{Control, Proxies};

/// The parts of a stack that its flows share.
pub(crate) struct Services {
    pub(crate) control: Control,
    pub(crate) endpoints: Endpoints,
    pub(crate) lookups: Lookups,
    pub(crate) names: NameTable,
    pub(crate) proxies: Proxies,
    /// Room to read one datagram from the host.
    pub(crate) datagram: Vec<u8>,
}

/// The shared parts, and the link for the length of one round.
pub(crate) struct Context<'a> {
    pub(crate) services: &'a mut Services,
    pub(crate) registry: &'a Registry,
    pub(crate) wire: Wire<'a>,
    pub(crate) now: Instant,
}

impl Context<'_> {
    pub(crate) fn reject(&mut self, packet: &Packet) {
        if let Some(frame) = packet.rejection() {
            self.wire.send(&frame);
        }
    }
}

/// What a flow waits for after its turn, besides its socket and the guest's frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    /// Nothing else, or this time.
    Idle(Option<Instant>),
    /// Room on the link.
    Room,
    /// The flow is over.
    Done,
}

/// Bytes of payload that a flow has carried, as the guest sees them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
    pub(crate) sent: u64,
    pub(crate) received: u64,
}
