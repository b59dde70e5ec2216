//! Asking macOS about memory, whose pages are 16 KiB on Apple silicon.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use super::Pages;

/// From `sys/mman.h`. The compressor has the page, in memory or in swap.
const MINCORE_PAGED_OUT: libc::c_int = 0x20;

pub(crate) fn memory_file() -> io::Result<File> {
    tempfile::tempfile()
}

pub(crate) fn punch_hole(file: &File, offset: u64, len: u64) -> io::Result<()> {
    let fp_offset = offset.cast_signed();
    let fp_length = len.cast_signed();
    let hole = libc::fpunchhole_t { fp_flags: 0, reserved: 0, fp_offset, fp_length };
    // SAFETY: this command only reads the one structure.
    check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_PUNCHHOLE, &raw const hole) })
}

/// The parts of a mapping that have pages of this kind, counted from its start.
pub(crate) fn touched(address: u64, len: u64, kind: Pages) -> io::Result<Vec<Range<u64>>> {
    // A guest here never runs on a mapped file.
    if kind == Pages::OfFile {
        return Ok(Vec::new());
    }
    let page = rustix::param::page_size();
    let len = usize::try_from(len).map_err(io::Error::other)?;
    let mut states: Vec<libc::c_char> = vec![0; len.div_ceil(page)];
    // SAFETY: it writes one byte for each page, and does not touch the pages.
    check(unsafe { libc::mincore(address as *const _, len, states.as_mut_ptr()) })?;
    let is_there =
        |state| libc::c_int::from(state) & (libc::MINCORE_INCORE | MINCORE_PAGED_OUT) != 0;
    let mut ranges = Vec::new();
    for (index, _) in (0..).zip(states).filter(|&(_, state)| is_there(state)) {
        super::add_page(&mut ranges, index, page as u64);
    }
    Ok(ranges)
}

/// An embedder's `fork` should not copy the guest.
///
/// # Safety
///
/// The range must be the guest's RAM.
pub(crate) unsafe fn advise(pointer: *mut u8, len: usize) {
    // SAFETY: this does not change the contents. If it fails, a `fork` is only slower.
    unsafe { libc::minherit(pointer.cast(), len, libc::VM_INHERIT_NONE) };
}

/// macOS has no such call.
///
/// # Safety
///
/// It does nothing.
pub(crate) unsafe fn populate(_: *mut u8, _: usize, _: bool) {}

/// A guest here never runs on a mapped file.
///
/// # Safety
///
/// It does nothing.
pub(crate) unsafe fn fault_page_by_page(_: *mut u8, _: usize) {}

fn check(status: libc::c_int) -> io::Result<()> {
    if status == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
