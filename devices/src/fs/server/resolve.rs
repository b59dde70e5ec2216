//! From the guest's numbers and names to host files.
//!
//! No folder is kept open. Each request walks down from the top of the export again, so what the
//! host has moved out of the export is out of reach at once.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::io::Errno;

use super::Server;
use crate::fs::abi::EntryOut;
use crate::fs::name::Name;
use crate::fs::nodes::{Link, NodeId, ROOT};
use crate::fs::stat::{SET_ID, Stat};
use crate::fs::sys::{self, Volume};
use crate::fs::{Export, Result};

/// A host file that has been checked to be the one that the guest means.
#[derive(Clone)]
pub struct Pinned {
    pub fd: Arc<OwnedFd>,
    pub stat: Stat,
    pub volume: Volume,
    /// Whether its permissions may be widened for a moment.
    pliable: bool,
}

impl Pinned {
    pub fn new(export: &Export, fd: Arc<OwnedFd>) -> Result<Self> {
        let volume = export.volume;
        Ok(Self { stat: volume.stat(&fd)?, fd, volume, pliable: !export.read_only })
    }

    /// Runs `action` as if the owner had every permission on this file.
    ///
    /// The guest's kernel has already judged the caller, who may be root there, or may have
    /// opened the file before its mode changed. The host's user is neither.
    pub fn insist<T>(&self, mut action: impl FnMut() -> Result<T>) -> Result<T> {
        let had = self.stat.permissions;
        let wanted = had | if self.stat.is_folder() { 0o700 } else { 0o600 };
        let privileged = had & SET_ID != 0 && !self.stat.is_folder();
        match action() {
            Err(Errno::ACCESS) if self.pliable && wanted != had && !privileged => {
                sys::set_permissions(&self.fd, wanted).map_err(|_| Errno::ACCESS)?;
                let outcome = action();
                sys::set_permissions(&self.fd, had).and(outcome)
            }
            outcome => outcome,
        }
    }

    pub fn stat_of(&self, name: &Name) -> Result<Stat> {
        self.insist(|| self.volume.stat_at(&self.fd, name))
    }

    pub fn pin(&self, name: &Name) -> Result<Self> {
        let fd = Arc::new(self.insist(|| sys::pin(&self.fd, name))?);
        Ok(Self { stat: self.volume.stat(&fd)?, fd, ..*self })
    }
}

/// A folder of an export.
pub struct Folder {
    pub export: usize,
    pub host: Pinned,
}

/// `ESTALE` makes the guest look the path up afresh and try once more.
fn stale_if_moved(error: Errno) -> Errno {
    match error {
        Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::XDEV => Errno::STALE,
        other => other,
    }
}

impl Server {
    pub(super) fn folder(&self, id: NodeId) -> Result<Folder> {
        let node = self.nodes.get(id)?;
        if !node.stat.is_folder() {
            return Err(Errno::NOTDIR);
        }
        if node.stat.links == 0 && node.links().is_empty() {
            return Err(Errno::NOENT);
        }
        let export = self.export(node.export)?;
        let path = self.nodes.path(id)?;
        let fd = if path.is_empty() {
            export.root.clone()
        } else {
            Arc::new(sys::pin_folder(&export.root, &path).map_err(stale_if_moved)?)
        };
        let host = Pinned::new(export, fd)?;
        if host.stat.identity != node.stat.identity {
            return Err(Errno::STALE);
        }
        Ok(Folder { export: node.export, host })
    }

    /// Finds the file `id`, by its descriptor if it is open, or else by one of its names.
    pub(super) fn pin(&self, id: NodeId) -> Result<Pinned> {
        let node = self.nodes.get(id)?;
        if let Some(held) = self.descriptors.get(id) {
            return Pinned::new(self.export(node.export)?, held.file.clone());
        }
        if node.stat.is_folder() {
            return Ok(self.folder(id)?.host);
        }
        let mut failure = Errno::STALE;
        for link in node.links().iter().rev() {
            match self.folder(link.folder).and_then(|folder| folder.host.pin(&link.name)) {
                Ok(file) if file.stat.identity == node.stat.identity => return Ok(file),
                Ok(_) => {}
                Err(error) => failure = stale_if_moved(error),
            }
        }
        Err(failure)
    }

    pub fn lookup(&mut self, link: &Link) -> Result<EntryOut> {
        if link.folder == ROOT {
            let index = self.exports.iter().position(|export| export.name == link.name);
            let index = index.ok_or(Errno::NOENT)?;
            let export = self.export(index)?;
            return self.enter(index, link, export.volume.stat(&export.root)?);
        }
        let folder = self.folder(link.folder)?;
        self.lookup_in(&folder, link)
    }

    pub(super) fn lookup_in(&mut self, folder: &Folder, link: &Link) -> Result<EntryOut> {
        match folder.host.stat_of(&link.name) {
            Ok(stat) => self.enter(folder.export, link, stat),
            Err(Errno::NOENT) => {
                self.nodes.unlink(link);
                Err(Errno::NOENT)
            }
            Err(error) => Err(error),
        }
    }

    /// Tells the guest that `link` leads to the file `stat`.
    pub(super) fn enter(&mut self, export: usize, link: &Link, stat: Stat) -> Result<EntryOut> {
        let node = self.nodes.remember(export, stat)?;
        self.nodes.link(link.clone(), node);
        Ok(EntryOut { node, attr: self.attr(&stat), ..Default::default() })
    }
}
