//! The disk and its journal, also against lost and reordered unsynced writes.

use std::process::Command;

use clawk_devices::blk::Blk;
use clawk_devices::blk::test_disk::{SECTORS, base_bytes, discard, folder, header, open};
use clawk_devices::test_driver::Driver;
use clawk_oracle::Rng;
use tempfile::TempDir;
use virtio_bindings::virtio_blk::{VIRTIO_BLK_T_FLUSH, VIRTIO_BLK_T_IN, VIRTIO_BLK_T_OUT};

use crate::test_power::{self, Moment};
use crate::{DiskJournal, Journal};

const SECTOR: usize = 512;

/// A moment at which the power may go, and what must then hold.
struct Cut {
    moment: Moment,
    /// The disk at the last flush that was answered, and after each request since.
    allowed: Vec<Vec<u8>>,
}

fn contents(disk: &mut Blk) -> Vec<u8> {
    let request = header(VIRTIO_BLK_T_IN, 0);
    let mut bytes = Driver::new(1).call(disk, 0, &[&request], &[1000, SECTORS * SECTOR - 999]);
    assert_eq!(bytes.pop(), Some(0));
    bytes
}

/// Returns the cuts, and the disk at each checkpoint.
fn work(random: &mut Rng) -> (Vec<Cut>, Vec<Vec<u8>>) {
    let folder = folder();
    let journal = Journal::new(folder.path().join("journal"), 0);
    let mut blk = open(&folder).unwrap().record_in(DiskJournal::new(journal.clone()));
    let mut driver = Driver::new(1);
    journal.checkpoint().unwrap();
    test_power::record(folder.path());
    let mut checkpoints = vec![base_bytes()];
    let mut allowed = vec![base_bytes()];
    let mut cuts = Vec::new();
    for fill in 1..=16 {
        let sector = random.u64(..SECTORS as u64 - 300);
        let choice = random.u8(..10);
        let request = match choice {
            0..5 => [header(VIRTIO_BLK_T_OUT, sector), vec![fill; random.usize(1..200) * SECTOR]]
                .concat(),
            5 | 6 => discard(sector, 300),
            _ => header(VIRTIO_BLK_T_FLUSH, 0),
        };
        assert_eq!(driver.call(&mut blk, 0, &[&request], &[1]), [0]);
        blk.free_unused();
        let now = contents(&mut blk);
        allowed.push(now.clone());
        let moments = test_power::moments().into_iter();
        cuts.extend(moments.map(|moment| Cut { moment, allowed: allowed.clone() }));
        if choice >= 7 {
            allowed = vec![now.clone()];
        }
        if choice == 9 {
            journal.checkpoint().unwrap();
            checkpoints.push(now);
        }
    }
    test_power::stop();
    (cuts, checkpoints)
}

#[test]
fn after_a_power_cut_the_disk_opens_clean_has_what_was_flushed_and_rolls_back() {
    for seed in clawk_oracle::seeds(0..3) {
        let mut random = Rng::with_seed(seed);
        let (cuts, checkpoints) = work(&mut random);
        assert!(cuts.len() > 16, "no sync was heard of");
        for (index, Cut { moment, allowed }) in cuts.iter().enumerate() {
            let context = format!("seed {seed}, cut {index}");
            let left = TempDir::new().unwrap();
            moment.cut(&mut random, left.path());
            drop(open(&left).expect(&context));
            let check =
                Command::new("qemu-img").arg("check").arg(left.path().join("overlay")).output();
            assert!(check.as_ref().unwrap().status.success(), "{context}: {check:?}");

            let mut blk = open(&left).unwrap();
            for (start, sector) in (0..).step_by(SECTOR).zip(contents(&mut blk).chunks(SECTOR)) {
                let is_allowed = allowed.iter().any(|disk| disk[start..].starts_with(sector));
                assert!(
                    is_allowed,
                    "{context}: byte {start} was never there, or is from before a flush"
                );
            }
            let journal = Journal::new(left.path().join("journal"), 0);
            let number = random.choice(journal.checkpoints().unwrap()).unwrap();
            journal.checkpoint().unwrap();
            DiskJournal::roll_back(&journal, blk.disk_mut(), number).expect(&context);
            let wanted = &checkpoints[usize::try_from(number).unwrap() - 1];
            assert!(
                contents(&mut blk) == *wanted,
                "{context}: checkpoint {number} is not restored"
            );
        }
    }
}

#[test]
fn any_checkpoint_can_be_returned_to_even_after_a_rollback() {
    let folder = folder();
    let mut driver = Driver::new(1);
    let journal = Journal::new(folder.path().join("journal"), 0);
    let checkpoint = || journal.checkpoint().unwrap();
    let mut blk = open(&folder).unwrap().record_in(DiskJournal::new(journal.clone()));
    let mut model = base_bytes();
    let mut states = Vec::new();
    for (fill, sector) in [(1, 127), (2, 128), (3, 2046), (4, 127)] {
        states.push((checkpoint(), model.clone()));
        let request = header(VIRTIO_BLK_T_OUT, sector as u64);
        assert_eq!(driver.call(&mut blk, 0, &[&request, &[fill; 1024]], &[1]), [0]);
        model[sector * 512..][..1024].fill(fill);
    }
    states.push((checkpoint(), model));
    assert_eq!(journal.clusters_written(1).unwrap(), 3);

    for (number, expected) in [1, 4, 0, 3, 2].map(|index| &states[index]) {
        checkpoint();
        DiskJournal::roll_back(&journal, blk.disk_mut(), *number).unwrap();
        for (sector, bytes) in (0..).step_by(64).zip(expected.chunks(64 * 512)) {
            let reply =
                driver.call(&mut blk, 0, &[&header(VIRTIO_BLK_T_IN, sector)], &[64 * 512, 1]);
            assert!(reply.starts_with(bytes), "sector {sector} of checkpoint {number}");
        }
    }
}
