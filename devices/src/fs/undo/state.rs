//! What the journal says about paths.

use std::ffi::OsString;

use rustix::fs::{Timespec, Timestamps, UTIME_NOW};
use serde::{Deserialize, Serialize};

use crate::fs::name::Name;
use crate::fs::pinned::Pinned;
use crate::fs::stat::{FILE, FOLDER, SET_ID, SYMLINK, Stat, Time};
use crate::fs::{Result, sys};

/// Leaves out the device, whose number may change when the host restarts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId {
    pub inode: u64,
    birth: Time,
}

impl FileId {
    pub fn of(stat: &Stat) -> Self {
        Self { inode: stat.identity.inode, birth: stat.identity.birth }
    }
}

/// What is at a path, short of its contents.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub kind: u32,
    pub permissions: u32,
    /// This and the next two are left at zero for all but regular files.
    pub id: FileId,
    pub size: u64,
    pub modified: Time,
    /// The target of a symlink, or a digest of what a git index has staged.
    pub gist: Vec<u8>,
}

impl State {
    pub fn of(stat: &Stat, gist: Vec<u8>) -> Self {
        let bare =
            Self { kind: stat.kind(), permissions: stat.permissions, gist, ..Self::default() };
        match stat.kind() {
            FILE => Self { id: FileId::of(stat), size: stat.size, modified: stat.modified, ..bare },
            _ => bare,
        }
    }

    /// Gives `file` these permissions and this time.
    pub fn apply_to(&self, file: &Pinned) -> Result<()> {
        if self.kind != SYMLINK {
            // The file is now this user's, whoever owned it before.
            let forbidden = if self.kind == FOLDER { 0 } else { SET_ID };
            sys::set_permissions(&file.fd, self.permissions & !forbidden)?;
        }
        if self.kind != FILE {
            return Ok(());
        }
        let last_access = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
        let last_modification =
            Timespec { tv_sec: self.modified.seconds, tv_nsec: self.modified.nanos.into() };
        sys::set_times(&file.fd, &Timestamps { last_access, last_modification })
    }

    pub fn is_index(&self) -> bool {
        self.kind == FILE && !self.gist.is_empty()
    }
}

/// Like `==`, but a git index that was only refreshed is the same.
pub fn are_alike(a: Option<&State>, b: Option<&State>) -> bool {
    match a.zip(b) {
        Some((a, b)) if a.is_index() && b.is_index() => a.gist == b.gist,
        Some((a, b)) if a.kind == FILE => {
            State { gist: Vec::new(), ..a.clone() } == State { gist: Vec::new(), ..b.clone() }
        }
        _ => a == b,
    }
}

/// Paths are the host's, and absolute.
#[derive(Serialize, Deserialize)]
pub enum Record {
    /// The path held this, since the second `changed`, when the guest came to it.
    Found { path: OsString, state: Option<State>, changed: i64 },
    /// The guest is changing the path. If no `Left` follows, it stopped by the second `until`.
    Busy { path: OsString, until: i64 },
    /// The guest has left this at the path.
    Left { path: OsString, state: Option<State> },
    /// The contents that the file had when it was last found are kept under this name.
    Kept { id: FileId, name: Name },
}
