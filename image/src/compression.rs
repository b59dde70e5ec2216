//! Tells compressed data by its first bytes, since media types and file names often lie.

use std::io::{self, BufReader, Read};

use crate::region::Region;

/// Large enough that system calls do not show in a profile.
pub(crate) const BUFFER: usize = 256 << 10;

/// Data may expand to this size, or by this ratio, whichever is more. Real layers expand about
/// threefold.
const FREE_EXPANSION: u64 = 1 << 30;
const MAX_RATIO: u64 = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compression {
    Gzip,
    Xz,
    Zstd,
}

impl Compression {
    pub fn of(data: &[u8]) -> Option<Self> {
        match data {
            [0x1f, 0x8b, 8, ..] => Some(Self::Gzip),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            // The second is a skippable frame (RFC 8878, 3.1.2).
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    /// The compression of a tar. Images do not use xz, whose header sets the decoder's memory.
    pub fn of_tar(region: &Region) -> Option<Self> {
        let mut magic = [0; 6];
        region.clone().read_exact(&mut magic).ok()?;
        Self::of(&magic).filter(|compression| *compression != Self::Xz)
    }

    /// Decodes `len` bytes of input, and fails once they have expanded beyond reason.
    pub fn decode<'a>(self, input: impl Read + 'a, len: u64) -> io::Result<impl Read + 'a> {
        let input = BufReader::with_capacity(BUFFER, input);
        let inner: Box<dyn Read> = match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
            Self::Xz => Box::new(lzma_rust2::XzReader::new(input, false)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(input)?),
        };
        Ok(Bounded { inner, left: max_expansion(len) })
    }
}

pub(crate) fn max_expansion(compressed_len: u64) -> u64 {
    compressed_len.saturating_mul(MAX_RATIO).max(FREE_EXPANSION)
}

pub(crate) fn expands_too_far() -> io::Error {
    io::Error::other(format!("it expands to over 1 GiB and over {MAX_RATIO} times its size"))
}

struct Bounded<R> {
    inner: R,
    left: u64,
}

impl<R: Read> Read for Bounded<R> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buf)?;
        self.left = self.left.checked_sub(count as u64).ok_or_else(expands_too_far)?;
        Ok(count)
    }
}
