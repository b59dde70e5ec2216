//! From the guest's numbers and names to host files.
//!
//! No folder is kept open. Each request walks down from the top of the export again, so what the
//! host has moved out of the export is out of reach at once.

use std::borrow::Cow;

use rustix::io::Errno;

use super::Server;
use crate::abi::EntryOut;
use crate::git::View;
use crate::hidden::MatchState;
use crate::name::Name;
use crate::nodes::{Link, NodeId, ROOT};
use crate::pinned::Pinned;
use crate::stat::Stat;
use crate::{Result, sys};

/// A folder of an export.
pub struct Folder {
    pub export: usize,
    /// From the top of the export.
    pub path: Vec<Name>,
    pub hiding: MatchState,
    pub host: Pinned,
}

impl Folder {
    /// On a case-blind volume, no change would be replayed under another spelling than the host's.
    pub(super) fn unless_alias(&self, link: &Link, mut entry: EntryOut) -> EntryOut {
        if entry.node != 0 && entry.entry_valid > 0 && sys::is_alias(&self.host.fd, &link.name) {
            entry.entry_valid = 0;
        }
        entry
    }
}

/// `ESTALE` makes the guest look the path up afresh and try once more.
fn stale_if_moved(error: Errno) -> Errno {
    match error {
        Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::XDEV => Errno::STALE,
        other => other,
    }
}

impl Server {
    /// What is hidden below `path`, or `None` if `path` itself is.
    pub(super) fn hiding(&self, export: usize, path: &[Name]) -> Option<MatchState> {
        let start = self.hiding_at_top.get(export)?.clone();
        path.iter().try_fold(start, |state, name| self.hidden.step(&state, name.as_bytes()))
    }

    pub(super) fn folder(&self, id: NodeId) -> Result<Folder> {
        let node = self.nodes.get(id)?;
        if !node.stat.is_folder() {
            return Err(Errno::NOTDIR);
        }
        if node.stat.links == 0 && node.links().is_empty() {
            return Err(Errno::NOENT);
        }
        let path = self.nodes.path(id)?;
        let hiding = self.hiding(node.export, &path).ok_or(Errno::NOENT)?;
        let host = self.export(node.export)?.root.descend(&path).map_err(stale_if_moved)?;
        if host.stat.identity != node.stat.identity {
            return Err(Errno::STALE);
        }
        Ok(Folder { export: node.export, path, hiding, host })
    }

    /// The host folder that holds what the guest sees as `name` in `folder`.
    pub(super) fn holder<'a>(&self, folder: &'a Folder, name: &Name) -> Result<Cow<'a, Pinned>> {
        self.hidden.step(&folder.hiding, name.as_bytes()).ok_or(Errno::NOENT)?;
        match self.copies.view(&folder.host, name)? {
            View::Host => {
                Ok(self.substitute(folder, name)?.map_or(Cow::Borrowed(&folder.host), Cow::Owned))
            }
            View::Own(own) => Ok(Cow::Owned(own)),
            View::Removed => Err(Errno::NOENT),
        }
    }

    /// What the guest sees as `name` in `folder`.
    pub(super) fn stat_in(&self, folder: &Folder, name: &Name) -> Result<Stat> {
        if let Some(stat) = self.mount_points.stat(folder.export, &folder.path, name) {
            return Ok(stat);
        }
        self.holder(folder, name)?.stat_of(name)
    }

    /// Finds the file `id`, by its descriptor if it is open, or else by one of its names.
    pub(super) fn pin(&self, id: NodeId) -> Result<Pinned> {
        let node = self.nodes.get(id)?;
        if let Some(held) = self.descriptors.get(id) {
            return self.export(node.export)?.root.wrap(held.file.clone());
        }
        if let Some(file) =
            self.retries.found(id).filter(|file| file.stat.identity == node.stat.identity)
        {
            return file.wrap(file.fd.clone());
        }
        if node.stat.is_folder() {
            return Ok(self.folder(id)?.host);
        }
        let mut failure = Errno::STALE;
        for Link { folder, name } in node.links().iter().rev() {
            match self.folder(*folder).and_then(|folder| self.holder(&folder, name)?.pin(name)) {
                Ok(file) if file.stat.identity == node.stat.identity => return Ok(file),
                Ok(_) => {}
                Err(error) => failure = stale_if_moved(error),
            }
        }
        Err(failure)
    }

    /// An entry with no node says that there is no such name, and for how long to believe it.
    pub fn lookup(&mut self, link: &Link) -> Result<EntryOut> {
        if link.folder == ROOT {
            let index = self.exports.iter().position(|export| export.name == link.name);
            let index = index.ok_or(Errno::NOENT)?;
            return self.enter(index, link, self.export(index)?.root.restat()?);
        }
        let folder = self.folder(link.folder)?;
        self.lookup_in(&folder, link).map(|entry| folder.unless_alias(link, entry))
    }

    pub(super) fn lookup_in(&mut self, folder: &Folder, link: &Link) -> Result<EntryOut> {
        match self.stat_in(folder, &link.name) {
            Ok(stat) => self.enter(folder.export, link, stat),
            Err(Errno::NOENT) => {
                self.nodes.unlink(link);
                if matches!(self.copies.view(&folder.host, &link.name), Ok(View::Removed)) {
                    self.note_removed_folder(link);
                }
                // Whether a worktree is shown as locked depends on another file than this.
                let is_sure = link.name.as_bytes() != b"locked";
                let entry_valid = if is_sure { self.entry_lease(link) } else { 0 };
                if entry_valid > 0 {
                    self.interests.note_absence(link);
                }
                Ok(EntryOut { entry_valid, ..Default::default() })
            }
            Err(error) => Err(error),
        }
    }

    /// Tells the guest that `link` leads to the file `stat`.
    pub(super) fn enter(&mut self, export: usize, link: &Link, stat: Stat) -> Result<EntryOut> {
        let node = self.nodes.remember(export, stat)?;
        self.nodes.link(link.clone(), node);
        let (attr, attr_valid) = self.leased_attr(node)?;
        Ok(EntryOut {
            node,
            attr,
            attr_valid,
            entry_valid: self.entry_lease(link),
            ..Default::default()
        })
    }
}
