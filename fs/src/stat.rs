//! What the host says about a file, in a form that is the same on every host.

use serde::{Deserialize, Serialize};

pub const KIND_MASK: u32 = 0o170_000;
pub const FIFO: u32 = 0o010_000;
pub const FOLDER: u32 = 0o040_000;
pub const FILE: u32 = 0o100_000;
pub const SYMLINK: u32 = 0o120_000;
pub const SOCKET: u32 = 0o140_000;
pub const SET_GID: u32 = 0o2000;
/// Setuid and setgid.
pub const SET_ID: u32 = 0o6000;

/// No host has a device of this number.
const NO_DEVICE: u64 = u64::MAX;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Time {
    pub seconds: i64,
    pub nanos: u32,
}

/// Which file this is. Hosts reuse an inode number at once, so the time of birth is part of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub device: u64,
    pub inode: u64,
    pub birth: Time,
    pub kind: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stat {
    pub identity: Identity,
    pub permissions: u32,
    pub links: u32,
    pub size: u64,
    pub blocks: u64,
    pub accessed: Time,
    pub modified: Time,
    pub changed: Time,
}

impl Stat {
    /// An empty file or folder that is not on the host.
    pub fn imaginary(kind: u32, inode: u64) -> Self {
        let identity = Identity { device: NO_DEVICE, inode, birth: Time::default(), kind };
        Self { identity, permissions: 0o755, links: 1, ..Self::default() }
    }

    pub fn is_imaginary(&self) -> bool {
        self.identity.device == NO_DEVICE
    }

    /// Whether nothing seems to have been written since `earlier`.
    pub fn has_contents_of(&self, earlier: &Self) -> bool {
        (self.size, self.modified) == (earlier.size, earlier.modified)
    }

    pub fn is_file(&self) -> bool {
        self.kind() == FILE
    }

    pub fn kind(&self) -> u32 {
        self.identity.kind
    }

    pub fn is_folder(&self) -> bool {
        self.kind() == FOLDER
    }
}
