//! Frames that no kernel would send, fed straight to a stack inside a lab.

#![allow(clippy::unwrap_used, reason = "all of this is test code")]

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clawk_lab::{HOST_IP, Lab};
use clawk_netstack::{
    GATEWAY_IP, GUEST_IP, Layer, Link, MTU, Policy, Proxies, Stack, SystemResolver,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use smoltcp::wire::{IpProtocol, Ipv4Packet, Ipv4Repr, TcpPacket};

const FIN: u8 = 0x01;
const SYN: u8 = 0x02;
const ACK: u8 = 0x10;

struct Cable {
    from_guest: VecDeque<Vec<u8>>,
    to_guest: Vec<Vec<u8>>,
    has_room: bool,
}

impl Link for Cable {
    fn receive(&mut self, buffer: &mut [u8]) -> Option<usize> {
        let frame = self.from_guest.pop_front()?;
        buffer[..frame.len()].copy_from_slice(&frame);
        Some(frame.len())
    }

    fn can_transmit(&mut self) -> bool {
        self.has_room
    }

    fn transmit(&mut self, frame: &[u8]) {
        assert!(self.has_room && frame.len() <= usize::from(MTU) + 14);
        assert!(
            frame[12..14] != [8, 0]
                || Ipv4Packet::new_checked(&frame[14..]).unwrap().verify_checksum()
        );
        self.to_guest.push(frame.to_vec());
    }
}

struct Rig {
    stack: Stack,
    cable: Cable,
}

impl Rig {
    /// Only port 7 of the test host is allowed.
    fn new() -> Self {
        let mut layer = Layer::default();
        layer.allow(format!("{HOST_IP}:7").parse().unwrap());
        let resolver = Arc::new(SystemResolver);
        let stack = Stack::with_upstream(Policy::new([layer]), resolver, Proxies::default());
        let cable = Cable { from_guest: VecDeque::new(), to_guest: Vec::new(), has_room: true };
        Self { stack: stack.unwrap(), cable }
    }

    fn feed(&mut self, frames: impl IntoIterator<Item = Vec<u8>>) {
        self.cable.from_guest.extend(frames);
        while self.stack.poll(&mut self.cable).is_some_and(|next| next <= Instant::now()) {}
    }

    /// Opens a connection whose first byte is number 1, and returns the number of the stack's.
    fn handshake(&mut self) -> u32 {
        self.feed([segment(SYN, 0, 0, 65535, 0)]);
        let start = Instant::now();
        while self.cable.to_guest.is_empty() {
            assert!(start.elapsed() < Duration::from_secs(30), "no SYN-ACK");
            self.feed([]);
        }
        let reply = self.cable.to_guest.remove(0);
        let reply = TcpPacket::new_checked(&reply[34..]).unwrap();
        assert!(reply.syn());
        (reply.seq_number() + 1).0.cast_unsigned()
    }
}

fn frame(to: Ipv4Addr, next_header: IpProtocol, payload: &[u8]) -> Vec<u8> {
    let mut frame = [&[0; 12][..], &[8, 0], &[0; 20], payload].concat();
    let payload_len = payload.len();
    Ipv4Repr { src_addr: GUEST_IP, dst_addr: to, next_header, payload_len, hop_limit: 64 }
        .emit(&mut Ipv4Packet::new_unchecked(&mut frame[14..]), &Default::default());
    frame
}

fn segment(flags: u8, seq: u32, ack: u32, window: u16, len: usize) -> Vec<u8> {
    let ports = [0x9c, 0x40, 0, 7];
    let window_scale = [3, 3, 7, 1];
    let [a, b] = window.to_be_bytes();
    let words =
        [ports, seq.to_be_bytes(), ack.to_be_bytes(), [0x60, flags, a, b], [0; 4], window_scale];
    frame(HOST_IP, IpProtocol::Tcp, &[words.as_flattened(), &vec![0; len]].concat())
}

fn dns_query(message: &[u8]) -> Vec<u8> {
    let [a, b] = u16::try_from(8 + message.len()).unwrap().to_be_bytes();
    frame(GATEWAY_IP, IpProtocol::Udp, &[&[0x9c, 0x40, 0, 53, a, b, 0, 0], message].concat())
}

const QUERY: &[u8] = b"\0\x01\x01\0\0\x01\0\0\0\0\0\0\x04evil\x04test\0\0\x01\0\x01";

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(cases)
    }
}

#[test]
fn damaged_frames_leave_the_stack_answering_and_reach_no_resolver() {
    let lab = Lab::enter();
    let ping = frame(HOST_IP, IpProtocol::Icmp, &[8, 0, 0xf7, 0xff, 0, 0, 0, 0]);
    let seeds = prop::sample::select(vec![dns_query(QUERY), segment(SYN, 0, 0, 9, 0), ping]);
    let damage = vec(any::<(prop::sample::Index, u8)>(), 1..4);
    proptest!(config(5000), |(mut frame in seeds, damage in damage, cut in 0..200usize)| {
        for (at, byte) in damage {
            *at.get_mut(&mut frame) = byte;
        }
        let mut ip = Ipv4Packet::new_unchecked(&mut frame[14..]);
        if ip.check_len().is_ok() {
            ip.fill_checksum();
        }
        frame.truncate(cut);
        let mut rig = Rig::new();
        rig.feed([frame]);
        rig.cable.to_guest.clear();
        rig.feed([dns_query(QUERY)]);
        prop_assert!(rig.cable.to_guest.iter().any(|reply| reply.ends_with(&[198, 19, 0, 1]) || reply.ends_with(&[198, 19, 0, 2])));
    });
    assert_eq!(lab.queries(), [""; 0]);
}

#[test]
fn no_run_of_segments_upsets_a_connection_beyond_a_reset() {
    let lab = Lab::enter();
    let edges = prop::sample::select(vec![0, 1, u32::MAX, 60_000, 1_040_000, 1 << 30, 1 << 31]);
    let number = prop_oneof![4 => Just(0), 2 => edges, 1 => 0..1_200_000u32, 1 => any::<u32>()];
    let flags = prop_oneof![12 => Just(ACK), 1 => Just(ACK | FIN), 1 => 0..0x20u8];
    let lens = prop::sample::select(vec![0, 1, 7, 60_000, 60_000]);
    let step = (flags, number.clone(), number, prop_oneof![Just(0), any::<u16>()], lens, 0..8u8);
    proptest!(config(1500), |(steps in vec(step, 1..24))| {
        let mut rig = Rig::new();
        let listener = lab.listen(7);
        let mut seq = 1u32;
        let ack = rig.handshake();
        let mut server = listener.accept().unwrap().0;
        std::io::Write::write_all(&mut server, &[0; 2000]).unwrap();
        for (flags, seq_offset, ack_offset, window, len, pace) in steps {
            let at = seq.wrapping_add(seq_offset);
            let acked = ack.wrapping_add(ack_offset);
            rig.cable.from_guest.push_back(segment(flags, at, acked, window, len));
            seq += if seq_offset == 0 { u32::try_from(len).unwrap() } else { 0 };
            if pace < 2 {
                rig.cable.has_room = pace == 0;
                rig.feed([]);
            }
        }
        rig.feed([]);
        rig.stack.control().set_policy(Policy::default());
        rig.feed([]);
        prop_assert_eq!(rig.stack.open_flows(), 0);
    });
}

#[test]
fn a_guest_that_takes_no_replies_is_not_read_until_it_does_and_then_loses_none() {
    let _lab = Lab::enter();
    let mut rig = Rig::new();
    rig.cable.has_room = false;
    rig.feed((0..1000).map(|_| dns_query(QUERY)));
    assert!(rig.cable.from_guest.len() > 800);
    rig.cable.has_room = true;
    rig.feed([]);
    assert_eq!(rig.cable.to_guest.len(), 1000);
}

#[test]
fn data_beyond_the_window_is_not_lost_to_the_fin_that_came_with_it() {
    let lab = Lab::enter();
    let listener = lab.listen(7);
    let mut rig = Rig::new();
    let ack = rig.handshake();
    let mut server = listener.accept().unwrap().0;
    let reader = std::thread::spawn(move || std::io::copy(&mut server, &mut std::io::sink()));

    // With no room for an acknowledgement, the window stays where the handshake put it.
    rig.cable.has_room = false;
    // The last segment is the first that does not fit.
    let flags = |n| if n == 17 { ACK | FIN } else { ACK };
    let upload = || (0..18).map(|n| segment(flags(n), 1 + n * 60_000, ack, 9, 60_000));
    rig.feed(upload());
    rig.feed(upload().skip(17));

    rig.cable.has_room = true;
    let start = Instant::now();
    while !reader.is_finished() && start.elapsed() < Duration::from_secs(30) {
        rig.feed(upload());
        rig.cable.to_guest.clear();
        std::thread::sleep(Duration::from_millis(5));
    }
    drop(rig);
    assert_eq!(reader.join().unwrap().unwrap(), 18 * 60_000);
}
