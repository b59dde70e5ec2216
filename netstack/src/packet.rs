//! Reading the guest's frames, and building the replies that need no TCP state.

use std::net::{Ipv4Addr, SocketAddrV4};

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, ETHERNET_HEADER_LEN, EthernetAddress, EthernetFrame,
    EthernetProtocol, EthernetRepr, IPV4_HEADER_LEN, Icmpv4Message, Icmpv4Packet, IpProtocol,
    Ipv4Packet, Ipv4Repr, TcpControl, TcpPacket, TcpRepr, TcpSeqNumber, UDP_HEADER_LEN, UdpPacket,
};

use crate::Protocol;
use crate::address::{GATEWAY_IP, GATEWAY_MAC, GUEST_IP, GUEST_MAC, MTU};

pub(crate) const MAX_FRAME: usize = ETHERNET_HEADER_LEN + MTU as usize;
pub(crate) const ICMP_HEADER_LEN: usize = 8;
/// An ICMP error quotes the IP header and eight bytes more (RFC 792).
const QUOTED_PAYLOAD: usize = 8;

/// The two ends of a flow. For ICMP the guest's port is the echo identifier, and the other is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FlowKey {
    pub(crate) protocol: Protocol,
    pub(crate) guest_port: u16,
    pub(crate) remote: SocketAddrV4,
}

impl FlowKey {
    pub(crate) fn is_for_dns_server(&self) -> bool {
        self.remote == SocketAddrV4::new(GATEWAY_IP, crate::dns::PORT)
    }
}

pub(crate) enum Frame<'a> {
    /// The guest wants the gateway's hardware address.
    ArpRequest,
    Packet(Packet<'a>),
}

/// A well-formed TCP segment, UDP datagram or echo request from the guest.
#[derive(Clone, Copy)]
pub(crate) struct Packet<'a> {
    pub(crate) key: FlowKey,
    /// The whole IP packet.
    pub(crate) bytes: &'a [u8],
    /// What follows the IP header.
    transport: &'a [u8],
    /// The data of TCP or UDP; the whole message of ICMP.
    pub(crate) payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// `None` for everything that the link does not carry, IPv6 included.
    pub(crate) fn parse(frame: &'a [u8]) -> Option<Self> {
        let frame = EthernetFrame::new_checked(frame).ok()?;
        match frame.ethertype() {
            EthernetProtocol::Ipv4 => Packet::parse(frame.payload()).map(Self::Packet),
            EthernetProtocol::Arp => {
                let arp = ArpRepr::parse(&ArpPacket::new_checked(frame.payload()).ok()?).ok()?;
                let ArpRepr::EthernetIpv4 { operation, target_protocol_addr, .. } = arp else {
                    return None;
                };
                (operation == ArpOperation::Request && target_protocol_addr == GATEWAY_IP)
                    .then_some(Self::ArpRequest)
            }
            _ => None,
        }
    }
}

impl<'a> Packet<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let ip = Ipv4Packet::new_checked(bytes).ok()?;
        let to = ip.dst_addr();
        let is_sound = ip.version() == 4
            && usize::from(ip.header_len()) >= IPV4_HEADER_LEN
            && ip.verify_checksum();
        let is_fragment = ip.more_frags() || ip.frag_offset() != 0;
        let is_unicast = !(to.is_multicast() || to.is_broadcast() || to.is_unspecified());
        if !is_sound || is_fragment || !is_unicast || ip.src_addr() != GUEST_IP {
            return None;
        }
        let transport = ip.payload();
        let (protocol, guest_port, port, payload) = match ip.next_header() {
            IpProtocol::Tcp => {
                let tcp = TcpPacket::new_checked(transport).ok()?;
                (Protocol::Tcp, tcp.src_port(), tcp.dst_port(), tcp.payload())
            }
            IpProtocol::Udp => {
                let udp = UdpPacket::new_checked(transport).ok()?;
                (Protocol::Udp, udp.src_port(), udp.dst_port(), udp.payload())
            }
            IpProtocol::Icmp => {
                let icmp = Icmpv4Packet::new_checked(transport).ok()?;
                if icmp.msg_type() != Icmpv4Message::EchoRequest || !icmp.verify_checksum() {
                    return None;
                }
                (Protocol::Icmp, icmp.echo_ident(), 0, transport)
            }
            _ => return None,
        };
        let key = FlowKey { protocol, guest_port, remote: SocketAddrV4::new(to, port) };
        let has_ports = protocol == Protocol::Icmp || (guest_port != 0 && port != 0);
        let bytes = bytes.get(..usize::from(ip.total_len()))?;
        has_ports.then_some(Self { key, bytes, transport, payload })
    }

    pub(crate) fn segment(&self) -> Option<TcpRepr<'a>> {
        if self.key.protocol != Protocol::Tcp {
            return None;
        }
        let from = GUEST_IP.into();
        let to = (*self.key.remote.ip()).into();
        let tcp = TcpPacket::new_checked(self.transport).ok()?;
        TcpRepr::parse(&tcp, &from, &to, &ChecksumCapabilities::ignored()).ok()
    }

    /// Whether this packet can be the first of a flow.
    pub(crate) fn opens_flow(&self) -> bool {
        let is_syn = |s: TcpRepr| s.control == TcpControl::Syn && s.ack_number.is_none();
        self.key.protocol != Protocol::Tcp
            || (self.payload.is_empty() && self.segment().is_some_and(is_syn))
    }

    /// The frame that makes the sender fail at once: a reset, or an ICMP error.
    pub(crate) fn rejection(&self) -> Option<Vec<u8>> {
        const PORT_UNREACHABLE: u8 = 3;
        const PROHIBITED: u8 = 13;
        match self.key.protocol {
            Protocol::Tcp => self.reset(),
            Protocol::Icmp => self.unreachable(PROHIBITED),
            _ => self.unreachable(PORT_UNREACHABLE),
        }
    }

    /// RFC 9293, section 3.10.7.1.
    fn reset(&self) -> Option<Vec<u8>> {
        let cause = self.segment().filter(|segment| segment.control != TcpControl::Rst)?;
        let end = cause.seq_number + cause.segment_len();
        let reset = TcpRepr {
            seq_number: cause.ack_number.unwrap_or(TcpSeqNumber(0)),
            ack_number: cause.ack_number.is_none().then_some(end),
            ..bare_segment(self.key, TcpControl::Rst)
        };
        tcp_frame(*self.key.remote.ip(), GUEST_IP, &reset)
    }

    fn unreachable(&self, code: u8) -> Option<Vec<u8>> {
        let header_len = self.bytes.len().checked_sub(self.transport.len())?;
        let quote = self.bytes.get(..header_len + QUOTED_PAYLOAD)?;
        let len = ICMP_HEADER_LEN + quote.len();
        ip_frame(GATEWAY_IP, GUEST_IP, IpProtocol::Icmp, len, |message| {
            message[ICMP_HEADER_LEN..].copy_from_slice(quote);
            let mut icmp = Icmpv4Packet::new_unchecked(message);
            icmp.set_msg_type(Icmpv4Message::DstUnreachable);
            icmp.set_msg_code(code);
            icmp.fill_checksum();
        })
    }
}

fn bare_segment(key: FlowKey, control: TcpControl) -> TcpRepr<'static> {
    TcpRepr {
        src_port: key.remote.port(),
        dst_port: key.guest_port,
        control,
        seq_number: TcpSeqNumber(0),
        ack_number: None,
        window_len: 0,
        window_scale: None,
        max_seg_size: None,
        sack_permitted: false,
        sack_ranges: [None; 3],
        timestamp: None,
        payload: &[],
    }
}

/// A stray SYN on an open connection. The guest answers with its sequence numbers (RFC 5961,
/// section 4), and that draws a reset which it accepts.
pub(crate) fn challenge(key: FlowKey) -> Option<Vec<u8>> {
    tcp_frame(*key.remote.ip(), GUEST_IP, &bare_segment(key, TcpControl::Syn))
}

/// A frame to the guest with `len` zeroed bytes of payload.
pub(crate) fn ethernet_frame(ethertype: EthernetProtocol, len: usize) -> Vec<u8> {
    let mut frame = vec![0; ETHERNET_HEADER_LEN + len];
    let src_addr = EthernetAddress(GATEWAY_MAC);
    let dst_addr = EthernetAddress(GUEST_MAC);
    EthernetRepr { src_addr, dst_addr, ethertype }
        .emit(&mut EthernetFrame::new_unchecked(&mut frame));
    frame
}

pub(crate) fn arp_reply() -> Vec<u8> {
    let reply = ArpRepr::EthernetIpv4 {
        operation: ArpOperation::Reply,
        source_hardware_addr: EthernetAddress(GATEWAY_MAC),
        source_protocol_addr: GATEWAY_IP,
        target_hardware_addr: EthernetAddress(GUEST_MAC),
        target_protocol_addr: GUEST_IP,
    };
    let mut frame = ethernet_frame(EthernetProtocol::Arp, reply.buffer_len());
    reply.emit(&mut ArpPacket::new_unchecked(&mut frame[ETHERNET_HEADER_LEN..]));
    frame
}

pub(crate) fn tcp_frame(from: Ipv4Addr, to: Ipv4Addr, segment: &TcpRepr) -> Option<Vec<u8>> {
    ip_frame(from, to, IpProtocol::Tcp, segment.buffer_len(), |bytes| {
        let mut tcp = TcpPacket::new_unchecked(bytes);
        segment.emit(&mut tcp, &from.into(), &to.into(), &ChecksumCapabilities::default());
    })
}

/// `None` if the payload does not fit the link.
pub(crate) fn udp_reply(key: FlowKey, payload: &[u8]) -> Option<Vec<u8>> {
    let len = u16::try_from(UDP_HEADER_LEN + payload.len()).ok()?;
    ip_frame(*key.remote.ip(), GUEST_IP, IpProtocol::Udp, len.into(), |bytes| {
        let mut udp = UdpPacket::new_unchecked(bytes);
        udp.set_src_port(key.remote.port());
        udp.set_dst_port(key.guest_port);
        udp.set_len(len);
        udp.payload_mut().copy_from_slice(payload);
    })
}

/// Passes on an echo reply, under the guest's identifier rather than the host socket's.
pub(crate) fn echo_reply(key: FlowKey, message: &[u8]) -> Option<Vec<u8>> {
    if Icmpv4Packet::new_checked(message).ok()?.msg_type() != Icmpv4Message::EchoReply {
        return None;
    }
    ip_frame(*key.remote.ip(), GUEST_IP, IpProtocol::Icmp, message.len(), |bytes| {
        bytes.copy_from_slice(message);
        let mut icmp = Icmpv4Packet::new_unchecked(bytes);
        icmp.set_echo_ident(key.guest_port);
        icmp.fill_checksum();
    })
}

fn ip_frame(
    src_addr: Ipv4Addr,
    dst_addr: Ipv4Addr,
    next_header: IpProtocol,
    payload_len: usize,
    fill: impl FnOnce(&mut [u8]),
) -> Option<Vec<u8>> {
    let len = payload_len.checked_add(IPV4_HEADER_LEN).filter(|&len| len <= MTU.into())?;
    let mut frame = ethernet_frame(EthernetProtocol::Ipv4, len);
    let mut ip = Ipv4Packet::new_unchecked(&mut frame[ETHERNET_HEADER_LEN..]);
    Ipv4Repr { src_addr, dst_addr, next_header, payload_len, hop_limit: 64 }
        .emit(&mut ip, &ChecksumCapabilities::ignored());
    // The guest may have to pass a datagram on to a container with a smaller MTU.
    ip.set_dont_frag(false);
    ip.fill_checksum();
    fill(ip.payload_mut());
    Some(frame)
}
