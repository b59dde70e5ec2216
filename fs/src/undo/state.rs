//! What the journal says about paths.

use std::ffi::OsString;

use rustix::fs::{Timespec, Timestamps, UTIME_NOW};
use serde::{Deserialize, Serialize};

use crate::name::Name;
use crate::pinned::Pinned;
use crate::stat::{FILE, FOLDER, SET_ID, SYMLINK, Stat, Time};
use crate::{Result, sys};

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

    /// Whether nothing seems to have been written to the file since `earlier`.
    pub fn has_contents_of(&self, earlier: &Self) -> bool {
        (self.size, self.modified) == (earlier.size, earlier.modified)
    }

    pub fn is_file(&self) -> bool {
        self.kind == FILE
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

/// Paths are the host's, and absolute. Stored journals need new variants to go at the end.
#[derive(Serialize, Deserialize)]
pub enum Record {
    /// The path held this, since the second `changed`, when the guest came to it.
    Found { path: OsString, state: Option<State>, changed: i64 },
    /// The guest is changing the path. If no `Left` follows, it stopped by the second `until`.
    Busy { path: OsString, until: i64 },
    /// The guest has left this at the path.
    Left { path: OsString, state: Option<State> },
    /// Version 1's `Copied` and `Altered` in one.
    Kept { id: FileId, name: Name },
    /// The guest is about to change the file's contents, or to remove it. What is saved of them
    /// comes before this record.
    Altered { id: FileId },
    /// The file's contents are kept under this name. A large one has no checksum.
    Copied { id: FileId, name: Name, checksum: Option<u32> },
    /// The file's contents are in a pack.
    Packed { id: FileId, extent: Extent },
    /// The file's contents have this checksum, and are saved block by block as they are lost.
    Summed { id: FileId, checksum: Option<u32> },
    /// One such block is in a pack.
    Patched { id: FileId, block: u64, extent: Extent },
}

/// Some bytes in the pack of the log of this number.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Extent {
    pub log: u64,
    pub start: u64,
    pub len: u64,
    pub checksum: u32,
}

/// The name of a log's pack, in the folder of kept files.
pub fn pack_name(log: u64) -> Result<Name> {
    Name::new(format!("{log}.pack").as_bytes())
}
