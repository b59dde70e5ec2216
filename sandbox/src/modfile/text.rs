//! Reading a file that a repository chose, as whatever editor saved it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use super::inert;
use crate::Error;
use crate::error::Context;

pub(super) const MAX_BYTES: u64 = 1 << 20;

/// The text of the regular file at `path`, which has no symlink in it. Lines end in `\n`, and what
/// cannot be decoded is U+FFFD.
pub(super) fn read(path: &Path) -> Result<String, Error> {
    let load = || {
        // Opening a device can have effects of its own, so it is not enough to look afterwards.
        require_regular(&fs::symlink_metadata(path)?)?;
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
        require_regular(&file.metadata()?)?;
        let mut bytes = Vec::new();
        if file.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
            return Err(io::Error::other("it is larger than the limit of 1 MiB"));
        }
        Ok(decode(&bytes))
    };
    load().context(format_args!("read {}", inert(path.display())))
}

fn require_regular(metadata: &fs::Metadata) -> io::Result<()> {
    if metadata.is_file() { Ok(()) } else { Err(io::Error::other("it is not a regular file")) }
}

pub(super) fn decode(bytes: &[u8]) -> String {
    let wide = |unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks();
        let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units) + if rest.is_empty() { "" } else { "\u{fffd}" }
    };
    // A file begins with a keyword, a comment or a blank, all of which are ASCII.
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => wide(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => wide(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}
