//! UDP and ICMP echo, each flow through its own connected host socket.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use mio::net::UdpSocket;
use mio::{Interest, Token};
use socket2::{Domain, Socket, Type};

use crate::context::{Context, Next, Traffic};
use crate::packet::{self, FlowKey, Packet};
use crate::{FlowId, Protocol, sys};

/// RFC 4787, section 4.3.
const UDP_IDLE: Duration = Duration::from_secs(120);
/// For pings and DNS, which use a new flow for each exchange.
const BRIEF_IDLE: Duration = Duration::from_secs(10);
/// Datagrams passed to the guest in one turn.
const BURST: usize = 64;
/// Enough of a packet to build an ICMP error from.
const MAX_KEPT: usize = 128;

pub(crate) struct Datagrams {
    pub(crate) traffic: Traffic,
    pub(crate) peer: SocketAddr,
    key: FlowKey,
    socket: UdpSocket,
    last_used: Instant,
    /// What tells the guest that the far port is closed.
    rejection: Option<Vec<u8>>,
}

impl Datagrams {
    /// Uses the first address that the host has a route to. Nothing shows whether a datagram
    /// arrived, so IPv4 goes first, as the likelier to work.
    pub(crate) fn open(
        first: &Packet,
        mut addresses: Vec<SocketAddr>,
        id: FlowId,
        cx: &Context,
    ) -> io::Result<Self> {
        let key = first.key;
        addresses.retain(|address| address.is_ipv4() || key.protocol == Protocol::Udp);
        addresses.sort_by_key(SocketAddr::is_ipv6);
        let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
        for peer in addresses {
            outcome = connect(key.protocol, peer).map(|socket| (socket, peer));
            if outcome.is_ok() {
                break;
            }
        }
        let (mut socket, peer) = outcome?;
        cx.registry.register(&mut socket, Token(id.0), Interest::READABLE)?;
        let rejection = first.rejection().filter(|frame| frame.len() <= MAX_KEPT);
        Ok(Self { traffic: Traffic::default(), peer, key, socket, last_used: cx.now, rejection })
    }

    pub(crate) fn send(&mut self, packet: &Packet, cx: &mut Context) {
        self.last_used = cx.now;
        match self.socket.send(packet.payload) {
            Ok(sent) => self.traffic.sent += sent as u64,
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => cx.reject(packet),
            // As on any network, a datagram that finds no room is lost.
            Err(_) => {}
        }
    }

    pub(crate) fn advance(&mut self, cx: &mut Context) -> Next {
        for _ in 0..BURST {
            if !cx.wire.has_room() {
                return Next::Room;
            }
            let buffer = &mut cx.services.datagram[..];
            let frame = match self.socket.recv(buffer) {
                Ok(len) => {
                    self.last_used = cx.now;
                    self.traffic.received += len as u64;
                    self.frame(&buffer[..len])
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return self.idle(cx.now),
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                    self.rejection.clone()
                }
                Err(_) => None,
            };
            if let Some(frame) = frame {
                cx.wire.send(&frame);
            }
        }
        Next::Idle(Some(cx.now))
    }

    fn frame(&self, datagram: &[u8]) -> Option<Vec<u8>> {
        match self.key.protocol {
            Protocol::Icmp => {
                packet::echo_reply(self.key, sys::icmp_message(datagram, self.key.guest_port)?)
            }
            _ => packet::udp_reply(self.key, datagram),
        }
    }

    fn idle(&self, now: Instant) -> Next {
        let is_brief = self.key.protocol == Protocol::Icmp || self.peer.port() == crate::dns::PORT;
        let expiry = self.last_used + if is_brief { BRIEF_IDLE } else { UDP_IDLE };
        if now < expiry { Next::Idle(Some(expiry)) } else { Next::Done }
    }
}

fn connect(protocol: Protocol, peer: SocketAddr) -> io::Result<UdpSocket> {
    let icmp = (protocol == Protocol::Icmp).then_some(socket2::Protocol::ICMPV4);
    let socket = Socket::new(Domain::for_address(peer), Type::DGRAM, icmp).map_err(|error| {
        match error.kind() {
            ErrorKind::PermissionDenied if icmp.is_some() => {
                io::Error::other(format!("the host does not permit ping: {}", sys::PING_ADVICE))
            }
            _ => error,
        }
    })?;
    sys::widen(&socket);
    socket.set_nonblocking(true)?;
    socket.connect(&peer.into())?;
    Ok(UdpSocket::from_std(socket.into()))
}
