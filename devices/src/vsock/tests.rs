use proptest::prelude::*;
use std::net::Shutdown;
use zerocopy::{FromBytes, IntoBytes};

use super::*;
use crate::test_driver::{Driver, seeded};

const RX: usize = 0;
const TX: usize = 1;
const PORT: u32 = 1;
const GUEST_PORT: u32 = 5000;
const GUEST_BUFFER: u32 = 6000;

struct Rig {
    driver: Driver,
    vsock: Vsock,
    host: UnixStream,
}

fn header(op: u16) -> Header {
    Header {
        src_cid: GUEST_CID.into(),
        dst_cid: HOST_CID.into(),
        src_port: GUEST_PORT.into(),
        dst_port: PORT.into(),
        kind: TYPE_STREAM.into(),
        op: op.into(),
        buf_alloc: GUEST_BUFFER.into(),
        ..Header::default()
    }
}

impl Rig {
    fn new() -> Self {
        let (device_end, host) = UnixStream::pair().unwrap();
        let mut driver = Driver::new(3);
        (0..16).for_each(|_| driver.offer(RX, &[], &[Header::LEN + 4096]));
        Self { driver, vsock: Vsock::new(PORT, device_end).unwrap(), host }
    }

    fn connected() -> Self {
        let mut rig = Self::new();
        rig.send(header(OP_REQUEST), &[]);
        assert_eq!(rig.receive(), [(OP_RESPONSE, vec![])]);
        rig
    }

    fn send(&mut self, mut header: Header, data: &[u8]) {
        header.len = wire_length(data.len()).into();
        let parts: Vec<&[u8]> =
            [header.as_bytes()].into_iter().chain(data.chunks(20_000)).collect();
        self.driver.call(&mut self.vsock, TX, &parts, &[]);
    }

    fn receive(&mut self) -> Vec<(u16, Vec<u8>)> {
        self.driver.run(&mut self.vsock).unwrap();
        let mut packets = Vec::new();
        while let Some(packet) = self.driver.collect(RX) {
            self.driver.offer(RX, &[], &[Header::LEN + 4096]);
            let (header, data) = Header::read_from_prefix(&packet).unwrap();
            packets.push((header.op.get(), data.to_vec()));
        }
        packets
    }

    fn received_bytes(&mut self) -> usize {
        self.receive().iter().map(|(_, data)| data.len()).sum()
    }
}

#[test]
fn a_write_that_spans_descriptors_arrives_whole_and_earns_credit() {
    let mut rig = Rig::connected();
    let data: Vec<u8> = (0..=250).cycle().take(65536).collect();
    rig.send(header(OP_RW), &data);
    let mut seen = vec![0; data.len()];
    rig.host.read_exact(&mut seen).unwrap();
    assert!(seen == data);
    assert_eq!(rig.receive(), [(OP_CREDIT_UPDATE, vec![])]);
}

#[test]
fn the_host_sends_no_more_than_the_guest_has_room_for() {
    let mut rig = Rig::connected();
    rig.host.write_all(&[1; 10_000]).unwrap();
    assert_eq!(rig.received_bytes(), 6000);
    rig.send(Header { fwd_cnt: 6000.into(), ..header(OP_CREDIT_UPDATE) }, &[]);
    assert_eq!(rig.received_bytes(), 4000);
}

#[test]
fn other_ports_and_second_connections_are_reset() {
    let mut rig = Rig::connected();
    rig.send(Header { dst_port: 22.into(), ..header(OP_REQUEST) }, &[]);
    rig.send(Header { src_port: 5001.into(), ..header(OP_REQUEST) }, &[]);
    rig.host.write_all(b"still up").unwrap();
    assert_eq!(rig.receive(), [(OP_RST, vec![]), (OP_RST, vec![]), (OP_RW, b"still up".to_vec())]);
}

#[test]
fn a_guest_that_ignores_its_credit_is_cut_off() {
    let mut rig = Rig::connected();
    (0..32).for_each(|_| rig.send(header(OP_RW), &[0; 60_000]));
    assert!(rig.vsock.state.phase == Phase::Closed);
    assert!(rig.vsock.state.to_host.len() <= BUFFER_SIZE as usize);
}

#[test]
fn closing_either_end_reaches_the_other() {
    let mut rig = Rig::connected();
    rig.send(header(OP_RW), b"last words");
    rig.send(header(OP_RST), &[]);
    assert_eq!(io::read_to_string(&rig.host).unwrap(), "last words");

    let mut rig = Rig::connected();
    rig.host.shutdown(Shutdown::Both).unwrap();
    assert_eq!(rig.receive(), [(OP_RST, vec![])]);
}

#[test]
fn the_connection_survives_a_snapshot() {
    let mut rig = Rig::connected();
    let state = rig.vsock.save().unwrap();
    Rig { vsock: rig.vsock, host: rig.host, .. } = Rig::new();
    rig.vsock.restore(&state).unwrap();
    rig.host.write_all(b"again").unwrap();
    assert_eq!(rig.receive(), [(OP_RW, b"again".to_vec())]);
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn arbitrary_packets_never_grow_the_device(
        packets in prop::collection::vec((0..9u16, 0..3u32, 0..200_000u32, any::<[u32; 2]>()), 1..100),
    ) {
        let mut rig = Rig::connected();
        for (op, port, len, [buf_alloc, fwd_cnt]) in packets {
            let dst_port = port.into();
            let len = len.into();
            let header = Header { dst_port, len, buf_alloc: buf_alloc.into(), fwd_cnt: fwd_cnt.into(), ..header(op) };
            rig.driver.offer(TX, &[header.as_bytes(), &[0; 100_000]], &[]);
            rig.driver.run(&mut rig.vsock).unwrap();
            prop_assert!(rig.vsock.state.replies.len() <= MAX_REPLIES + 1);
            prop_assert!(rig.vsock.state.to_host.len() <= BUFFER_SIZE as usize);
        }
    }
}
