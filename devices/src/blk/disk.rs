//! A guest's disk: a qcow2 overlay of its own on a read-only base that all guests share.

use std::fs::{self, TryLockError};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use clawk_portable::sync_in_order;
use imago::file::File;
use imago::io_buffers::{IoVector, IoVectorMut};
use imago::qcow2::Qcow2;
use imago::{
    DenyImplicitOpenGate, FormatAccess, FormatCreateBuilder, FormatDriverBuilder, Mapping,
};

use super::{Base, CLUSTER_SIZE, refcounts};
use crate::{Reader, Writer, sys};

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
    overlay: fs::File,
    durability: Durability,
    /// There have been writes since the last flush.
    is_dirty: bool,
    /// Some of them went to clusters that the overlay's file does not point to yet.
    has_new_clusters: bool,
}

impl Disk {
    /// Opens `overlay` on top of the [`Base`] in the file `base`. An empty `overlay` is formatted first.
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
        let Base(backing) = Base::open(base)?;
        if overlay.metadata()?.len() == 0 {
            let storage = File::try_from(overlay.try_clone()?)?;
            Qcow2::<File>::create_builder(storage).size(backing.size()).create()?;
        } else if durability == Durability::Lasting {
            refcounts::repair(&overlay, |offset, len| _ = sys::punch_hole(&overlay, offset, len))?;
        }
        let image = Qcow2::builder(File::try_from(overlay.try_clone()?)?)
            .write(true)
            .backing(Some(backing))
            .open(DenyImplicitOpenGate::default())?;
        let image = FormatAccess::new(image);
        Ok(Self { image, overlay, durability, is_dirty: false, has_new_clusters: false })
    }

    /// In bytes.
    pub fn size(&self) -> u64 {
        self.image.size()
    }

    pub(super) fn read(&self, into: &Writer<'_>, offset: u64) -> io::Result<()> {
        let (vector, _mapped) = IoVectorMut::from_volatile_slice(into.slices());
        self.image.readv(vector, offset)
    }

    fn note_write(&mut self, offset: u64, len: u64) -> io::Result<()> {
        self.is_dirty = true;
        for cluster in offset / CLUSTER_SIZE..(offset + len).div_ceil(CLUSTER_SIZE) {
            self.has_new_clusters = self.has_new_clusters || self.place_of(cluster)?.is_none();
        }
        Ok(())
    }

    pub(super) fn write(&mut self, from: &Reader<'_>, offset: u64) -> io::Result<()> {
        self.note_write(offset, from.remaining() as u64)?;
        let (vector, _mapped) = IoVector::from_volatile_slice(from.slices());
        self.image.writev(vector, offset)
    }

    /// Room for `len` bytes at `offset`, or for those before the end.
    fn buffer(&self, offset: u64, len: u64) -> io::Result<Vec<u8>> {
        let len = len.min(self.size().saturating_sub(offset));
        Ok(vec![0; usize::try_from(len).map_err(io::Error::other)?])
    }

    /// Where a cluster is in the overlay's file, unless it is left to the base.
    fn place_of(&self, cluster: u64) -> io::Result<Option<u64>> {
        Ok(match self.image.get_mapping(cluster * CLUSTER_SIZE, CLUSTER_SIZE)?.0 {
            Mapping::Raw { offset, writable: true, .. } => Some(offset),
            _ => None,
        })
    }

    /// Those of `clusters` that take room in the overlay's file.
    pub(super) fn own_clusters(&self, clusters: Range<u64>) -> io::Result<Vec<u64>> {
        let mut own = Vec::new();
        let mut next = clusters.start;
        while next < clusters.end {
            let rest = (clusters.end - next) * CLUSTER_SIZE;
            let (mapping, len) = self.image.get_mapping(next * CLUSTER_SIZE, rest)?;
            let end = clusters.end.min(next + len.div_ceil(CLUSTER_SIZE).max(1));
            if matches!(mapping, Mapping::Raw { writable: true, .. }) {
                own.extend(next..end);
            }
            next = end;
        }
        Ok(own)
    }

    /// The bytes of one cluster, unless the overlay leaves it to the base.
    pub fn own_bytes(&self, cluster: u64) -> io::Result<Option<Vec<u8>>> {
        let offset = cluster * CLUSTER_SIZE;
        let (mapping, _) = self.image.get_mapping(offset, CLUSTER_SIZE)?;
        if let Mapping::Raw { writable: false, .. } = mapping {
            return Ok(None);
        }
        let mut bytes = self.buffer(offset, CLUSTER_SIZE)?;
        self.image.read(&mut bytes[..], offset).map(|()| Some(bytes))
    }

    /// Writes `bytes` into the overlay.
    pub fn write_bytes(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.note_write(offset, bytes.len() as u64)?;
        self.image.write(bytes, offset)
    }

    /// Leaves `clusters` to the base again, and gives their room back to the host.
    pub fn discard(&mut self, clusters: &[u64]) -> io::Result<()> {
        // imago writes its tables out as it frees a cluster.
        self.sync_new_clusters()?;
        let mut holes = Vec::new();
        for &cluster in clusters {
            let Some(place) = self.place_of(cluster)? else { continue };
            let offset = cluster * CLUSTER_SIZE;
            self.is_dirty = true;
            self.image.discard_to_backing(offset, CLUSTER_SIZE.min(self.size() - offset))?;
            holes.push(place);
        }
        // No table may point to a hole, and no new table may land on old data.
        self.flush()?;
        holes.sort_unstable();
        for run in holes.chunk_by(|a, b| a + CLUSTER_SIZE == *b) {
            let len = run.len() as u64 * CLUSTER_SIZE;
            if sys::punch_hole(&self.overlay, run[0], len).is_err() {
                let zeroes = self.buffer(0, CLUSTER_SIZE)?;
                run.iter().try_for_each(|&place| self.overlay.write_all_at(&zeroes, place))?;
            }
        }
        if holes.is_empty() { Ok(()) } else { self.sync() }
    }

    pub(super) fn is_dirty(&self) -> bool {
        self.is_dirty
    }

    /// Makes the overlay's file whole, even if it is only scratch.
    pub(super) fn settle(&mut self) -> io::Result<()> {
        self.flush().and_then(|()| self.image.flush())
    }

    fn sync(&self) -> io::Result<()> {
        match self.durability {
            Durability::Scratch => Ok(()),
            Durability::Lasting if cfg!(target_os = "macos") => sync_in_order(&self.overlay),
            Durability::Lasting => self.image.sync(),
        }
    }

    /// A table that reached the storage before its cluster did would put garbage in the place of
    /// the base's bytes, also of those that the guest never wrote.
    fn sync_new_clusters(&mut self) -> io::Result<()> {
        if self.has_new_clusters {
            self.sync()?;
            self.has_new_clusters = false;
        }
        Ok(())
    }

    /// Makes all writes so far outlast a power cut, if the disk is a lasting one.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.durability == Durability::Lasting {
            self.sync_new_clusters()?;
            // This only hands imago's cached tables to the host's page cache.
            self.image.flush()?;
            self.sync()?;
        }
        self.is_dirty = false;
        Ok(())
    }
}
