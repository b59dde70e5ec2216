//! A part of a file, read without a shared position.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use rustix::fs::OFlags;

use crate::Result;
use crate::error::At;

/// A run of bytes in an open file. Reading shrinks it; clones read independently.
#[derive(Clone)]
pub(crate) struct Region {
    file: Arc<File>,
    start: u64,
    len: u64,
}

impl Region {
    /// The whole of a regular file.
    pub fn open(path: &Path) -> Result<Self> {
        // Opening a FIFO would otherwise wait for a writer.
        let flags = OFlags::NONBLOCK.bits().cast_signed();
        File::options()
            .read(true)
            .custom_flags(flags)
            .open(path)
            .and_then(Self::new)
            .at("read", path)
    }

    pub fn new(file: File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        Ok(Self { file: Arc::new(file), start: 0, len: metadata.len() })
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// `None` if that part does not lie within the region.
    pub fn slice(&self, offset: u64, len: u64) -> Option<Self> {
        (offset.checked_add(len)? <= self.len).then(|| Self {
            file: Arc::clone(&self.file),
            start: self.start + offset,
            len,
        })
    }

    /// Drops `count` bytes from the front, or as many as there are.
    pub fn skip(&mut self, count: u64) {
        let count = count.min(self.len);
        self.start += count;
        self.len -= count;
    }
}

impl Read for Region {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let wanted = usize::try_from(self.len).map_or(buf.len(), |len| len.min(buf.len()));
        let count = self.file.read_at(&mut buf[..wanted], self.start)?;
        self.skip(count as u64);
        Ok(count)
    }
}
