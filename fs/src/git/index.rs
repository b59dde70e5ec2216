//! Git's index (gitformat-index(5)): what it has staged, and its entries' skip-worktree bits.

use sha1::Sha1;
use sha2::{Digest, Sha256};

/// Enough for a million files.
pub const MAX_INDEX: u64 = 128 << 20;

/// Times, device and inode come before the mode; owner, group and size come after it.
const MODE: std::ops::Range<usize> = 24..28;
const STAT_LEN: usize = 40;
const EXTENDED: u16 = 0x4000;
const NAME_MASK: u16 = 0x0fff;
/// Among the extended flags.
const SKIP_WORKTREE: u16 = 0x4000;
const MAX_PATH: usize = 4096;
/// The file does not say whether its hashes are SHA-1 or SHA-256.
const HASH_LENS: [usize; 2] = [20, 32];
/// The version that has each name as a change to the one before.
const PACKED: u32 = 4;

struct Entry<'a> {
    /// From its first byte to the NUL after its name.
    bytes: &'a [u8],
    flags: u16,
    extended: u16,
    /// All that follows the flags.
    tail: &'a [u8],
    /// How many bytes to drop from the name before, and what to add.
    dropped: usize,
    added: &'a [u8],
}

struct Index<'a> {
    version: u32,
    hash_len: usize,
    entries: Vec<Entry<'a>>,
    /// The extensions and the checksum.
    rest: &'a [u8],
}

impl<'a> Index<'a> {
    /// `None` also for a split index, which has most of its entries in another file.
    fn parse(bytes: &'a [u8], hash_len: usize) -> Option<Self> {
        let (version, rest) = bytes.strip_prefix(b"DIRC")?.split_first_chunk()?;
        let (count, rest) = rest.split_first_chunk()?;
        let version = u32::from_be_bytes(*version);
        let mut index = Self { version, hash_len, entries: Vec::new(), rest };
        for _ in 0..u32::from_be_bytes(*count) {
            index.read_entry()?;
        }
        (!index.rest.starts_with(b"link")).then_some(index)
    }

    fn read_entry(&mut self) -> Option<()> {
        let rest = self.rest;
        let word = |at: usize| Some(u16::from_be_bytes(*rest.get(at..)?.first_chunk()?));
        let flags_at = STAT_LEN + self.hash_len;
        let flags = word(flags_at)?;
        let (extended, tail_at) = match flags & EXTENDED {
            0 => (0, flags_at + 2),
            _ => (word(flags_at + 2)?, flags_at + 4),
        };
        let (dropped, name_at) = match self.version {
            PACKED => varint(rest.get(tail_at..)?).map(|(value, len)| (value, tail_at + len))?,
            _ => (usize::MAX, tail_at),
        };
        let name_len = rest.get(name_at..)?.iter().position(|&byte| byte == 0)?;
        let is_as_long = name_len.min(NAME_MASK.into()) == usize::from(flags & NAME_MASK);
        (self.version == PACKED || is_as_long).then_some(())?;
        let end = name_at + name_len + 1;
        let bytes = &rest[..end];
        let tail = &rest[tail_at..end];
        let added = &rest[name_at..end - 1];
        self.entries.push(Entry { bytes, flags, extended, tail, dropped, added });
        self.rest =
            rest.get(if self.version == PACKED { end } else { end.next_multiple_of(8) }..)?;
        Some(())
    }

    /// `None` unless they end just where the checksum begins.
    fn extensions(&self) -> Option<Vec<&'a [u8]>> {
        let mut rest = self.rest.get(..self.rest.len().checked_sub(self.hash_len)?)?;
        let mut extensions = Vec::new();
        while !rest.is_empty() {
            let len = u32::from_be_bytes(*rest.get(4..)?.first_chunk()?);
            extensions.push(rest.split_off(..(len as usize).checked_add(8)?)?);
        }
        Some(extensions)
    }
}

/// Git's own kind of variable-length number, and how many bytes it takes.
fn varint(bytes: &[u8]) -> Option<(usize, usize)> {
    let mut value = 0usize;
    for (at, byte) in bytes.iter().enumerate() {
        value = value.saturating_add(usize::from(byte & 0x7f));
        if byte & 0x80 == 0 {
            return Some((value, at + 1));
        }
        value = value.saturating_add(1).saturating_mul(0x80);
    }
    None
}

/// A digest of the modes, objects, flags and names in an index, which a refresh leaves the same.
/// Journals store it.
pub fn staged(bytes: &[u8]) -> Option<Vec<u8>> {
    let index = HASH_LENS.into_iter().find_map(|hash_len| Index::parse(bytes, hash_len))?;
    let mut digest = Sha256::new();
    for entry in index.entries {
        digest.update(&entry.bytes[MODE]);
        digest.update(&entry.bytes[STAT_LEN..]);
    }
    Some(digest.finalize().to_vec())
}

/// The index with each entry's skip-worktree bit as `decide` has it, from the entry's path and its
/// bit now. `None` if that changes nothing, or if it is no index that this knows.
pub fn with_skip_bits(
    bytes: &[u8],
    mut decide: impl FnMut(&[u8], bool) -> bool,
) -> Option<Vec<u8>> {
    let (mut index, extensions) = HASH_LENS.into_iter().find_map(|hash_len| {
        let index = Index::parse(bytes, hash_len)?;
        index.extensions().map(|extensions| (index, extensions))
    })?;
    let mut path = Vec::new();
    let mut is_changed = false;
    for entry in &mut index.entries {
        path.truncate(path.len().saturating_sub(entry.dropped));
        path.extend(entry.added);
        let is_skipped = entry.extended & SKIP_WORKTREE != 0;
        // Git has no use for the bit on one side of a conflict.
        let stage = entry.flags >> 12 & 3;
        if path.len() > MAX_PATH {
            return None;
        }
        if stage == 0 && decide(&path, is_skipped) != is_skipped {
            entry.extended ^= SKIP_WORKTREE;
            is_changed = true;
        }
    }
    is_changed.then(|| write(&index, &extensions))
}

fn write(index: &Index<'_>, extensions: &[&[u8]]) -> Vec<u8> {
    let version = match index.version {
        PACKED => PACKED,
        _ if index.entries.iter().any(|entry| entry.extended != 0) => 3,
        _ => 2,
    };
    let count = u32::try_from(index.entries.len()).unwrap_or(u32::MAX);
    let mut bytes = [*b"DIRC", version.to_be_bytes(), count.to_be_bytes()].concat();
    for entry in &index.entries {
        let start = bytes.len();
        bytes.extend(&entry.bytes[..STAT_LEN + index.hash_len]);
        match entry.extended {
            0 => bytes.extend((entry.flags & !EXTENDED).to_be_bytes()),
            extended => {
                bytes.extend([entry.flags | EXTENDED, extended].map(u16::to_be_bytes).concat());
            }
        }
        bytes.extend(entry.tail);
        if version != PACKED {
            bytes.resize(start + (bytes.len() - start).next_multiple_of(8), 0);
        }
    }
    // These two hold offsets, and only make git faster.
    let is_portable = |extension: &&&[u8]| !matches!(&extension[..4], b"EOIE" | b"IEOT");
    extensions.iter().filter(is_portable).for_each(|extension| bytes.extend(*extension));
    let checksum = match index.hash_len {
        20 => Sha1::digest(&bytes).to_vec(),
        _ => Sha256::digest(&bytes).to_vec(),
    };
    bytes.extend(checksum);
    bytes
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::tests::seeded;

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn no_index_is_a_cause_for_panic(version in 2u8..5, count in 0u8..4, body: Vec<u8>) {
            let index = [b"DIRC", &[0, 0, 0, version, 0, 0, 0, count][..], &body].concat();
            let is_long_enough = body.len() >= usize::from(count) * 63;
            prop_assert!(super::staged(&index).is_none() || is_long_enough);
            prop_assert!(super::with_skip_bits(&index, |_, _| true).is_none() || is_long_enough);
        }
    }
}
