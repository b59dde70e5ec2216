//! The disk that goes with a saved machine. Its kernel's caches describe that disk and no other.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{nonzero, unusable};
use crate::Error;

#[derive(Serialize, Deserialize)]
pub(crate) enum DiskState {
    /// The VM's own file, as it was left.
    Stamp { len: u64, modified: SystemTime },
    /// The few bytes that a template has written, by offset. Each clone gets a copy.
    Copy { len: u64, runs: Vec<(u64, ByteBuf)> },
}

impl DiskState {
    pub(crate) fn stamp_of(overlay: &Path) -> io::Result<Self> {
        let file = fs::metadata(overlay)?;
        Ok(Self::Stamp { len: file.len(), modified: file.modified()? })
    }

    pub(crate) fn copy_of(overlay: &File) -> io::Result<Self> {
        let len = overlay.metadata()?.len();
        let mut bytes = vec![0; usize::try_from(len).map_err(io::Error::other)?];
        overlay.read_exact_at(&mut bytes, 0)?;
        let runs =
            nonzero(&bytes).into_iter().map(|run| (run.start as u64, bytes[run].to_vec().into()));
        Ok(Self::Copy { len, runs: runs.collect() })
    }

    pub(crate) fn check(&self, overlay: &File) -> Result<(), Error> {
        // A backup may keep only whole seconds.
        let rounded = |time: SystemTime| {
            SystemTime::UNIX_EPOCH
                + Duration::from_secs(
                    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs(),
                )
        };
        match (self, overlay.metadata().and_then(|file| Ok((file.len(), file.modified()?)))) {
            (&Self::Stamp { len, modified }, Ok(now))
                if [(len, modified), (len, rounded(modified))].contains(&now) =>
            {
                Ok(())
            }
            _ => Err(unusable("the disk has changed since it was taken")),
        }
    }

    pub(crate) fn write_to(&self, overlay: &File) -> io::Result<()> {
        let Self::Copy { len, runs } = self else { return Err(io::ErrorKind::InvalidData.into()) };
        overlay.set_len(*len)?;
        runs.iter().try_for_each(|(offset, bytes)| overlay.write_all_at(bytes, *offset))
    }
}
