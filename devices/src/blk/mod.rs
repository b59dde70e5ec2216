//! The block device (virtio 1.2, section 5.2), which carries the guest's root filesystem.

mod disk;
#[cfg(test)]
mod tests;
mod undo;

use std::io;
use std::time::Instant;

use virtio_bindings::virtio_blk::{
    VIRTIO_BLK_F_FLUSH, VIRTIO_BLK_F_SEG_MAX, VIRTIO_BLK_S_IOERR, VIRTIO_BLK_S_OK,
    VIRTIO_BLK_S_UNSUPP, VIRTIO_BLK_T_FLUSH, VIRTIO_BLK_T_IN, VIRTIO_BLK_T_OUT,
};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub use self::disk::{Disk, Durability};
use self::undo::Recorder;
use crate::{Device, Fault, Journal, Kind, Queue, Reader, Request, SavedState, StateError, Writer};

const SECTOR_SIZE: u64 = 512;
/// Fits the smallest queue that a transport offers, beside the header and the status byte.
const MAX_SEGMENTS: u32 = 126;
const STATE_VERSION: u32 = 1;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    operation: U32,
    reserved: U32,
    sector: U64,
}

/// The block device.
pub struct Blk {
    disk: Disk,
    recorder: Option<Recorder>,
}

impl Blk {
    /// Serves `disk`.
    pub fn new(disk: Disk) -> Self {
        Self { disk, recorder: None }
    }

    /// Saves in `journal`, which has a checkpoint, whatever the guest is about to overwrite. A write
    /// whose old data cannot be saved fails.
    #[must_use]
    pub fn record_in(self, journal: Journal) -> Self {
        Self { recorder: Some(Recorder::new(journal)), ..self }
    }

    /// Answers one request, and returns how much of its output was written.
    fn serve(&mut self, request: &mut Request<'_>) -> Result<usize, Fault> {
        let header: Header =
            request.input.read_value().map_err(|_| Fault::Malformed("no block header"))?;
        let room = request.output.remaining();
        let data = request
            .output
            .split_to(room.checked_sub(1).ok_or(Fault::Malformed("no status byte"))?)?;
        let status = match self.execute(&header, &request.input, &data) {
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
        input: &Reader<'_>,
        output: &Writer<'_>,
    ) -> io::Result<()> {
        match header.operation.get() {
            VIRTIO_BLK_T_IN => self.disk.read(output, self.offset(header, output.remaining())?),
            VIRTIO_BLK_T_OUT => {
                let offset = self.offset(header, input.remaining())?;
                if let Some(recorder) = &mut self.recorder {
                    recorder.keep(&self.disk, offset, input.remaining() as u64)?;
                }
                self.disk.write(input, offset)
            }
            VIRTIO_BLK_T_FLUSH => self.disk.flush(),
            _ => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// Where a transfer of `len` bytes starts, if it is whole sectors inside the disk.
    fn offset(&self, header: &Header, len: usize) -> io::Result<u64> {
        let len = len as u64;
        let fits = |start: &u64| start.checked_add(len).is_some_and(|end| end <= self.disk.size());
        (header.sector.get().checked_mul(SECTOR_SIZE))
            .filter(|start| len.is_multiple_of(SECTOR_SIZE) && fits(start))
            .ok_or_else(|| io::ErrorKind::InvalidInput.into())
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
        1 << VIRTIO_BLK_F_FLUSH | 1 << VIRTIO_BLK_F_SEG_MAX
    }

    fn config(&self) -> Vec<u8> {
        let (capacity, size_max) = (self.disk.size() / SECTOR_SIZE, 0u32);
        [&capacity.to_le_bytes()[..], &size_max.to_le_bytes(), &MAX_SEGMENTS.to_le_bytes()].concat()
    }

    fn run(&mut self, queues: &mut [Queue<'_>]) -> Result<Option<Instant>, Fault> {
        for queue in queues {
            while let Some(mut request) = queue.pop()? {
                let written = self.serve(&mut request)?;
                queue.complete(request, written)?;
            }
        }
        Ok(None)
    }

    /// The disk is the whole state.
    fn save(&mut self) -> Result<SavedState, StateError> {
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
