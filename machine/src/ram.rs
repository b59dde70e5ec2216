//! The guest's RAM, as the host saves, restores and takes back parts of it.
//!
//! An offset counts bytes of RAM, and so skips the gaps between the guest's addresses.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use clawk_devices::Memory;
use clawk_message::Context;
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous};
use vm_memory::{Bytes, FileOffset, GuestAddress, GuestMemoryBackend, GuestMemoryRegion};

use crate::native::layout;
use crate::{Error, sys};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const IN_PLACE: MapFlags = MapFlags::PRIVATE.union(MapFlags::FIXED).union(MapFlags::NORESERVE);

/// RAM that is committed as the guest touches it.
pub struct Ram {
    memory: Memory,
    backing: Backing,
    remap: OnceLock<Box<Remap>>,
}

type Remap = dyn Fn(GuestAddress, usize) -> io::Result<()> + Send + Sync;

enum Backing {
    /// With the offsets of the blocks that are copy-on-write views of a file.
    Private(Mutex<BTreeSet<u64>>),
    Shared(File),
}

impl Ram {
    /// The unit in which RAM is sized, mapped and taken back: a huge page.
    pub const BLOCK: u64 = 2 << 20;

    /// RAM for a guest in this process.
    pub fn private(size: u64) -> Result<Self, Error> {
        Self::private_in(&layout::ram_ranges(size))
    }

    pub(crate) fn private_in(ranges: &[(GuestAddress, usize)]) -> Result<Self, Error> {
        let memory = Memory::from_ranges(ranges).map_err(io::Error::other);
        let memory = memory.context("reserve the guest's memory")?;
        // SAFETY: each range is a whole mapping of ours.
        memory.iter().for_each(|region| unsafe { sys::advise(region.as_ptr(), region.size()) });
        Ok(Self { memory, backing: Backing::Private(Mutex::default()), remap: OnceLock::new() })
    }

    /// RAM in a [`file`](Self::file), for a guest in QEMU.
    pub fn shared(size: u64) -> Result<Self, Error> {
        let create = || -> io::Result<Self> {
            let file = sys::memory_file()?;
            let mut offset = 0;
            let mut ranges = Vec::new();
            file.set_len(size)?;
            for (address, len) in layout::qemu_ram_ranges(size) {
                ranges.push((address, len, Some(FileOffset::new(file.try_clone()?, offset))));
                offset += len as u64;
            }
            let memory = Memory::from_ranges_with_files(ranges).map_err(io::Error::other)?;
            Ok(Self { memory, backing: Backing::Shared(file), remap: OnceLock::new() })
        };
        Ok(create().context("reserve the guest's memory")?)
    }

    /// The same, by guest address.
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// The file of [`shared`](Self::shared) RAM.
    pub fn file(&self) -> Option<&File> {
        match &self.backing {
            Backing::Shared(file) => Some(file),
            Backing::Private(_) => None,
        }
    }

    /// In bytes.
    pub fn size(&self) -> u64 {
        self.memory.iter().map(GuestMemoryRegion::len).sum()
    }

    /// Each region's offsets, its guest address, and where it is mapped.
    fn regions(&self) -> impl Iterator<Item = (Range<u64>, u64, *mut u8)> {
        self.memory.iter().scan(0, |end, region| {
            let start = std::mem::replace(end, *end + region.len());
            Some((start..*end, region.start_addr().0, region.as_ptr()))
        })
    }

    pub(crate) fn address_of(&self, offset: u64) -> io::Result<GuestAddress> {
        let found = self.regions().find(|(offsets, ..)| offsets.contains(&offset));
        found
            .map(|(offsets, address, _)| GuestAddress(address + offset - offsets.start))
            .ok_or(io::ErrorKind::InvalidInput.into())
    }

    /// The offset of the block that begins at a guest address, if one does.
    pub fn block_at(&self, address: u64) -> Option<u64> {
        let offset = self.regions().find_map(|(offsets, start, _)| {
            address
                .checked_sub(start)?
                .checked_add(offsets.start)
                .filter(|offset| offsets.contains(offset))
        });
        offset.filter(|offset| offset.is_multiple_of(Self::BLOCK))
    }

    /// Where whole pages are mapped, if they lie in one region.
    pub(crate) fn pointer_to(&self, pages: &Range<u64>) -> io::Result<(*mut u8, usize)> {
        let len =
            usize::try_from(pages.end.saturating_sub(pages.start)).map_err(io::Error::other)?;
        let slice =
            self.memory.get_slice(self.address_of(pages.start)?, len).map_err(io::Error::other)?;
        Ok((slice.ptr_guard_mut().as_ptr(), len))
    }

    /// The ranges of offsets that take up host memory, in order.
    pub fn resident(&self) -> io::Result<Vec<Range<u64>>> {
        match &self.backing {
            Backing::Shared(file) => sys::data_in(file),
            Backing::Private(_) => self.pages(sys::Pages::All),
        }
    }

    /// The ranges of offsets at which this process has pages of this kind, in order.
    pub(crate) fn pages(&self, kind: sys::Pages) -> io::Result<Vec<Range<u64>>> {
        let mut ranges = Vec::new();
        for (offsets, _, pointer) in self.regions() {
            let touched = sys::touched(pointer as u64, offsets.end - offsets.start, kind)?;
            ranges.extend(
                touched
                    .into_iter()
                    .map(|range| range.start + offsets.start..range.end + offsets.start),
            );
        }
        Ok(ranges)
    }

    /// The offsets of the blocks that may hold something other than zeroes.
    pub fn blocks_in_use(&self) -> io::Result<BTreeSet<u64>> {
        let mut blocks = self.mapped_blocks();
        blocks.extend(self.resident()?.iter().flat_map(Self::blocks_of));
        Ok(blocks)
    }

    /// The offsets of the blocks that `range` touches.
    pub fn blocks_of(range: &Range<u64>) -> impl Iterator<Item = u64> + use<> {
        (range.start / Self::BLOCK..range.end.div_ceil(Self::BLOCK))
            .map(|index| index * Self::BLOCK)
    }

    pub(crate) fn mapped_blocks(&self) -> BTreeSet<u64> {
        self.mapped().map(|mapped| mapped.clone()).unwrap_or_default()
    }

    fn mapped(&self) -> Option<MutexGuard<'_, BTreeSet<u64>>> {
        match &self.backing {
            Backing::Private(mapped) => Some(mapped.lock().unwrap_or_else(PoisonError::into_inner)),
            Backing::Shared(_) => None,
        }
    }

    /// Reads within one block, and commits nothing.
    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        match &self.backing {
            Backing::Shared(file) => file.read_exact_at(bytes, offset),
            Backing::Private(_) => {
                self.memory.read_slice(bytes, self.address_of(offset)?).map_err(io::Error::other)
            }
        }
    }

    /// Writes within one block.
    pub fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        match &self.backing {
            Backing::Shared(file) => file.write_all_at(bytes, offset),
            Backing::Private(_) => {
                self.memory.write_slice(bytes, self.address_of(offset)?).map_err(io::Error::other)
            }
        }
    }

    /// Makes `blocks` of [`private`](Self::private) RAM copy-on-write views of `file`, which holds
    /// all of RAM from `base` on, and must not change.
    pub fn map(&self, blocks: &BTreeSet<u64>, file: &File, base: u64) -> io::Result<()> {
        let mut mapped = self.mapped().ok_or(io::ErrorKind::Unsupported)?;
        for (offsets, ..) in self.regions() {
            let own: Vec<u64> = blocks.range(offsets).copied().collect();
            for run in own.chunk_by(|&before, &after| before + Self::BLOCK == after) {
                let run = run[0]..run[run.len() - 1] + Self::BLOCK;
                let (pointer, len) = self.pointer_to(&run)?;
                // SAFETY: the range lies within a mapping of ours, which is only accessed as volatile.
                unsafe { mmap(pointer.cast(), len, READ_WRITE, IN_PLACE, file, base + run.start) }?;
                // SAFETY: as above.
                unsafe { sys::advise(pointer, len) };
            }
        }
        mapped.extend(blocks);
        Ok(())
    }

    /// Has `remap` called with each range that [`discard`](Self::discard) has given new pages, for
    /// a hypervisor that would go on using the old. Only the first call counts.
    pub fn on_discard(
        &self,
        remap: impl Fn(GuestAddress, usize) -> io::Result<()> + Send + Sync + 'static,
    ) {
        self.remap.get_or_init(|| Box::new(remap));
    }

    /// Puts zeroes in place of a block, and frees what it took.
    pub fn discard(&self, block: u64) -> io::Result<()> {
        let (pointer, len) = self.pointer_to(&(block..block.saturating_add(Self::BLOCK)))?;
        if let Backing::Shared(file) = &self.backing {
            return sys::punch_hole(file, block, Self::BLOCK);
        }
        // Merely dropping the pages of a file's view would bring the file's bytes back.
        // SAFETY: the range lies within a mapping of ours, which is only accessed as volatile.
        unsafe {
            mmap_anonymous(pointer.cast(), len, READ_WRITE, IN_PLACE)?;
            sys::advise(pointer, len);
        }
        self.mapped().map(|mut mapped| mapped.remove(&block));
        self.remap.get().map_or(Ok(()), |remap| remap(self.address_of(block)?, len))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn byte_at(ram: &Ram, offset: u64) -> u8 {
        let mut byte = [0];
        ram.read(offset, &mut byte).unwrap();
        byte[0]
    }

    #[test]
    fn only_touched_blocks_are_in_use_and_a_discarded_one_is_zero() {
        for ram in [Ram::private(4 << 30).unwrap(), Ram::shared(4 << 30).unwrap()] {
            // On x86-64 this is just above the gap.
            let first = ram.memory().iter().next().unwrap();
            let high = 4 << 30;
            let block = ram.block_at(high).unwrap();
            assert_eq!(block, first.len().min(high - first.start_addr().0));
            let outside = [first.last_addr().0 + 1, first.start_addr().0 + 4096, u64::MAX];
            assert_eq!(outside.map(|address| ram.block_at(address)), [None; 3]);
            ram.write(block + (1 << 20), &[7]).unwrap();
            assert_eq!(ram.memory().read_obj::<u8>(GuestAddress(high + (1 << 20))).unwrap(), 7);
            let in_use = ram.blocks_in_use().unwrap();
            assert!(in_use.contains(&block) && in_use.len() <= 2);
            ram.discard(block).unwrap();
            assert_eq!(byte_at(&ram, block + (1 << 20)), 0);
        }
    }

    #[test]
    fn a_mapped_file_is_never_written_and_does_not_come_back() {
        let ram = Ram::private(8 << 20).unwrap();
        let file = tempfile::tempfile().unwrap();
        file.set_len(8 << 20).unwrap();
        file.write_all_at(&[1, 2], Ram::BLOCK).unwrap();
        ram.map(&[Ram::BLOCK].into(), &file, 0).unwrap();
        assert_eq!(ram.blocks_in_use().unwrap(), [Ram::BLOCK].into());
        ram.write(Ram::BLOCK, &[9]).unwrap();
        assert_eq!([byte_at(&ram, Ram::BLOCK), byte_at(&ram, Ram::BLOCK + 1)], [9, 2]);
        ram.discard(Ram::BLOCK).unwrap();
        let mut kept = [0; 2];
        file.read_exact_at(&mut kept, Ram::BLOCK).unwrap();
        assert_eq!((byte_at(&ram, Ram::BLOCK + 1), kept), (0, [1, 2]));
    }
}
