//! Frames, DNS messages, and the start of a connection. Nothing here opens a socket: names are
//! allowed, but none has an address.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Instant;

use arbitrary::Arbitrary;
use clawk_netstack::{
    Answer, GATEWAY_IP, GUEST_IP, Layer, Link, MTU, Policy, Proxies, Question, ResolveError, Stack,
};

const ETHERNET_HEADER: usize = 14;
const TCP: u8 = 6;
const UDP: u8 = 17;
const SYN_ACK: u8 = 0x12;
/// The guest's, and DNS.
const PORTS: [u8; 4] = [0x9c, 0x40, 0, 53];

#[derive(Default)]
struct Cable {
    from_guest: VecDeque<Vec<u8>>,
    is_full: bool,
    replies: usize,
    /// The sequence number of the stack's last SYN-ACK.
    first_number: u32,
}

impl Link for Cable {
    fn receive(&mut self, buffer: &mut [u8]) -> Option<usize> {
        let frame = self.from_guest.pop_front()?;
        buffer.get_mut(..frame.len())?.copy_from_slice(&frame);
        Some(frame.len())
    }

    fn can_transmit(&mut self) -> bool {
        !self.is_full
    }

    fn transmit(&mut self, frame: &[u8]) {
        assert!(!self.is_full && frame.len() <= usize::from(MTU) + ETHERNET_HEADER);
        self.replies += 1;
        if let (Some(&TCP), Some(&SYN_ACK)) = (frame.get(23), frame.get(47)) {
            self.first_number = u32::from_be_bytes(frame[38..42].try_into().unwrap());
        }
    }
}

/// Every question about records is answered with `upstream`.
fn stack(upstream: &[u8]) -> Stack {
    let mut layer = Layer::default();
    layer.allow("*.test".parse().unwrap());
    let upstream = upstream.to_vec();
    let resolver = Arc::new(move |question: &Question| match question {
        Question::Addresses(_) => Answer::Failed(ResolveError::NoSuchName),
        _ => Answer::Records(upstream.clone()),
    });
    Stack::with_upstream(Policy::new([layer]), resolver, Proxies::default()).unwrap()
}

fn feed(stack: &mut Stack, cable: &mut Cable, frame: Vec<u8>) {
    cable.from_guest.push_back(frame);
    while stack.poll(cable).is_some_and(|next| next <= Instant::now()) {}
}

fn packet(to: Ipv4Addr, protocol: u8, payload: &[u8]) -> Vec<u8> {
    let [high, low] = u16::try_from(20 + payload.len()).unwrap_or(u16::MAX).to_be_bytes();
    let mut words =
        [[0x45, 0, high, low], [0; 4], [64, protocol, 0, 0], GUEST_IP.octets(), to.octets()];
    let halves = words.as_flattened().as_chunks().0.iter();
    let sum: u32 = halves.map(|&half| u32::from(u16::from_be_bytes(half))).sum();
    words[2][2..].copy_from_slice(&(!(sum % 0xffff)).to_be_bytes()[2..]);
    [&[0; 12][..], &[8, 0], words.as_flattened(), payload].concat()
}

#[derive(Arbitrary)]
enum Step<'a> {
    Frame(&'a [u8]),
    Packet {
        to: Option<Ipv4Addr>,
        protocol: u8,
        payload: &'a [u8],
    },
    /// For the DNS server. The first word has the header's length, the flags and the window.
    Segment {
        seq: u16,
        ack: u8,
        control: [u8; 4],
        payload: &'a [u8],
    },
    Full(bool),
    Restore(u16, u8),
}

pub(crate) fn frames(input: &[u8]) {
    let mut stack = stack(b"");
    let mut cable = Cable::default();
    for step in crate::steps(input) {
        let frame = match step {
            Step::Frame(bytes) => bytes.to_vec(),
            Step::Packet { to, protocol, payload } => {
                packet(to.unwrap_or(GATEWAY_IP), protocol, payload)
            }
            Step::Segment { seq, ack, control, payload } => {
                let ack = cable.first_number.wrapping_add(ack.into()).to_be_bytes();
                let header = [PORTS, u32::from(seq).to_be_bytes(), ack, control, [0; 4]];
                packet(GATEWAY_IP, TCP, &[header.as_flattened(), payload].concat())
            }
            Step::Full(is_full) => {
                cable.is_full = is_full;
                continue;
            }
            Step::Restore(at, byte) => {
                let mut state = stack.save();
                state.get_mut(usize::from(at)).into_iter().for_each(|place| *place = byte);
                let _ = stack.restore(&state);
                continue;
            }
        };
        feed(&mut stack, &mut cable, frame);
    }
}

/// The input is the length of the guest's query, that query, and the upstream server's response.
pub(crate) fn dns(input: &[u8]) {
    let Some((&len, rest)) = input.split_first() else { return };
    let (query, response) = rest.split_at(rest.len().min(len.into()));
    let mut stack = stack(response);
    let mut cable = Cable::default();
    let [high, low] = u16::try_from(8 + query.len()).unwrap().to_be_bytes();
    let datagram = [&PORTS, &[high, low, 0, 0], query].concat();
    feed(&mut stack, &mut cable, packet(GATEWAY_IP, UDP, &datagram));
    // A lookup takes another thread, and what is no query gets no reply.
    let began = Instant::now();
    while cable.replies == 0 && began.elapsed().as_micros() < 500 {
        std::thread::yield_now();
        stack.poll(&mut cable);
    }
}

/// TLS hellos and HTTP requests. The first byte says how the stream is cut up.
pub(crate) fn hello(input: &[u8]) {
    let Some((&piece, stream)) = input.split_first() else { return };
    let [whole, cut] = [usize::MAX, usize::from(piece) + 1].map(|piece| {
        let (passed, is_allowed) = clawk_netstack::fuzz::inspect("good.test", stream, piece);
        assert!(if is_allowed { passed == stream } else { stream.starts_with(&passed) });
        is_allowed
    });
    assert_eq!(whole, cut, "the verdict depends on how the stream is cut up");
}
