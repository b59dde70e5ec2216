//! What a path holds, or held.

use std::io;

use super::contents::Contents;
use super::state::State;
use crate::stat::{FILE, FOLDER, SYMLINK};

/// A file, a folder or a link, as it was at some time.
#[derive(Clone, Debug)]
pub struct Version {
    pub(super) state: State,
    /// A file's contents, unless they are known to be lost.
    pub(super) contents: Option<Contents>,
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
        match &self.contents {
            _ if !self.is_file() => Ok(self.state.gist.clone()),
            _ if self.size() > limit => Err(rustix::io::Errno::FBIG.into()),
            Some(contents) if contents.is_sound() => contents.read(),
            _ => Err(io::Error::other("its old contents are lost")),
        }
    }

    /// Whether it is a file whose contents cannot be had. This reads them.
    pub(super) fn is_lost(&self) -> bool {
        self.is_file() && !self.contents.as_ref().is_some_and(Contents::is_sound)
    }

    /// Whether the two are one file, which the guest has not written to in between.
    fn shares_contents_with(&self, other: &Self) -> bool {
        let live = |version: &Self| Some(version.contents.as_ref()?.live_place()?.path.clone());
        live(self).is_some_and(|path| Some(path) == live(other))
    }

    /// Times do not count.
    pub(super) fn equals(&self, other: &Self) -> bool {
        if self.state.is_index() && other.state.is_index() || !self.is_file() {
            return self.mode() == other.mode() && self.state.gist == other.state.gist;
        }
        self.mode() == other.mode() && self.has_bytes_of(other)
    }

    pub(super) fn has_bytes_of(&self, other: &Self) -> bool {
        if self.size() != other.size() {
            return false;
        }
        let both = self.contents.as_ref().zip(other.contents.as_ref());
        self.shares_contents_with(other) || both.is_some_and(|(a, b)| a.equals(b).unwrap_or(false))
    }
}
