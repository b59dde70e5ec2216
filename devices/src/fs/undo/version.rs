//! What a path holds, or held.

use std::fs::File;
use std::io::{self, BufRead, BufReader};

use super::place::Place;
use super::state::State;
use crate::fs::stat::{FILE, FOLDER, SYMLINK};

/// A file, a folder or a link, as it was at some time.
#[derive(Clone, Debug)]
pub struct Version {
    pub(super) state: State,
    /// Where a file's contents are, unless the guest moved it and the host then deleted it.
    pub(super) source: Option<Place>,
}

impl Version {
    /// The kind and the permissions, as in `st_mode`.
    pub fn mode(&self) -> u32 {
        self.state.kind | self.state.permissions
    }

    /// Whether it is a regular file.
    pub fn is_file(&self) -> bool {
        self.state.kind == FILE
    }

    /// Whether it is a folder.
    pub fn is_folder(&self) -> bool {
        self.state.kind == FOLDER
    }

    /// Whether it is a symbolic link.
    pub fn is_symlink(&self) -> bool {
        self.state.kind == SYMLINK
    }

    /// The length of a regular file.
    pub fn size(&self) -> u64 {
        self.state.size
    }

    /// The contents of a file that is no longer than `limit`, or the target of a link.
    pub fn read(&self, limit: u64) -> io::Result<Vec<u8>> {
        match &self.source {
            _ if !self.is_file() => Ok(self.state.gist.clone()),
            Some(place) => Ok(place.pin()?.contents(limit)?),
            None => Err(io::Error::other("its old contents were deleted on the host")),
        }
    }

    /// Whether the two are one file, which the guest has not written to in between.
    pub(super) fn shares_contents_with(&self, other: &Self) -> bool {
        self.source.as_ref().zip(other.source.as_ref()).is_some_and(|(a, b)| a.path == b.path)
    }

    /// Times do not count.
    pub(super) fn equals(&self, other: &Self) -> io::Result<bool> {
        if self.state.is_index() && other.state.is_index() || !self.is_file() {
            return Ok(self.mode() == other.mode() && self.state.gist == other.state.gist);
        }
        match self.source.as_ref().zip(other.source.as_ref()) {
            _ if self.mode() != other.mode() => Ok(false),
            _ if self.shares_contents_with(other) => Ok(true),
            Some((a, b)) if self.size() == other.size() => have_same_bytes(a, b),
            _ => Ok(false),
        }
    }
}

fn have_same_bytes(a: &Place, b: &Place) -> io::Result<bool> {
    let open =
        |place: &Place| io::Result::Ok(BufReader::new(File::from(place.pin()?.open(false)?)));
    let (mut a, mut b) = (open(a)?, open(b)?);
    loop {
        let (left, right) = (a.fill_buf()?, b.fill_buf()?);
        let len = left.len().min(right.len());
        if len == 0 || left[..len] != right[..len] {
            return Ok(left.is_empty() && right.is_empty());
        }
        a.consume(len);
        b.consume(len);
    }
}
