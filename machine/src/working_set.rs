//! The pages that a restored guest is expected to touch, so that they can be mapped in advance.
//!
//! They are only a hint. Nothing here changes what the guest reads, and nothing fails.

use std::io;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Ram, sys};

/// Bounds the memory that a wrong hint can commit.
const MAX_BYTES: u64 = 128 << 20;
/// Each takes 512 of the 65,530 mappings that Linux lets a process have by default.
const MAX_OBSERVED_BLOCKS: usize = 64;

/// Runs of pages, by their offsets in RAM.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkingSet {
    read: Vec<Range<u64>>,
    written: Vec<Range<u64>>,
}

impl WorkingSet {
    /// Call this before the guest runs, to keep the pages that it does not touch out of the set.
    /// It makes the guest slow.
    pub fn observe_closely(ram: &Ram) {
        for block in ram.mapped_blocks().into_iter().take(MAX_OBSERVED_BLOCKS) {
            if let Ok((pointer, len)) = ram.pointer_to(&(block..block + Ram::BLOCK)) {
                // SAFETY: the range lies within the guest's RAM.
                unsafe { sys::fault_page_by_page(pointer, len) };
            }
        }
    }

    /// What has been touched of a RAM that is [mapped](Ram::map) from a file.
    pub fn of(ram: &Ram) -> io::Result<Self> {
        Ok(Self { read: ram.pages(sys::Pages::OfFile)?, written: ram.pages(sys::Pages::Private)? })
    }

    /// Whether it names no page.
    pub fn is_empty(&self) -> bool {
        self.read.is_empty() && self.written.is_empty()
    }

    /// Each run that is within the limit, and whether it is written.
    fn runs(&self) -> impl Iterator<Item = (&Range<u64>, bool)> {
        let written = self.written.iter().map(|run| (run, true));
        let read = self.read.iter().map(|run| (run, false));
        let mut total = 0u64;
        written.chain(read).take_while(move |(run, _)| {
            total = total.saturating_add(run.end.saturating_sub(run.start));
            total <= MAX_BYTES
        })
    }

    /// Maps the pages into this process, and copies those that will be written.
    pub fn populate(&self, ram: &Ram) {
        for (run, is_written) in self.runs() {
            if let Ok((pointer, len)) = ram.pointer_to(run) {
                // SAFETY: the range lies within the guest's RAM.
                unsafe { sys::populate(pointer, len, is_written) };
            }
        }
    }

    /// The same pages by their guest addresses, in as few ranges as may be.
    pub fn guest_ranges(&self, ram: &Ram) -> Vec<Range<u64>> {
        let in_guest = |(run, _): (&Range<u64>, bool)| {
            let (_, len) = ram.pointer_to(run).ok()?;
            let start = ram.address_of(run.start).ok()?.0;
            Some(start..start + len as u64)
        };
        let mut ranges: Vec<_> = self.runs().filter_map(in_guest).collect();
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, last| {
            let is_joined = next.start == last.end;
            if is_joined {
                last.end = next.end;
            }
            is_joined
        });
        ranges
    }
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use std::fs::File;
    use std::os::unix::fs::FileExt;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const SIZE: u64 = 8 << 20;

    fn mapped(file: &File) -> Ram {
        let ram = Ram::private(SIZE).unwrap();
        ram.map(&[0, Ram::BLOCK].into(), file, 0).unwrap();
        ram
    }

    fn template() -> File {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(&vec![7; 4 << 20], 0).unwrap();
        file
    }

    #[test]
    fn what_one_guest_has_touched_is_there_in_advance_for_the_next() {
        let file = template();
        let first = mapped(&file);
        WorkingSet::observe_closely(&first);
        first.write(1 << 20, &[1]).unwrap();
        first.read(3 << 20, &mut [0]).unwrap();
        let set = WorkingSet::of(&first).unwrap();
        assert!(set.written.len() == 1 && set.written[0].start == 1 << 20);
        assert!(set.read.len() == 1 && set.read[0].start == 3 << 20);
        assert_eq!(set.read[0].end - set.read[0].start, rustix::param::page_size() as u64);

        let next = mapped(&file);
        assert!(WorkingSet::of(&next).unwrap().is_empty());
        set.populate(&next);
        let found = WorkingSet::of(&next).unwrap();
        assert_eq!(found.written, set.written);
        assert!(found.read.iter().any(|run| run.contains(&(3 << 20))));
    }

    fn offset() -> impl Strategy<Value = u64> {
        prop_oneof![4 => (0..2100u64).prop_map(|page| page * 4096), 1 => any::<u64>()]
    }

    proptest! {
        #![proptest_config(Config { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_wrong_hint_changes_no_byte(ends in prop::collection::vec([offset(), offset()], 0..8)) {
            let runs: Vec<_> = ends.into_iter().map(|[start, end]| start..end).collect();
            let set = WorkingSet { read: runs.clone(), written: runs };
            let ram = mapped(&template());
            set.populate(&ram);
            prop_assert!(set.guest_ranges(&ram).iter().all(|range| range.end - range.start <= SIZE));
            let mut block = vec![0; 2 << 20];
            for (offset, byte) in [(0, 7), (Ram::BLOCK, 7), (2 * Ram::BLOCK, 0)] {
                ram.read(offset, &mut block).unwrap();
                prop_assert!(block == vec![byte; 2 << 20]);
            }
        }
    }
}
