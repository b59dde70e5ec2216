use std::os::fd::AsFd;

use proptest::prelude::*;

use super::*;
use crate::test_driver::{Driver, seeded};

const RX: usize = 0;
const TX: usize = 1;

/// Sends every frame back.
struct Mirror(io::Stdin);

impl Network for Mirror {
    fn events(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    fn poll(&mut self, port: &mut Port<'_, '_>) -> Option<Instant> {
        let mut buffer = vec![0; 65534];
        while port.can_transmit() {
            let len = port.receive(&mut buffer)?;
            port.transmit(&buffer[..len]);
        }
        None
    }

    fn save(&mut self) -> Vec<u8> {
        vec![42]
    }

    fn restore(&mut self, state: &[u8]) -> io::Result<()> {
        assert_eq!(state, [42]);
        Ok(())
    }
}

fn unnegotiated() -> Net {
    Net::new(Card { mac: [2, 0, 0, 0, 0, 1], mtu: 65520 }, Box::new(Mirror(io::stdin())))
}

fn net() -> Net {
    let mut net = unnegotiated();
    net.negotiate(net.features());
    net
}

fn next_frame(driver: &mut Driver) -> Option<Vec<u8>> {
    let mut bytes = driver.collect(RX)?;
    for _ in 1..u16::from_le_bytes([bytes[10], bytes[11]]) {
        bytes.extend(driver.collect(RX).expect("part of a frame is missing"));
    }
    Some(bytes.split_off(12))
}

#[test]
fn a_frame_that_waits_for_room_survives_a_snapshot() {
    let mut driver = Driver::new(2);
    let mut net = net();
    driver.offer(RX, &[], &[1000]);
    driver.call(&mut net, TX, &[&[0; 12], &[9; 1500]], &[]);
    assert_eq!(next_frame(&mut driver), None);

    let mut restored = unnegotiated();
    restored.restore(&net.save().unwrap()).unwrap();
    driver.offer(RX, &[], &[1000]);
    driver.run(&mut restored).unwrap();
    assert_eq!(next_frame(&mut driver).unwrap(), [9; 1500]);
}

#[test]
fn oversized_and_headerless_frames_are_dropped() {
    let mut driver = Driver::new(2);
    let mut net = net();
    driver.offer(RX, &[], &[100_000]);
    driver.offer(TX, &[&[1; 5]], &[]);
    driver.offer(TX, &[&[0; 12], &vec![2; 70_000]], &[]);
    driver.offer(TX, &[&[0; 12], &[3; 60]], &[]);
    driver.run(&mut net).unwrap();
    assert_eq!(next_frame(&mut driver).unwrap(), [3; 60]);
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn frames_arrive_whole_and_in_order_however_room_is_offered(
        lengths in prop::collection::vec(14..65534usize, 1..8),
        buffer in 1500..9000usize,
    ) {
        let mut driver = Driver::new(2);
        let mut net = net();
        let sent: Vec<Vec<u8>> = lengths.iter().map(|&len| (0..=250).cycle().skip(len).take(len).collect()).collect();
        for frame in &sent {
            driver.offer(TX, &[&[0; 12], frame], &[]);
        }
        let mut received = Vec::new();
        for _ in 0..400 {
            if received.len() < sent.len() {
                driver.offer(RX, &[], &[buffer]);
                driver.run(&mut net).unwrap();
                received.extend(std::iter::from_fn(|| next_frame(&mut driver)));
            }
        }
        prop_assert!(received == sent);
    }
}
