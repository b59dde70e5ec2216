//! Cursors over the scattered guest memory of one request.
//!
//! The guest may change these bytes at any moment, so they are copied before they are parsed,
//! and bulk data moves by vectored system calls without ever becoming a Rust slice.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use vm_memory::VolatileSlice;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The smallest `IOV_MAX` among the hosts that we run on.
const MAX_IOVECS: usize = 1024;

/// The bytes that a cursor has yet to pass.
#[derive(Clone, Default)]
pub(crate) struct Scatter<'a> {
    slices: VecDeque<VolatileSlice<'a>>,
    len: usize,
}

impl<'a> Scatter<'a> {
    fn of(bytes: &'a mut [u8]) -> Self {
        Self { len: bytes.len(), slices: [bytes.into()].into() }
    }

    pub(crate) fn push(&mut self, slice: VolatileSlice<'a>) {
        self.len += slice.len();
        self.slices.push_back(slice);
    }

    /// Removes the next contiguous run, of at most `limit` bytes.
    fn next(&mut self, limit: usize) -> Option<VolatileSlice<'a>> {
        if limit == 0 {
            return None;
        }
        let mut slice = self.slices.pop_front()?;
        if slice.len() > limit {
            let (head, tail) = slice.split_at(limit).ok()?;
            self.slices.push_front(tail);
            slice = head;
        }
        self.len -= slice.len();
        Some(slice)
    }

    fn split_to(&mut self, count: usize) -> io::Result<Self> {
        if count > self.len {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut head = Self::default();
        while let Some(slice) = self.next(count - head.len) {
            head.push(slice);
        }
        Ok(head)
    }

    /// Runs one vectored system call over the front of the buffer, and passes what it moved.
    fn transfer(
        &mut self,
        call: impl Fn(*const libc::iovec, libc::c_int) -> isize,
    ) -> io::Result<usize> {
        let vectors: Vec<libc::iovec> = (self.slices.iter().take(MAX_IOVECS))
            .map(|slice| libc::iovec {
                iov_base: slice.ptr_guard_mut().as_ptr().cast(),
                iov_len: slice.len(),
            })
            .collect();
        let count = libc::c_int::try_from(vectors.len()).map_err(io::Error::other)?;
        loop {
            match usize::try_from(call(vectors.as_ptr(), count)) {
                Ok(moved) => return self.split_to(moved).map(|_| moved),
                Err(_) => match io::Error::last_os_error() {
                    error if error.kind() == io::ErrorKind::Interrupted => {}
                    error => return Err(error),
                },
            }
        }
    }
}

fn file_offset(offset: u64) -> io::Result<libc::off_t> {
    offset.try_into().map_err(|_| io::Error::from_raw_os_error(libc::EINVAL))
}

/// Reads what the driver put in a request.
#[derive(Clone)]
pub struct Reader<'a>(Scatter<'a>);

impl<'a> Reader<'a> {
    pub(crate) fn new(scatter: Scatter<'a>) -> Self {
        Self(scatter)
    }

    /// How many bytes are left.
    pub fn remaining(&self) -> usize {
        self.0.len
    }

    /// Splits off the next `count` bytes.
    pub fn split_to(&mut self, count: usize) -> io::Result<Self> {
        self.0.split_to(count).map(Self)
    }

    /// Copies out the next `T`.
    pub fn read_value<T: FromBytes + IntoBytes>(&mut self) -> io::Result<T> {
        let mut value = T::new_zeroed();
        io::Read::read_exact(self, value.as_mut_bytes())?;
        Ok(value)
    }

    /// Writes to `file` at `offset` with one system call, which may stop short.
    pub fn write_to_file(&mut self, file: BorrowedFd<'_>, offset: u64) -> io::Result<usize> {
        let offset = file_offset(offset)?;
        // SAFETY: the vectors describe guest memory, which stays mapped for `'a`.
        self.0.transfer(|vectors, count| unsafe {
            libc::pwritev(file.as_raw_fd(), vectors, count, offset)
        })
    }

    /// The bytes that are left, for a library that does its own vectored I/O.
    pub fn slices(&self) -> impl ExactSizeIterator<Item = &VolatileSlice<'a>> {
        self.0.slices.iter()
    }
}

impl<'a> From<&'a mut [u8]> for Reader<'a> {
    fn from(bytes: &'a mut [u8]) -> Self {
        Self(Scatter::of(bytes))
    }
}

impl io::Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut done = 0;
        while let Some(slice) = self.0.next(buffer.len() - done) {
            done += slice.copy_to(&mut buffer[done..]);
        }
        Ok(done)
    }
}

/// Fills the part of a request that the driver left for the device.
#[derive(Clone)]
pub struct Writer<'a>(Scatter<'a>);

impl<'a> Writer<'a> {
    pub(crate) fn new(scatter: Scatter<'a>) -> Self {
        Self(scatter)
    }

    /// How much room is left.
    pub fn remaining(&self) -> usize {
        self.0.len
    }

    /// Splits off the next `count` bytes, such as a header that is written last.
    pub fn split_to(&mut self, count: usize) -> io::Result<Self> {
        self.0.split_to(count).map(Self)
    }

    /// Copies in `value`.
    pub fn write_value<T: IntoBytes + Immutable>(&mut self, value: &T) -> io::Result<()> {
        io::Write::write_all(self, value.as_bytes())
    }

    /// Reads from `file` at `offset` with one system call, which may stop short.
    pub fn read_from_file(&mut self, file: BorrowedFd<'_>, offset: u64) -> io::Result<usize> {
        let offset = file_offset(offset)?;
        // SAFETY: the vectors describe guest memory, which stays mapped for `'a`, and to which
        // no Rust reference exists.
        self.0.transfer(|vectors, count| unsafe {
            libc::preadv(file.as_raw_fd(), vectors, count, offset)
        })
    }

    /// Reads from `stream` with one system call, which may stop short.
    pub fn read_from_stream(&mut self, stream: BorrowedFd<'_>) -> io::Result<usize> {
        // SAFETY: as in `read_from_file`.
        self.0.transfer(|vectors, count| unsafe { libc::readv(stream.as_raw_fd(), vectors, count) })
    }

    /// The room that is left, for a library that does its own vectored I/O.
    pub fn slices(&self) -> impl ExactSizeIterator<Item = &VolatileSlice<'a>> {
        self.0.slices.iter()
    }
}

impl<'a> From<&'a mut [u8]> for Writer<'a> {
    fn from(bytes: &'a mut [u8]) -> Self {
        Self(Scatter::of(bytes))
    }
}

impl io::Write for Writer<'_> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        let mut done = 0;
        while let Some(slice) = self.0.next(buffer.len() - done) {
            slice.copy_from(&buffer[done..]);
            done += slice.len();
        }
        Ok(done)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
