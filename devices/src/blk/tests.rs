use std::fs;
use std::process::Command;

use proptest::prelude::*;
use virtio_bindings::virtio_ring::VRING_DESC_F_WRITE;

use super::test_disk::{SECTORS, base_bytes, folder, header, open};
use super::*;
use crate::test_driver::{Driver, seeded};

#[test]
fn writes_outlive_the_device_and_leave_the_base_alone() {
    let folder = folder();
    let mut driver = Driver::new(1);
    let mut blk = open(&folder).unwrap();
    assert_eq!(driver.call(&mut blk, 0, &[&header(VIRTIO_BLK_T_OUT, 3), &[7; 512]], &[1]), [0]);
    assert_eq!(driver.call(&mut blk, 0, &[&header(VIRTIO_BLK_T_FLUSH, 0)], &[1]), [0]);
    drop(blk);

    let reply =
        driver.call(&mut open(&folder).unwrap(), 0, &[&header(VIRTIO_BLK_T_IN, 2)], &[1024, 1]);
    assert_eq!(reply, [&base_bytes()[1024..1536], &[7; 512], &[0]].concat());
    assert_eq!(fs::read(folder.path().join("base")).unwrap(), base_bytes());
    let check = Command::new("qemu-img").arg("check").arg(folder.path().join("overlay")).output();
    assert!(check.expect("qemu-img is needed").status.success());
}

#[test]
fn an_overlay_serves_one_vm_at_a_time() {
    let folder = folder();
    let _first = open(&folder).unwrap();
    assert_eq!(open(&folder).err().unwrap().kind(), io::ErrorKind::ResourceBusy);
}

#[test]
fn requests_outside_the_disk_fail_and_unknown_ones_are_unsupported() {
    let folder = folder();
    let mut driver = Driver::new(1);
    let mut blk = open(&folder).unwrap();
    for sector in [SECTORS as u64, u64::MAX / 512, u64::MAX] {
        assert_eq!(
            driver.call(&mut blk, 0, &[&header(VIRTIO_BLK_T_OUT, sector), &[1; 512]], &[1]),
            [1]
        );
    }
    assert_eq!(driver.call(&mut blk, 0, &[&header(VIRTIO_BLK_T_OUT, 0), &[1; 100]], &[1]), [1]);
    assert_eq!(driver.call(&mut blk, 0, &[&header(99, 0)], &[1]), [2]);
}

#[test]
fn a_buffer_outside_guest_memory_is_a_fault() {
    let folder = folder();
    let mut driver = Driver::new(1);
    driver.offer_raw(0, &[(0x10_0000, 16, 0), (u64::MAX - 8, 513, VRING_DESC_F_WRITE)]);
    assert!(matches!(driver.run(&mut open(&folder).unwrap()), Err(Fault::Malformed(_))));
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn the_disk_reads_back_as_a_plain_array_would(
        writes in prop::collection::vec((0..SECTORS - 300, 1..300usize, any::<u8>(), 0..512usize), 1..12),
    ) {
        let folder = folder();
        let mut driver = Driver::new(1);
        let mut model = base_bytes();
        let mut blk = open(&folder).unwrap();
        for (sector, count, byte, split) in writes {
            let data = vec![byte; count * 512];
            let parts = [&header(VIRTIO_BLK_T_OUT, sector as u64), &data[..split], &data[split..]];
            prop_assert_eq!(driver.call(&mut blk, 0, &parts, &[1]), [0]);
            model[sector * 512..][..data.len()].copy_from_slice(&data);
        }
        model.push(0);
        prop_assert!(driver.call(&mut blk, 0, &[&header(VIRTIO_BLK_T_IN, 0)], &[1000, model.len() - 1000]) == model);
    }
}
