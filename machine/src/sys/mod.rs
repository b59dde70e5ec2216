//! What differs between host operating systems.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod host;

use std::fs::File;
use std::io;
use std::ops::Range;

pub(crate) use host::{advise, fault_page_by_page, memory_file, populate, punch_hole, touched};
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

/// A kind of page in a private mapping.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pages {
    All,
    /// Still the mapped file's own.
    OfFile,
    /// Anonymous, or copied by a write.
    Private,
}

/// The parts of a file that are no holes.
pub(crate) fn data_in(file: &File) -> io::Result<Vec<Range<u64>>> {
    let mut ranges: Vec<Range<u64>> = Vec::new();
    loop {
        match seek(file, SeekFrom::Data(ranges.last().map_or(0, |last| last.end))) {
            Err(Errno::NXIO) => return Ok(ranges),
            start => ranges.push(start?..seek(file, SeekFrom::Hole(start?))?),
        }
    }
}

/// Adds a page of `size` bytes, which comes after all those in `ranges`.
fn add_page(ranges: &mut Vec<Range<u64>>, index: u64, size: u64) {
    match ranges.last_mut() {
        Some(last) if last.end == index * size => last.end += size,
        _ => ranges.push(index * size..(index + 1) * size),
    }
}
