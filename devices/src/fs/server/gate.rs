//! The one place that every change to the host passes before it is made.
//!
//! Code that changes a file or a folder gets its descriptor from here and from nowhere else, so a
//! rule that is added here holds for every request.

use rustix::io::Errno;

use super::Server;
use super::resolve::{Folder, Pinned};
use crate::fs::nodes::{Link, NodeId, ROOT};
use crate::fs::stat::{FILE, SET_ID};
use crate::fs::{Result, sys};

impl Server {
    fn check_writable(&self, id: NodeId) -> Result<()> {
        if id == ROOT || self.export_of(id)?.read_only { Err(Errno::ROFS) } else { Ok(()) }
    }

    /// Admits making, replacing or removing `link`.
    pub(super) fn admit_entry(&mut self, link: &Link) -> Result<Folder> {
        self.check_writable(link.folder)?;
        self.folder(link.folder)
    }

    /// Admits a change to the metadata of `id`.
    pub(super) fn admit_metadata(&mut self, id: NodeId) -> Result<Pinned> {
        self.check_writable(id)?;
        self.pin(id)
    }

    /// Admits a change to the contents of `id`, and returns it open for writing.
    pub(super) fn admit_contents(&mut self, id: NodeId) -> Result<Pinned> {
        self.check_writable(id)?;
        let fd = self.descriptor(id, true)?;
        let file = Pinned::new(self.export_of(id)?, fd)?;
        // The host's kernel would leave these bits on if the host's user is root.
        if file.stat.kind() == FILE && file.stat.permissions & SET_ID != 0 {
            sys::set_permissions(&file.fd, file.stat.permissions & !SET_ID)?;
        }
        Ok(file)
    }
}
