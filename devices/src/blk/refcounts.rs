//! Makes an overlay's reference counts agree with its tables (QEMU's `docs/interop/qcow2`).
//!
//! imago writes a new table's pointer at once, and its count at the next flush. After a crash in
//! between, it would hand the table's cluster out again. Counting at every open mends that, gives
//! back what a crash has leaked, and spares each flush a sync.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::CLUSTER_SIZE;

const MAGIC: [u8; 4] = *b"QFI\xfb";
const OFFSET_MASK: u64 = 0x00ff_ffff_ffff_fe00;
const COMPRESSED: u64 = 1 << 62;
const POINTERS_PER_CLUSTER: usize = 8192;
const COUNTS_PER_BLOCK: usize = 32768;

#[derive(Clone, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    magic: [u8; 4],
    version: U32,
    backing_file: [u8; 12],
    cluster_bits: U32,
    size: U64,
    encryption: U32,
    l1_len: U32,
    l1_offset: U64,
    reftable_offset: U64,
    reftable_clusters: U32,
    snapshots: U32,
    snapshots_offset: U64,
    features: [U64; 3],
    refcount_order: U32,
}

impl Header {
    /// Whether it is of the one kind that [`Disk`](super::Disk) makes, for up to 4 TiB.
    fn is_plain(&self) -> bool {
        self.magic == MAGIC
            && self.version == 3
            && self.cluster_bits == CLUSTER_SIZE.ilog2()
            && self.refcount_order == 4
            && self.snapshots == 0
            && self.features.iter().all(|bits| *bits == 0)
            && self.l1_len.get() as usize <= POINTERS_PER_CLUSTER
            && self.reftable_clusters == 1
    }
}

/// What lies past the end of the file reads as zeroes.
fn read<T: Clone + FromBytes + IntoBytes>(
    file: &File,
    offset: u64,
    len: usize,
) -> io::Result<Vec<T>> {
    let mut table = vec![T::new_zeroed(); len];
    let bytes = table.as_mut_slice().as_mut_bytes();
    let mut done = 0;
    while done < bytes.len() {
        match file.read_at(&mut bytes[done..], offset.saturating_add(done as u64))? {
            0 => break,
            read => done += read,
        }
    }
    Ok(table)
}

/// The blocks of counts, by their place in the reftable.
struct Counts(BTreeMap<usize, (u64, Vec<U16>)>);

impl Counts {
    fn add(&mut self, offset: u64) {
        let Ok(cluster) = usize::try_from(offset / CLUSTER_SIZE) else { return };
        if let Some((_, block)) = self.0.get_mut(&(cluster / COUNTS_PER_BLOCK)) {
            let count = &mut block[cluster % COUNTS_PER_BLOCK];
            count.set(count.get().saturating_add(1));
        }
    }
}

/// `None` for an overlay that another program has added to.
fn count(file: &File) -> io::Result<Option<Counts>> {
    let Some(header) = read::<Header>(file, 0, 1)?.pop().filter(Header::is_plain) else {
        return Ok(None);
    };
    let reftable = read::<U64>(file, header.reftable_offset.get(), POINTERS_PER_CLUSTER)?;
    let blocks = reftable.iter().map(|entry| entry.get()).enumerate().filter(|(_, at)| *at != 0);
    let empty = |(index, offset)| (index, (offset, vec![U16::ZERO; COUNTS_PER_BLOCK]));
    let mut counts = Counts(blocks.clone().map(empty).collect());
    for offset in [0, header.l1_offset.get(), header.reftable_offset.get()] {
        counts.add(offset);
    }
    blocks.for_each(|(_, offset)| counts.add(offset));
    for entry in read::<U64>(file, header.l1_offset.get(), header.l1_len.get() as usize)? {
        let table = entry.get() & OFFSET_MASK;
        if table == 0 {
            continue;
        }
        counts.add(table);
        for entry in read::<u64>(file, table, POINTERS_PER_CLUSTER)? {
            match u64::from_be(entry) {
                0 => {}
                entry if entry & COMPRESSED != 0 => return Ok(None),
                entry if entry & OFFSET_MASK != 0 => counts.add(entry & OFFSET_MASK),
                _ => {}
            }
        }
    }
    Ok(Some(counts))
}

/// Writes the counts if they are wrong, and empties each free cluster by `punch`: a new table
/// must read as zeroes if a power cut keeps its pointer and loses its contents.
pub(super) fn repair(file: &File, punch: impl Fn(u64, u64)) -> io::Result<()> {
    let Some(Counts(blocks)) = count(file)? else { return Ok(()) };
    let found = file.metadata()?;
    let mut is_changed = false;
    for (index, (offset, counts)) in blocks {
        let first = (index * COUNTS_PER_BLOCK) as u64;
        let in_file = found.len().div_ceil(CLUSTER_SIZE).saturating_sub(first);
        let in_file = usize::try_from(in_file).unwrap_or(usize::MAX).min(COUNTS_PER_BLOCK);
        let mut start = first * CLUSTER_SIZE;
        for run in counts[..in_file].chunk_by(|a, b| (*a == 0) == (*b == 0)) {
            let len = run.len() as u64 * CLUSTER_SIZE;
            if run[0] == 0 && has_data(file, start, len) {
                punch(start, len);
                is_changed = true;
            }
            start += len;
        }
        // A table's pointer may have outlasted the growth of the file.
        let last =
            counts.iter().rposition(|count| *count != 0).map_or(0, |last| first + last as u64);
        if last * CLUSTER_SIZE >= file.metadata()?.len() {
            file.set_len((last + 1) * CLUSTER_SIZE)?;
            is_changed = true;
        }
        if read::<U16>(file, offset, COUNTS_PER_BLOCK)?.as_bytes() != counts.as_bytes() {
            file.write_all_at(counts.as_bytes(), offset)?;
            is_changed = true;
        }
    }
    if is_changed {
        // A snapshot knows its disk by this time, and what the guest reads is as it was.
        file.set_modified(found.modified()?)?;
        file.sync_data()?;
    }
    Ok(())
}

fn has_data(file: &File, offset: u64, len: u64) -> bool {
    let next = rustix::fs::seek(file, rustix::fs::SeekFrom::Data(offset));
    next.is_ok_and(|next| next < offset + len)
}
