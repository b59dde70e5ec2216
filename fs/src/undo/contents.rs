//! The bytes that a file once had, put together from what is saved and what is still there.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crc32c::{crc32c, crc32c_append};

use super::BLOCK;
use super::place::{Place, copy_contents};
use super::state::{Extent, FileId};

/// What holds the blocks that have no patch.
#[derive(Clone, Debug)]
pub enum Base {
    /// A file in a share, which the guest has not written to since.
    Untouched(Place),
    /// A copy in the journal, or a file in a share that the guest has written to.
    File(Place),
    Packed(Place, Extent),
}

#[derive(Clone, Debug)]
pub struct Contents {
    pub size: u64,
    pub base: Base,
    /// The blocks that the guest has overwritten in the base, each with its pack.
    pub patches: BTreeMap<u64, (Place, Extent)>,
    pub checksum: Option<u32>,
}

/// Reads at most `len` bytes.
pub fn read_at(file: &File, offset: u64, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; usize::try_from(len).map_err(io::Error::other)?];
    let mut done = 0;
    while done < bytes.len() {
        match file.read_at(&mut bytes[done..], offset.saturating_add(done as u64))? {
            0 => break,
            read => done += read,
        }
    }
    bytes.truncate(done);
    Ok(bytes)
}

fn open(place: &Place) -> io::Result<File> {
    Ok(place.pin()?.open(false)?.into())
}

fn read_patch((pack, extent): &(Place, Extent)) -> io::Result<Vec<u8>> {
    let bytes = read_at(&open(pack)?, extent.start, extent.len.min(BLOCK))?;
    if crc32c(&bytes) == extent.checksum { Ok(bytes) } else { Err(damaged()) }
}

fn damaged() -> io::Error {
    io::Error::other("its saved contents are damaged")
}

impl Contents {
    /// Those of the file that is at `place` now.
    pub fn live(place: Place, size: u64) -> Self {
        Self { size, base: Base::Untouched(place), patches: BTreeMap::new(), checksum: None }
    }

    /// The file in a share that has just these contents.
    pub fn live_place(&self) -> Option<&Place> {
        match &self.base {
            Base::Untouched(place) => Some(place),
            Base::File(_) | Base::Packed(..) => None,
        }
    }

    fn base_place(&self) -> &Place {
        let (Base::Untouched(place) | Base::File(place) | Base::Packed(place, _)) = &self.base;
        place
    }

    /// Whether they are made from the file `id` itself.
    pub fn is_based_on(&self, id: FileId) -> bool {
        self.base_place().stat().ok().flatten().is_some_and(|stat| FileId::of(&stat) == id)
    }

    fn blocks(&self) -> io::Result<impl Iterator<Item = io::Result<Vec<u8>>>> {
        let base = open(self.base_place())?;
        let within = match &self.base {
            Base::Packed(_, extent) => extent.start..extent.start.saturating_add(extent.len),
            Base::Untouched(_) | Base::File(_) => 0..u64::MAX,
        };
        Ok((0..self.size.div_ceil(BLOCK)).map(move |block| self.block(&base, &within, block)))
    }

    fn block(&self, base: &File, within: &Range<u64>, block: u64) -> io::Result<Vec<u8>> {
        let len = BLOCK.min(self.size - block * BLOCK);
        let mut bytes = match self.patches.get(&block) {
            Some(patch) => read_patch(patch)?,
            None => {
                let start = within.start.saturating_add(block * BLOCK);
                read_at(base, start, len.min(within.end.saturating_sub(start)))?
            }
        };
        bytes.truncate(usize::try_from(len).map_err(io::Error::other)?);
        if bytes.len() as u64 == len { Ok(bytes) } else { Err(damaged()) }
    }

    /// Whether all of it is there, and has its checksums.
    pub fn is_sound(&self) -> bool {
        let Some(wanted) = self.checksum else {
            let base = self.base_place().stat().ok().flatten();
            let is_covered = |size: u64| {
                let mut rest = size / BLOCK..self.size.div_ceil(BLOCK);
                size >= self.size || rest.all(|block| self.patches.contains_key(&block))
            };
            return base.is_some_and(|base| base.is_file() && is_covered(base.size))
                && self.patches.values().all(|patch| read_patch(patch).is_ok());
        };
        let add = |sum, block: io::Result<Vec<u8>>| Ok(crc32c_append(sum, &block?));
        self.blocks().and_then(|mut blocks| blocks.try_fold(0, add)).is_ok_and(|sum| sum == wanted)
    }

    pub fn read(&self) -> io::Result<Vec<u8>> {
        Ok(self.blocks()?.collect::<io::Result<Vec<_>>>()?.concat())
    }

    /// The two are of one size.
    pub fn equals(&self, other: &Self) -> io::Result<bool> {
        for (ours, theirs) in self.blocks()?.zip(other.blocks()?) {
            if ours? != theirs? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Makes them the whole of `file`, which is not their base.
    pub fn copy_into(&self, file: &File) -> io::Result<()> {
        match &self.base {
            Base::Untouched(place) | Base::File(place) => copy_contents(&place.pin()?, file)?,
            Base::Packed(pack, extent) => {
                let bytes = read_at(&open(pack)?, extent.start, extent.len.min(self.size))?;
                file.write_all_at(&bytes, 0)?;
            }
        }
        self.patch(file)
    }

    /// Turns `file`, which has the bytes of their base, into them.
    pub fn patch(&self, file: &File) -> io::Result<()> {
        for (block, patch) in self.patches.range(..self.size.div_ceil(BLOCK)) {
            file.write_all_at(&read_patch(patch)?, block * BLOCK)?;
        }
        file.set_len(self.size)
    }
}
