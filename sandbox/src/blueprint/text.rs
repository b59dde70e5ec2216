//! Reading a file that a repository chose, as whatever editor saved it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use clawk_api::Error;
use clawk_message::{Context, sanitize};
use rustix::fs::{Mode, OFlags};

pub(super) const MAX_BYTES: u64 = 1 << 20;

/// The text of the regular file at `path`, which has no symlink in it.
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
        Ok(clawk_config::decode(&bytes))
    };
    Ok(load().context(format_args!("read {}", sanitize(path.display())))?)
}

fn require_regular(metadata: &fs::Metadata) -> io::Result<()> {
    if metadata.is_file() { Ok(()) } else { Err(io::Error::other("it is not a regular file")) }
}
