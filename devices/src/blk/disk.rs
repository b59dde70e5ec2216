//! A guest's disk: a qcow2 overlay of its own on a read-only base that all guests share.

use std::fs::{self, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;

use imago::file::File;
use imago::io_buffers::{IoVector, IoVectorMut};
use imago::qcow2::Qcow2;
use imago::raw::Raw;
use imago::{
    DenyImplicitOpenGate, FormatAccess, FormatCreateBuilder, FormatDriverBuilder, Mapping,
};

use crate::{Reader, Writer};

/// Whether a disk is meant to outlive its VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// A guest's flush reaches the host's storage.
    Lasting,
    /// Flushes are skipped, because nobody will read the overlay again.
    Scratch,
}

/// An open disk.
pub struct Disk {
    image: FormatAccess<File>,
    base: fs::File,
    durability: Durability,
}

impl Disk {
    /// Opens `overlay` on top of the raw image `base`. An empty `overlay` is formatted first.
    ///
    /// The overlay is locked for as long as the disk is open, and is never trusted to name its
    /// own backing file.
    pub fn open(base: fs::File, overlay: fs::File, durability: Durability) -> io::Result<Self> {
        overlay.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                io::Error::new(io::ErrorKind::ResourceBusy, "another VM is using it")
            }
            TryLockError::Error(error) => error,
        })?;
        let raw = Raw::builder(File::try_from(base.try_clone()?)?);
        let backing = FormatAccess::new(raw.open(DenyImplicitOpenGate::default())?);
        if overlay.metadata()?.len() == 0 {
            let storage = File::try_from(overlay.try_clone()?)?;
            Qcow2::<File>::create_builder(storage).size(backing.size()).create()?;
        }
        let image = Qcow2::builder(File::try_from(overlay)?)
            .write(true)
            .backing(Some(backing))
            .open(DenyImplicitOpenGate::default())?;
        Ok(Self { image: FormatAccess::new(image), base, durability })
    }

    pub(super) fn size(&self) -> u64 {
        self.image.size()
    }

    pub(super) fn read(&self, into: &Writer<'_>, offset: u64) -> io::Result<()> {
        let (vector, _mapped) = IoVectorMut::from_volatile_slice(into.slices());
        self.image.readv(vector, offset)
    }

    pub(super) fn write(&self, from: &Reader<'_>, offset: u64) -> io::Result<()> {
        let (vector, _mapped) = IoVector::from_volatile_slice(from.slices());
        self.image.writev(vector, offset)
    }

    /// Room for `len` bytes at `offset`, or for those before the end.
    fn buffer(&self, offset: u64, len: u64) -> io::Result<Vec<u8>> {
        let len = len.min(self.size().saturating_sub(offset));
        Ok(vec![0; usize::try_from(len).map_err(io::Error::other)?])
    }

    /// The bytes of one cluster, unless the overlay leaves it to the base.
    pub(super) fn own_bytes(&self, offset: u64, len: u64) -> io::Result<Option<Vec<u8>>> {
        if let (Mapping::Raw { writable: false, .. }, _) = self.image.get_mapping(offset, len)? {
            return Ok(None);
        }
        let mut bytes = self.buffer(offset, len)?;
        self.image.read(&mut bytes[..], offset).map(|()| Some(bytes))
    }

    pub(super) fn base_bytes(&self, offset: u64, len: u64) -> io::Result<Vec<u8>> {
        let mut bytes = self.buffer(offset, len)?;
        self.base.read_exact_at(&mut bytes, offset).map(|()| bytes)
    }

    pub(super) fn write_bytes(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.image.write(bytes, offset)
    }

    /// Makes the overlay's file whole, even if it is only scratch.
    pub(super) fn settle(&self) -> io::Result<()> {
        self.image.flush().and_then(|()| self.flush())
    }

    pub(super) fn flush(&self) -> io::Result<()> {
        if self.durability == Durability::Scratch {
            return Ok(());
        }
        // `flush` only hands imago's cached tables to the host's page cache.
        self.image.flush()?;
        self.image.sync()
    }
}
