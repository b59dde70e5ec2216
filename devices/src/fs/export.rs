//! What is shared, and on which terms.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::name::Name;
use super::sys::{self, Volume};

/// Whom the guest sees as the owner of every file. On the host they belong to the host's user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    /// The guest's user.
    pub uid: u32,
    /// That user's group.
    pub gid: u32,
}

/// One host folder, which the guest finds under its name at the root of the device.
#[derive(Clone, Debug)]
pub struct Export {
    pub(super) name: Name,
    pub(super) path: PathBuf,
    pub(super) root: Arc<OwnedFd>,
    pub(super) volume: Volume,
    pub(super) read_only: bool,
}

impl Export {
    /// Shares `host_folder`, read-write. `name` must be one path component.
    pub fn new(name: &str, host_folder: &Path) -> io::Result<Self> {
        let name = Name::new(name.as_bytes()).map_err(|_| {
            let problem = format!("{name:?} cannot name a share: it must be one path component");
            io::Error::new(io::ErrorKind::InvalidInput, problem)
        })?;
        let open = || -> io::Result<Self> {
            let path = host_folder.canonicalize()?;
            let root = Arc::new(sys::open_root(&path)?);
            Ok(Self { name, path, volume: Volume::of(&root)?, root, read_only: false })
        };
        open().map_err(|error| {
            io::Error::new(error.kind(), format!("cannot share {}: {error}", host_folder.display()))
        })
    }

    /// Refuses every change, however the guest mounts the share.
    #[must_use]
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.read_only = read_only;
        self
    }

    /// The shared folder, with every link in its path resolved.
    pub fn host_folder(&self) -> &Path {
        &self.path
    }
}
