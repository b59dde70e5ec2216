//! Files that the guest is given at boot.

use std::path::{Path, PathBuf};

use clawk_guest::protocol::UserFile;
use serde::{Deserialize, Serialize};

use crate::{ByteSize, Error};

/// They all travel in one message.
const LIMIT: ByteSize = ByteSize::mib(3);

/// A file for [`Builder::file`](crate::Builder::file). It belongs to the guest's user.
#[derive(Clone, Serialize, Deserialize)]
#[must_use]
pub struct GuestFile(UserFile);

impl GuestFile {
    /// A file at the absolute `path`, with mode 0644. Missing folders are created.
    pub fn new(path: impl Into<PathBuf>, contents: impl Into<Vec<u8>>) -> Self {
        Self(UserFile {
            path: path.into().into(),
            contents: contents.into(),
            mode: 0o644,
            keep_existing: false,
        })
    }

    /// Its permissions.
    pub fn mode(mut self, mode: u32) -> Self {
        self.0.mode = mode;
        self
    }

    /// Leaves alone a file that the guest has there already.
    pub fn keep_existing(mut self, keep_existing: bool) -> Self {
        self.0.keep_existing = keep_existing;
        self
    }
}

pub(crate) fn check(files: Vec<GuestFile>) -> Result<Vec<UserFile>, Error> {
    let files: Vec<_> = files.into_iter().map(|file| file.0).collect();
    if let Some(file) = files.iter().find(|file| !Path::new(&file.path).is_absolute()) {
        return Err(Error::Invalid(format!(
            "cannot put a file at {}; give an absolute path",
            file.path.display()
        )));
    }
    if files.iter().map(|file| file.contents.len() as u64).sum::<u64>() > LIMIT.bytes() {
        return Err(Error::Invalid(format!(
            "the files to copy into the guest hold more than {LIMIT}; share their folder instead"
        )));
    }
    Ok(files)
}
