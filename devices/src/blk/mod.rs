//! The block device (virtio 1.2, section 5.2), which carries the guest's root filesystem.

mod base;
mod disk;
mod refcounts;
#[cfg(any(test, feature = "test-driver"))]
#[allow(missing_docs, clippy::unwrap_used, reason = "this is test code")]
pub mod test_disk;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use virtio_bindings::virtio_blk::{
    VIRTIO_BLK_F_DISCARD, VIRTIO_BLK_F_FLUSH, VIRTIO_BLK_F_SEG_MAX, VIRTIO_BLK_S_IOERR,
    VIRTIO_BLK_S_OK, VIRTIO_BLK_S_UNSUPP, VIRTIO_BLK_T_DISCARD, VIRTIO_BLK_T_FLUSH,
    VIRTIO_BLK_T_IN, VIRTIO_BLK_T_OUT,
};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub use self::base::Base;
pub use self::disk::{Disk, Durability};
use crate::{Device, Fault, Kind, Queue, Reader, Request, SavedState, StateError, Writer};

const SECTOR_SIZE: u64 = 512;
/// Fits the smallest queue that a transport offers, beside the header and the status byte.
const MAX_SEGMENTS: u32 = 126;
const STATE_VERSION: u32 = 1;
/// That of qcow2: the unit in which the overlay grows and shrinks, and the journal saves.
pub const CLUSTER_SIZE: u64 = 64 << 10;
const SECTORS_PER_CLUSTER: u32 = 128;
/// 1 GiB.
const MAX_DISCARD_SECTORS: u32 = 1 << 21;
/// Discards are gathered for this long, since each round of them costs several syncs.
const DISCARD_DELAY: Duration = Duration::from_secs(1);
/// Where the limits of a discard are in the configuration space.
const DISCARD_CONFIG_OFFSET: usize = 36;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    operation: U32,
    reserved: U32,
    sector: U64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Discard {
    sector: U64,
    sectors: U32,
    flags: U32,
}

/// Saves what the guest is about to overwrite.
pub trait Recorder: Send {
    /// Saves `clusters`, which are about to be written or discarded.
    fn keep(&mut self, disk: &Disk, clusters: &mut dyn Iterator<Item = u64>) -> io::Result<()>;

    /// Makes what is saved outlast a power cut. It comes before each flush of the disk.
    fn sync(&mut self) -> io::Result<()>;
}

/// The block device.
pub struct Blk {
    disk: Disk,
    recorder: Option<Box<dyn Recorder>>,
    /// Clusters that the guest has no more use for, and when they are to be freed.
    unused: BTreeSet<u64>,
    free_at: Option<Instant>,
}

impl Blk {
    /// Serves `disk`.
    pub fn new(disk: Disk) -> Self {
        Self { disk, recorder: None, unused: BTreeSet::new(), free_at: None }
    }

    /// Adds a recorder. A write whose old data it cannot save fails.
    #[must_use]
    pub fn record_in(mut self, recorder: impl Recorder + 'static) -> Self {
        self.recorder = Some(Box::new(recorder));
        self
    }

    /// The disk that it serves.
    pub fn disk_mut(&mut self) -> &mut Disk {
        &mut self.disk
    }

    /// Answers one request, and returns how much of its output was written.
    fn serve(&mut self, request: &mut Request<'_>) -> Result<usize, Fault> {
        let header: Header =
            request.input.read_value().map_err(|_| Fault::Malformed("no block header"))?;
        let room = request.output.remaining();
        let data = request
            .output
            .split_to(room.checked_sub(1).ok_or(Fault::Malformed("no status byte"))?)?;
        let status = match self.execute(&header, &mut request.input, &data) {
            Ok(()) => VIRTIO_BLK_S_OK,
            Err(error) if error.kind() == io::ErrorKind::Unsupported => VIRTIO_BLK_S_UNSUPP,
            Err(error) => {
                tracing::debug!("block request failed: {error}");
                VIRTIO_BLK_S_IOERR
            }
        };
        request.output.write_value(&status.to_le_bytes()[0])?;
        Ok(room)
    }

    fn execute(
        &mut self,
        header: &Header,
        input: &mut Reader<'_>,
        output: &Writer<'_>,
    ) -> io::Result<()> {
        let sector = header.sector.get();
        match header.operation.get() {
            VIRTIO_BLK_T_IN => {
                self.disk.read(output, self.offset(sector, output.remaining() as u64)?)
            }
            VIRTIO_BLK_T_OUT => {
                let len = input.remaining() as u64;
                let offset = self.offset(sector, len)?;
                let mut clusters = offset / CLUSTER_SIZE..(offset + len).div_ceil(CLUSTER_SIZE);
                clusters.clone().for_each(|cluster| _ = self.unused.remove(&cluster));
                if let Some(recorder) = &mut self.recorder {
                    recorder.keep(&self.disk, &mut clusters)?;
                }
                self.disk.write(input, offset)
            }
            VIRTIO_BLK_T_FLUSH => self.flush(),
            VIRTIO_BLK_T_DISCARD => self.note_unused(&input.read_value()?),
            _ => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// Where a transfer of `len` bytes starts, if it is whole sectors inside the disk.
    fn offset(&self, sector: u64, len: u64) -> io::Result<u64> {
        let fits = |start: &u64| start.checked_add(len).is_some_and(|end| end <= self.disk.size());
        (sector.checked_mul(SECTOR_SIZE))
            .filter(|start| len.is_multiple_of(SECTOR_SIZE) && fits(start))
            .ok_or_else(|| io::ErrorKind::InvalidInput.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.recorder.as_mut().map_or(Ok(()), |recorder| recorder.sync())?;
        self.disk.flush()
    }

    fn note_unused(&mut self, range: &Discard) -> io::Result<()> {
        if range.flags != 0 || range.sectors > MAX_DISCARD_SECTORS {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let len = u64::from(range.sectors.get()) * SECTOR_SIZE;
        let offset = self.offset(range.sector.get(), len)?;
        let whole = offset.div_ceil(CLUSTER_SIZE)..(offset + len) / CLUSTER_SIZE;
        self.unused.extend(self.disk.own_clusters(whole)?);
        if !self.unused.is_empty() {
            self.free_at.get_or_insert_with(|| Instant::now() + DISCARD_DELAY);
        }
        Ok(())
    }

    /// Frees the clusters that the guest has discarded, without the usual delay. If that fails, as
    /// when the journal has no room for their bytes, they only stay.
    pub fn free_unused(&mut self) {
        self.free_at = None;
        let clusters: Vec<_> = std::mem::take(&mut self.unused).into_iter().collect();
        let mut free = || {
            if let Some(recorder) = &mut self.recorder {
                recorder.keep(&self.disk, &mut clusters.iter().copied())?;
                recorder.sync()?;
            }
            self.disk.discard(&clusters)
        };
        if !clusters.is_empty()
            && let Err(error) = free()
        {
            tracing::debug!("cannot free the disk's unused clusters: {error}");
        }
    }
}

impl Drop for Blk {
    fn drop(&mut self) {
        self.free_unused();
        // imago is about to write its tables, in no safe order.
        if self.disk.is_dirty()
            && let Err(error) = self.flush()
        {
            tracing::debug!("cannot flush the disk: {error}");
        }
    }
}

impl Device for Blk {
    fn kind(&self) -> Kind {
        Kind::Blk
    }

    fn queue_count(&self) -> usize {
        1
    }

    fn features(&self) -> u64 {
        1 << VIRTIO_BLK_F_FLUSH | 1 << VIRTIO_BLK_F_SEG_MAX | 1 << VIRTIO_BLK_F_DISCARD
    }

    fn config(&self) -> Vec<u8> {
        let capacity = self.disk.size() / SECTOR_SIZE;
        let size_max = 0u32;
        let mut config = capacity.to_le_bytes().to_vec();
        config.extend([size_max, MAX_SEGMENTS].map(u32::to_le_bytes).concat());
        config.resize(DISCARD_CONFIG_OFFSET, 0);
        let segments = 1;
        let limits = [MAX_DISCARD_SECTORS, segments, SECTORS_PER_CLUSTER];
        config.extend(limits.map(u32::to_le_bytes).concat());
        config
    }

    fn run(&mut self, queues: &mut [Queue<'_>]) -> Result<Option<Instant>, Fault> {
        for queue in queues {
            while let Some(mut request) = queue.pop()? {
                let written = self.serve(&mut request)?;
                queue.complete(request, written)?;
            }
        }
        if self.free_at.is_some_and(|time| time <= Instant::now()) {
            self.free_unused();
        }
        Ok(self.free_at)
    }

    /// The disk is the whole state.
    fn save(&mut self) -> Result<SavedState, StateError> {
        self.free_unused();
        self.flush()?;
        self.disk.settle()?;
        SavedState::encode(Kind::Blk, STATE_VERSION, &self.disk.size())
    }

    fn restore(&mut self, state: &SavedState) -> Result<(), StateError> {
        if state.decode::<u64>(Kind::Blk, STATE_VERSION)? != self.disk.size() {
            return Err(StateError::Inconsistent("the disk has another size"));
        }
        Ok(())
    }
}
