//! Tells a change to git's index from a refresh, which rewrites it all (gitformat-index(5)).

use sha2::{Digest, Sha256};

/// Times, device and inode come before the mode; owner, group and size come after it.
const MODE: std::ops::Range<usize> = 24..28;
const STAT_LEN: usize = 40;
const EXTENDED: u16 = 0x4000;
const NAME_MASK: u16 = 0x0fff;

/// A digest of the modes, objects, flags and names in `index`.
pub fn staged(index: &[u8]) -> Option<Vec<u8>> {
    // The file does not say whether its hashes are SHA-1 or SHA-256.
    [20, 32].into_iter().find_map(|hash_len| digest(index, hash_len))
}

fn digest(index: &[u8], hash_len: usize) -> Option<Vec<u8>> {
    let (version, rest) = index.strip_prefix(b"DIRC")?.split_first_chunk()?;
    let (count, mut rest) = rest.split_first_chunk()?;
    let (is_packed, mut digest) = (u32::from_be_bytes(*version) == 4, Sha256::new());
    for _ in 0..u32::from_be_bytes(*count) {
        let flags = u16::from_be_bytes(*rest.get(STAT_LEN + hash_len..)?.first_chunk()?);
        let mut start = STAT_LEN + hash_len + if flags & EXTENDED == 0 { 2 } else { 4 };
        if is_packed {
            start += 1 + rest.get(start..)?.iter().position(|byte| byte & 0x80 == 0)?;
        }
        let name_len = rest.get(start..)?.iter().position(|&byte| byte == 0)?;
        if !is_packed && name_len.min(NAME_MASK.into()) != usize::from(flags & NAME_MASK) {
            return None;
        }
        let end = start + name_len + 1;
        digest.update(rest.get(MODE)?);
        digest.update(rest.get(STAT_LEN..end)?);
        rest = rest.get(if is_packed { end } else { end.next_multiple_of(8) }..)?;
    }
    // A split index has most of its entries in another file.
    (!rest.starts_with(b"link")).then(|| digest.finalize().to_vec())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::test_driver::seeded;

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn no_index_is_a_cause_for_panic(version in 2u8..5, count in 0u8..4, body: Vec<u8>) {
            let digest = super::staged(&[b"DIRC", &[0, 0, 0, version, 0, 0, 0, count][..], &body].concat());
            prop_assert!(digest.is_none() || body.len() >= usize::from(count) * 63);
        }
    }
}
