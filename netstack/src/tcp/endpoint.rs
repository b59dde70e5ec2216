//! The end of a connection that faces the guest.
//!
//! smoltcp scans a whole socket set for each packet and each poll. So every connection has a set
//! of its own, and idle connections cost the busy ones nothing.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet, SocketStorage};
use smoltcp::socket::tcp::{Socket, State};
use smoltcp::time::Instant as Timestamp;
use smoltcp::wire::{
    ETHERNET_HEADER_LEN, EthernetProtocol, HardwareAddress, TcpControl, TcpRepr, TcpSeqNumber,
};

use super::device::{Device, Outgoing};
use super::sockets::Sockets;
use crate::address::{GUEST_IP, MTU};
use crate::context::{Context, Next};
use crate::packet::{self, Packet};

/// What all endpoints share.
pub(crate) struct Endpoints {
    interface: Interface,
    epoch: Instant,
    /// An Ethernet header, and room for smoltcp to put a packet behind it.
    frame: Vec<u8>,
    sockets: Sockets,
}

pub(crate) struct Endpoint {
    set: SocketSet<'static>,
    handle: SocketHandle,
    /// The sequence number of the first byte in the receive buffer.
    unread: TcpSeqNumber,
}

impl Endpoints {
    pub(crate) fn new() -> Self {
        let mut config = Config::new(HardwareAddress::Ip);
        config.random_seed = RandomState::new().hash_one(());
        let mut device = Device { incoming: None, outgoing: None };
        let mut interface = Interface::new(config, &mut device, Timestamp::ZERO);
        interface.set_any_ip(true);
        let frame = packet::ethernet_frame(EthernetProtocol::Ipv4, MTU.into());
        Self { interface, epoch: Instant::now(), frame, sockets: Sockets::default() }
    }

    pub(crate) fn recycle(&mut self, mut endpoint: Endpoint) {
        let smoltcp::socket::Socket::Tcp(socket) = endpoint.set.remove(endpoint.handle);
        self.sockets.give_back(socket);
    }

    fn timestamp(&self, now: Instant) -> Timestamp {
        Timestamp::ZERO + now.saturating_duration_since(self.epoch).into()
    }
}

impl Endpoint {
    /// Starts the handshake that `syn` asks for.
    pub(crate) fn accept(syn: &Packet, cx: &mut Context) -> Option<Self> {
        let unread = syn.segment()?.seq_number + 1;
        let mut set = SocketSet::new(vec![SocketStorage::EMPTY]);
        let handle = set.add(cx.services.endpoints.sockets.take());
        let mut endpoint = Self { set, handle, unread };
        // A socket that failed to listen stays closed, and answers the SYN with a reset.
        let _ = endpoint.socket().listen(syn.key.remote.port());
        endpoint.ingest(syn.bytes, cx);
        Some(endpoint)
    }

    /// Bytes must leave its receive buffer through [`Self::discard`].
    pub(crate) fn socket(&mut self) -> &mut Socket<'static> {
        self.set.get_mut(self.handle)
    }

    /// The next run of bytes from the guest.
    pub(crate) fn unread(&mut self) -> &[u8] {
        self.socket().peek(usize::MAX).unwrap_or_default()
    }

    pub(crate) fn discard(&mut self, mut len: usize) {
        while len > 0
            && let Ok(taken @ 1..) = self.socket().recv(|run| {
                let taken = run.len().min(len);
                (taken, taken)
            })
        {
            self.unread += taken;
            len -= taken;
        }
    }

    pub(crate) fn deliver(&mut self, packet: &Packet, cx: &mut Context) {
        let Some(segment) = packet.segment() else { return };
        // smoltcp takes the window in its SYN-ACK for a scaled one, and would overrun its buffer.
        // Its arithmetic also panics on sequence numbers half the space apart.
        let end = segment.seq_number + segment.payload.len();
        let offset = i64::from(end.0.wrapping_sub(self.unread.0));
        let capacity = i64::try_from(self.socket().recv_capacity()).unwrap_or(0);
        let reach = if segment.payload.is_empty() { 1 << 30 } else { capacity };
        if !(-(1 << 30)..=reach).contains(&offset) {
            return;
        }
        if segment.control != TcpControl::Fin || segment.payload.is_empty() {
            return self.ingest(packet.bytes, cx);
        }
        // smoltcp honours a FIN even if it trimmed the data before it to fit the window. On its
        // own, a FIN counts only once all of that data is in.
        let data = TcpRepr { control: TcpControl::None, ..segment };
        let fin = TcpRepr { seq_number: end, payload: &[], ..segment };
        for part in [data, fin] {
            if let Some(frame) = packet::tcp_frame(GUEST_IP, *packet.key.remote.ip(), &part) {
                self.ingest(&frame[ETHERNET_HEADER_LEN..], cx);
            }
        }
    }

    fn ingest(&mut self, packet: &[u8], cx: &mut Context) {
        let shared = &mut cx.services.endpoints;
        let now = shared.timestamp(cx.now);
        let outgoing = Some(Outgoing { frame: &mut shared.frame, wire: &mut cx.wire });
        let mut device = Device { incoming: Some(packet), outgoing };
        shared.interface.poll_ingress_single(now, &mut device, &mut self.set);
    }

    /// Sends all that is due. `Done` means that the guest needs nothing more of this connection.
    pub(crate) fn flush(&mut self, cx: &mut Context) -> Next {
        let shared = &mut cx.services.endpoints;
        let now = shared.timestamp(cx.now);
        loop {
            let due = shared.interface.poll_at(now, &self.set);
            // A reset during the handshake leaves a socket listening. A link that neither delays
            // nor repeats needs no TIME-WAIT, whose end would also wipe the unread data.
            let is_over =
                matches!(self.socket().state(), State::Closed | State::Listen | State::TimeWait);
            if is_over && due != Some(Timestamp::ZERO) {
                return Next::Done;
            }
            match due {
                Some(due) if due <= now => {}
                _ => return Next::Idle(due.map(|due| cx.now + Duration::from(due - now))),
            }
            if !cx.wire.has_room() {
                return Next::Room;
            }
            let outgoing = Some(Outgoing { frame: &mut shared.frame, wire: &mut cx.wire });
            let mut device = Device { incoming: None, outgoing };
            shared.interface.poll_egress(now, &mut device, &mut self.set);
            if device.outgoing.is_some() {
                // A timer ran out with nothing to send. Looking again later cannot spin.
                return Next::Idle(Some(cx.now + Duration::from_millis(10)));
            }
        }
    }

    /// Resets the connection, even if the link is full.
    pub(crate) fn abort(&mut self, cx: &mut Context) {
        if self.socket().is_active() {
            self.socket().abort();
            let shared = &mut cx.services.endpoints;
            let now = shared.timestamp(cx.now);
            let outgoing = Some(Outgoing { frame: &mut shared.frame, wire: &mut cx.wire });
            let mut device = Device { incoming: None, outgoing };
            shared.interface.poll_egress(now, &mut device, &mut self.set);
        }
    }
}
