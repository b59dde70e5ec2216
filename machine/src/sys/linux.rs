//! Asking Linux about memory.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create};
use rustix::mm::{Advice, madvise};

use super::Pages;

/// The bits of a page that is present or swapped (`admin-guide/mm/pagemap.rst`).
const PRESENT_OR_SWAPPED: u64 = 3 << 62;
const OF_FILE: u64 = 1 << 61;
const ENTRIES_PER_READ: usize = 8192;

pub(crate) fn memory_file() -> io::Result<File> {
    Ok(memfd_create("guest-ram", MemfdFlags::CLOEXEC)?.into())
}

pub(crate) fn punch_hole(file: &File, offset: u64, len: u64) -> io::Result<()> {
    Ok(fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, len)?)
}

/// The parts of a mapping that have pages of this kind, counted from its start.
pub(crate) fn touched(address: u64, len: u64, kind: Pages) -> io::Result<Vec<Range<u64>>> {
    let is_wanted = |entry: u64| {
        let found = if entry & OF_FILE == 0 { Pages::Private } else { Pages::OfFile };
        entry & PRESENT_OR_SWAPPED != 0 && (kind == Pages::All || kind == found)
    };
    let map = File::open("/proc/self/pagemap")?;
    let page = rustix::param::page_size() as u64;
    let mut ranges = Vec::<Range<u64>>::new();
    let mut buffer = vec![[0; 8]; ENTRIES_PER_READ];
    for first in (0..len / page).step_by(ENTRIES_PER_READ) {
        map.read_exact_at(buffer.as_flattened_mut(), (address / page + first) * 8)?;
        let entries = (first..len / page).zip(&buffer);
        for (index, _) in entries.filter(|(_, entry)| is_wanted(u64::from_ne_bytes(**entry))) {
            super::add_page(&mut ranges, index, page);
        }
    }
    Ok(ranges)
}

/// Huge pages save most of a boot's page faults, and an embedder's `fork` should not copy the
/// guest. Both are hints that a host may ignore.
///
/// # Safety
///
/// The range must be the guest's RAM.
pub(crate) unsafe fn advise(pointer: *mut u8, len: usize) {
    for advice in [Advice::LinuxHugepage, Advice::LinuxDontFork] {
        // SAFETY: neither advice changes the contents.
        let _ = unsafe { madvise(pointer.cast(), len, advice) };
    }
}

/// Takes the page faults of a read, or of a write. Linux before 5.14 just refuses.
///
/// # Safety
///
/// The range must be the guest's RAM.
pub(crate) unsafe fn populate(pointer: *mut u8, len: usize, for_writing: bool) {
    let advice = if for_writing { Advice::LinuxPopulateWrite } else { Advice::LinuxPopulateRead };
    // SAFETY: neither advice changes the contents.
    let _ = unsafe { madvise(pointer.cast(), len, advice) };
}

/// A read maps the pages around its own too, but none beyond its mapping. Other advice for every
/// second page makes each a mapping of its own.
///
/// # Safety
///
/// The range must be the guest's RAM.
pub(crate) unsafe fn fault_page_by_page(pointer: *mut u8, len: usize) {
    let page = rustix::param::page_size();
    for offset in (0..len).step_by(2 * page) {
        // SAFETY: the page lies in the range, and this advice does not change its contents.
        let _ = unsafe { madvise(pointer.add(offset).cast(), page, Advice::Random) };
    }
}
