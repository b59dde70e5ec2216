//! Giving a part of a file back to its filesystem.

use std::fs::File;
use std::io;

/// The bytes then read as zeroes, and the file keeps its length.
#[cfg(target_os = "linux")]
pub(crate) fn punch_hole(file: &File, offset: u64, len: u64) -> io::Result<()> {
    use rustix::fs::{FallocateFlags, fallocate};
    Ok(fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, len)?)
}

/// The bytes then read as zeroes, and the file keeps its length.
#[cfg(target_os = "macos")]
pub(crate) fn punch_hole(file: &File, offset: u64, len: u64) -> io::Result<()> {
    use std::os::fd::AsRawFd;
    let hole = libc::fpunchhole_t {
        fp_flags: 0,
        reserved: 0,
        fp_offset: offset.cast_signed(),
        fp_length: len.cast_signed(),
    };
    // SAFETY: the call only reads `hole`, which is of the type that this command takes.
    match unsafe { libc::fcntl(file.as_raw_fd(), libc::F_PUNCHHOLE, &raw const hole) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
