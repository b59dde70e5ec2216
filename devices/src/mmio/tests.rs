use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use proptest::prelude::*;
use virtio_bindings::virtio_config::*;
use virtio_bindings::virtio_mmio::*;
use virtio_bindings::virtio_ring::VRING_DESC_F_WRITE;

use super::*;
use crate::blk::{Blk, Disk, Durability};
use crate::test_driver::{Driver, RING_SIZE, ring_addresses, seeded};

const READ_FIRST_SECTOR: [u8; 16] = [0; 16];

impl Wires for Arc<AtomicU32> {
    fn interrupt(&self) {
        self.fetch_add(1, Ordering::SeqCst);
    }

    fn kick(&self) {}
}

struct Rig {
    transport: Transport,
    interrupts: Arc<AtomicU32>,
}

impl Rig {
    fn new(driver: &Driver) -> Self {
        let base = tempfile::tempfile().unwrap();
        base.set_len(1 << 20).unwrap();
        Self::on(base, driver)
    }

    fn on(base: File, driver: &Driver) -> Self {
        let overlay = tempfile::tempfile().unwrap();
        let blk = Blk::new(Disk::open(base, overlay, Durability::Scratch).unwrap());
        let interrupts = Arc::new(AtomicU32::new(0));
        Self {
            transport: Transport::new(
                Box::new(blk),
                driver.memory.clone(),
                Box::new(interrupts.clone()),
            ),
            interrupts,
        }
    }

    fn get(&self, register: u32) -> u32 {
        let mut word = [0; 4];
        self.transport.read(register.into(), &mut word);
        u32::from_le_bytes(word)
    }

    fn set(&self, register: u32, value: u32) {
        self.transport.write(register.into(), &value.to_le_bytes());
    }

    fn accept_high_features(&self, features: u32) {
        self.set(VIRTIO_MMIO_DRIVER_FEATURES_SEL, 1);
        self.set(VIRTIO_MMIO_DRIVER_FEATURES, features);
        self.set(VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_FEATURES_OK);
    }

    fn bring_up(&self) {
        self.set(VIRTIO_MMIO_STATUS, 0);
        self.accept_high_features(1);
        self.set(VIRTIO_MMIO_QUEUE_NUM, RING_SIZE.into());
        let registers =
            [VIRTIO_MMIO_QUEUE_DESC_LOW, VIRTIO_MMIO_QUEUE_AVAIL_LOW, VIRTIO_MMIO_QUEUE_USED_LOW];
        registers
            .into_iter()
            .zip(ring_addresses(0))
            .for_each(|(register, address)| self.set(register, address));
        self.set(VIRTIO_MMIO_QUEUE_READY, 1);
        self.set(VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK);
    }

    fn serves(&self, driver: &mut Driver) -> bool {
        driver.offer(0, &[&READ_FIRST_SECTOR], &[513]);
        self.transport.run();
        driver.collect(0).is_some() && driver.collect(0).is_none()
    }
}

#[test]
fn a_request_is_answered_with_an_interrupt_that_can_be_acknowledged() {
    let mut driver = Driver::new(1);
    let rig = Rig::new(&driver);
    assert_eq!(rig.get(VIRTIO_MMIO_CONFIG), 2048);
    rig.bring_up();
    assert!(rig.serves(&mut driver));
    assert_eq!(rig.interrupts.load(Ordering::SeqCst), 1);
    assert_eq!(rig.get(VIRTIO_MMIO_INTERRUPT_STATUS), VIRTIO_MMIO_INT_VRING);
    rig.set(VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_INT_VRING);
    assert_eq!(rig.get(VIRTIO_MMIO_INTERRUPT_STATUS), 0);
}

#[test]
fn a_ring_that_feeds_itself_does_not_keep_the_device_for_good() {
    // Each sector is read over the request's header and the ring's index, and asks for the next.
    let base = tempfile::tempfile().unwrap();
    for sector in 0..=u16::MAX {
        let mut bytes = [0; 512];
        bytes[8..10].copy_from_slice(&sector.wrapping_add(1).to_le_bytes());
        bytes[18..20].copy_from_slice(&sector.wrapping_add(2).to_le_bytes());
        base.write_all_at(&bytes, 512 * u64::from(sector)).unwrap();
    }
    let mut driver = Driver::new(1);
    let rig = Rig::on(base, &driver);
    let header = u64::from(ring_addresses(0)[1]) - 16;
    rig.bring_up();
    let reply = [(header, 512, VRING_DESC_F_WRITE), (0, 1, VRING_DESC_F_WRITE)];
    driver.offer_raw(0, &[(header, 16, 0), reply[0], reply[1]]);
    assert!(rig.transport.run().is_some(), "it must ask for another turn");
}

#[test]
fn legacy_drivers_and_features_not_on_offer_are_refused() {
    for features in [0, 1 | 1 << 20] {
        let rig = Rig::new(&Driver::new(1));
        rig.accept_high_features(features);
        assert_eq!(rig.get(VIRTIO_MMIO_STATUS), 0);
    }
}

#[test]
fn a_queue_outside_memory_never_becomes_ready() {
    let rig = Rig::new(&Driver::new(1));
    rig.set(VIRTIO_MMIO_QUEUE_USED_HIGH, 1);
    rig.set(VIRTIO_MMIO_QUEUE_READY, 1);
    assert_eq!(rig.get(VIRTIO_MMIO_QUEUE_READY), 0);
}

#[test]
fn a_fault_stops_the_device_until_it_is_reset() {
    let mut driver = Driver::new(1);
    let rig = Rig::new(&driver);
    rig.bring_up();
    driver.offer(0, &[b"short"], &[1]);
    assert!(!rig.serves(&mut driver));
    assert_ne!(rig.get(VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET, 0);
    rig.set(VIRTIO_MMIO_STATUS, 0);
    assert_eq!(rig.get(VIRTIO_MMIO_STATUS), 0);
}

#[test]
fn a_restored_transport_carries_on_where_the_saved_one_stopped() {
    let mut driver = Driver::new(1);
    let first = Rig::new(&driver);
    let second = Rig::new(&driver);
    first.bring_up();
    assert!(first.serves(&mut driver));
    second.transport.restore(&first.transport.save().unwrap()).unwrap();
    assert_eq!(second.interrupts.load(Ordering::SeqCst), 1);
    assert!(second.serves(&mut driver));
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn a_reset_recovers_from_any_register_traffic(
        accesses in prop::collection::vec((0..0x48u64, prop_oneof![0..16u32, any::<u32>()], prop_oneof![Just(4), 0..9usize]), 0..200),
    ) {
        let mut driver = Driver::new(1);
        let rig = Rig::new(&driver);
        for (word, value, len) in accesses {
            let mut data = u64::from(value).to_le_bytes();
            rig.transport.write(word * 4, &data[..len]);
            rig.transport.read(word * 4, &mut data[..len]);
            rig.transport.run();
        }
        rig.bring_up();
        prop_assert!(rig.serves(&mut driver));
    }
}
