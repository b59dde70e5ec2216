//! A saved machine, as one sparse file.
//!
//! ```text
//! 0        "CLAWKSNP", the format's version, then the index's CRC-32C, offset and length
//! 2 MiB    the guest's RAM, with holes for its zero pages, so that it can be mapped
//! after    the index: all other state, which pages are there, and their CRC-32C (postcard)
//! ```
//!
//! Numbers are little-endian, of 32 bits and, for offset and length, 64.

mod disk;
mod template;

use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use clawk_machine::Ram;
use crc32c::{crc32c, crc32c_append};
use serde::{Deserialize, Serialize};

pub(crate) use self::disk::DiskState;
pub(crate) use self::template::{Stage, Templates};
use crate::{Error, sys};
use clawk_message::Context;

const MAGIC: [u8; 8] = *b"CLAWKSNP";
const VERSION: u32 = 1;
const RAM_START: u64 = Ram::BLOCK;
const BLOCK: usize = 2 << 20;
const PAGE: usize = 4096;

/// The settings that a machine must be restored with, each with its name.
#[derive(Clone, Debug, Default, Hash, Serialize, Deserialize)]
pub(crate) struct Shape(Vec<(String, String)>);

impl Shape {
    pub(crate) fn with(mut self, name: &str, value: impl Display) -> Self {
        self.0.push((name.into(), value.to_string()));
        self
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }
}

/// All of a machine but its RAM.
#[derive(Serialize, Deserialize)]
pub(crate) struct Contents {
    pub(crate) shape: Shape,
    pub(crate) shell: String,
    /// The backend's.
    #[serde(with = "serde_bytes")]
    pub(crate) machine: Vec<u8>,
    pub(crate) disk: DiskState,
}

#[derive(Serialize, Deserialize)]
struct Index {
    /// The version of the protocol that the guest's init speaks.
    protocol: u32,
    /// The file's modification time, which any later write changes.
    sealed: SystemTime,
    /// The parts of RAM that are not zero, each within one block.
    extents: Vec<Range<u64>>,
    checksum: u32,
}

pub(crate) struct Snapshot {
    pub(crate) contents: Contents,
    index: Index,
    pub(crate) file: File,
}

fn unusable(why: impl Into<String>) -> Error {
    Error::Snapshot(why.into())
}

fn damaged() -> Error {
    unusable("it is damaged")
}

/// The runs of pages in `bytes` that are not zero.
fn nonzero(bytes: &[u8]) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for (page, start) in bytes
        .chunks(PAGE)
        .zip((0..).step_by(PAGE))
        .filter(|(page, _)| **page != [0; PAGE][..page.len()])
    {
        match runs.last_mut() {
            Some(run) if run.end == start => run.end += page.len(),
            _ => runs.push(start..start + page.len()),
        }
    }
    runs
}

impl Snapshot {
    /// Writes the file whole, or not at all, and so that it outlasts a power cut. `protocol` is the
    /// version that the guest's init speaks. The caller is the file's only writer.
    pub(crate) fn store(
        path: &Path,
        contents: Contents,
        protocol: u32,
        ram: &Ram,
    ) -> Result<(), Error> {
        let draft = path.with_added_extension("draft");
        let store = || {
            let _ = fs::remove_file(&draft);
            let file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
            write(&file, &contents, protocol, ram)
                .and_then(|()| file.sync_all())
                .and_then(|()| fs::rename(&draft, path))
                .inspect_err(|_| drop(fs::remove_file(&draft)))
        };
        Ok(store().context(format_args!("write {}", path.display()))?)
    }

    /// The version that the guest's init speaks.
    pub(crate) fn protocol(&self) -> u32 {
        self.index.protocol
    }

    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        let file = File::open(path).context(format_args!("open {}", path.display()))?;
        let mut header = [[0; 8]; 4];
        file.read_exact_at(header.as_flattened_mut(), 0).map_err(|_| damaged())?;
        let [MAGIC, [v0, v1, v2, v3, checksum @ ..], offset, len] = header else {
            return Err(damaged());
        };
        let version = u32::from_le_bytes([v0, v1, v2, v3]);
        if version != VERSION {
            return Err(unusable(format!("it has format version {version}, from a newer clawk")));
        }
        let offset = u64::from_le_bytes(offset);
        let len = u64::from_le_bytes(len);
        let fits =
            |_: &usize| offset.checked_add(len) == file.metadata().ok().map(|file| file.len());
        let mut bytes = vec![0; usize::try_from(len).ok().filter(fits).ok_or_else(damaged)?];
        if file.read_exact_at(&mut bytes, offset).is_err()
            || crc32c(&bytes) != u32::from_le_bytes(checksum)
        {
            return Err(damaged());
        }
        let (index, contents): (Index, Contents) =
            postcard::from_bytes(&bytes).map_err(|_| damaged())?;
        if index.protocol > clawk_guest::protocol::VERSION {
            return Err(unusable("it is from a newer clawk"));
        }
        Ok(Self { contents, index, file })
    }

    /// A setting that an older clawk did not record is not held against its snapshots.
    pub(crate) fn check(&self, shape: &Shape) -> Result<(), Error> {
        match self.contents.shape.0.iter().find(|setting| !shape.0.contains(setting)) {
            Some((name, _)) => Err(unusable(format!("it was taken with another {name}"))),
            None => Ok(()),
        }
    }

    pub(crate) fn copy_into(&self, ram: &Ram, verify: bool) -> Result<(), Error> {
        let mut buffer = vec![0; BLOCK];
        let mut checksum = 0;
        for extent in &self.index.extents {
            let len = usize::try_from(extent.end.saturating_sub(extent.start)).ok();
            let bytes = len.and_then(|len| buffer.get_mut(..len)).ok_or_else(damaged)?;
            self.file
                .read_exact_at(bytes, RAM_START.saturating_add(extent.start))
                .map_err(|_| damaged())?;
            if verify {
                checksum = crc32c_append(checksum, bytes);
            }
            ram.write(extent.start, bytes).context("fill the guest's memory")?;
        }
        if verify && checksum != self.index.checksum { Err(damaged()) } else { Ok(()) }
    }

    /// Whether [`map_into`](Self::map_into) maps, and does not copy.
    pub(crate) fn can_map_into(ram: &Ram) -> bool {
        ram.file().is_none() && sys::RUNS_ON_MAPPED_FILES
    }

    /// Like [`copy_into`](Self::copy_into), but copy-on-write where the RAM allows. Reading every
    /// page would undo that gain, so the file's time stands in for their checksum.
    pub(crate) fn map_into(&self, ram: &Ram) -> Result<(), Error> {
        if self.file.metadata().and_then(|file| file.modified()).ok() != Some(self.index.sealed) {
            return Err(unusable("it has been changed"));
        }
        if !Self::can_map_into(ram) {
            return self.copy_into(ram, false);
        }
        let blocks = self.index.extents.iter().flat_map(Ram::blocks_of).collect();
        Ok(ram.map(&blocks, &self.file, RAM_START).context("map the template")?)
    }
}

fn write(file: &File, contents: &Contents, protocol: u32, ram: &Ram) -> io::Result<()> {
    // In the past, and even, since some filesystems count in twos.
    let seconds =
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().saturating_sub(2) & !1;
    let sealed = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
    let mut index = Index { protocol, sealed, extents: Vec::new(), checksum: 0 };
    let mut buffer = vec![0; BLOCK];
    for block in ram.blocks_in_use()? {
        ram.read(block, &mut buffer)?;
        for run in nonzero(&buffer) {
            let extent = block + run.start as u64..block + run.end as u64;
            file.write_all_at(&buffer[run.clone()], RAM_START + extent.start)?;
            index.checksum = crc32c_append(index.checksum, &buffer[run]);
            index.extents.push(extent);
        }
    }
    write_index(file, &index, contents, RAM_START + ram.size())
}

/// Makes the snapshot at `path` fit the same image and kernel under other ids.
#[doc(hidden)]
pub fn relabel_snapshot(path: &Path, image: &str, kernel: &str) -> Result<(), Error> {
    let Snapshot { mut contents, index, file } = Snapshot::open(path)?;
    for (name, value) in &mut contents.shape.0 {
        match name.as_str() {
            "image" => *value = image.into(),
            "kernel" => *value = kernel.into(),
            _ => {}
        }
    }
    let rewrite = || {
        let mut offset = [0; 8];
        file.read_exact_at(&mut offset, 16)?;
        let file = File::options().write(true).open(path)?;
        write_index(&file, &index, &contents, u64::from_le_bytes(offset))
    };
    Ok(rewrite().context(format_args!("write {}", path.display()))?)
}

fn write_index(file: &File, index: &Index, contents: &Contents, offset: u64) -> io::Result<()> {
    let bytes = postcard::to_stdvec(&(index, contents)).map_err(io::Error::other)?;
    file.set_len(offset)?;
    file.write_all_at(&bytes, offset)?;
    let header: [&[u8]; 5] = [
        &MAGIC,
        &VERSION.to_le_bytes(),
        &crc32c(&bytes).to_le_bytes(),
        &offset.to_le_bytes(),
        &(bytes.len() as u64).to_le_bytes(),
    ];
    file.write_all_at(&header.concat(), 0)?;
    file.set_modified(index.sealed)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const SIZE: u64 = 64 << 20;
    const PLACE: u64 = 5 * Ram::BLOCK + 8192;

    fn stored() -> tempfile::TempPath {
        let ram = Ram::private(SIZE).unwrap();
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        ram.write(PLACE, &[7; PAGE]).unwrap();
        let disk = DiskState::stamp_of(&path).unwrap();
        let contents = Contents {
            shape: Shape::default().with("kernel", "a"),
            shell: "sh".into(),
            machine: vec![1, 2],
            disk,
        };
        Snapshot::store(&path, contents, 1, &ram).unwrap();
        path
    }

    #[test]
    fn a_snapshot_is_sparse_and_comes_back_by_copy_and_by_mapping() {
        let path = stored();
        assert!(fs::metadata(&path).unwrap().blocks() * 512 < Ram::BLOCK);
        let snapshot = Snapshot::open(&path).unwrap();
        let copied = Ram::private(SIZE).unwrap();
        let mapped = Ram::private(SIZE).unwrap();
        snapshot.copy_into(&copied, true).unwrap();
        snapshot.map_into(&mapped).unwrap();
        for ram in [copied, mapped] {
            let mut bytes = [9; 2];
            ram.read(PLACE - 1, &mut bytes).unwrap();
            assert_eq!(bytes, [0, 7]);
        }
        let error = snapshot.check(&Shape::default().with("kernel", "b")).unwrap_err();
        assert_eq!(error.to_string(), "it was taken with another kernel");
    }

    proptest! {
        #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_changed_byte_is_noticed(part in 0..3usize, at: prop::sample::Index, flip in 1..=255u8) {
            let path = stored();
            let file = File::options().read(true).write(true).open(&path).unwrap();
            let parts = [0..32, RAM_START + PLACE..RAM_START + PLACE + 4096, RAM_START + SIZE..file.metadata().unwrap().len()];
            let at = parts[part].clone().nth(at.index(parts[part].clone().count())).unwrap();
            let mut byte = [0];
            file.read_exact_at(&mut byte, at).unwrap();
            file.write_all_at(&[byte[0] ^ flip], at).unwrap();

            let ram = Ram::private(SIZE).unwrap();
            prop_assert!(Snapshot::open(&path).and_then(|snapshot| snapshot.copy_into(&ram, true)).is_err());
            prop_assert!(Snapshot::open(&path).and_then(|snapshot| snapshot.map_into(&ram)).is_err());
        }
    }
}
