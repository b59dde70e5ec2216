//! The one place that every change to the host passes before it is made.
//!
//! Code that changes a file or a folder gets its descriptor from here and from nowhere else, so a
//! rule that is added here holds for every request.

use std::ops::Range;
use std::path::PathBuf;

use rustix::io::Errno;

use super::Server;
use super::resolve::Folder;
use crate::git::{PathRole, View};
use crate::hidden::MatchState;
use crate::name::Name;
use crate::nodes::{Link, NodeId, ROOT};
use crate::pinned::Pinned;
use crate::stat::{FILE, SET_ID, SYMLINK, Stat};
use crate::undo::Loss;
use crate::{Result, sys};

/// Four times what Linux takes in one call. Paths are remembered, so their length must have a bound.
const MAX_PATH: usize = 16 << 10;

/// What is done to a name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Act {
    /// It is made, or its file is changed.
    Write,
    /// Another file is renamed to it.
    Replace,
    /// It is removed, or renamed to another.
    Remove,
}

/// A name that the guest may make, replace or remove.
pub struct Entry {
    pub link: Link,
    pub folder: Folder,
    pub host_path: PathBuf,
    pub hiding: MatchState,
    pub role: PathRole,
    pub view: View,
}

impl Entry {
    /// The host folder that holds what the guest sees under this name.
    pub fn holder(&self) -> Option<&Pinned> {
        match &self.view {
            View::Host => Some(&self.folder.host),
            View::Own(own) => Some(own),
            View::Removed => None,
        }
    }

    /// What the guest sees under this name.
    pub fn current(&self) -> Result<Option<Stat>> {
        self.holder().map_or(Ok(None), |holder| holder.find(&self.link.name))
    }

    pub fn pin(&self) -> Result<Pinned> {
        self.holder().ok_or(Errno::NOENT)?.pin(&self.link.name)
    }

    /// Whether a file of this kind, under this name, is the guest's own and not the host's.
    pub fn is_guarded(&self, kind: u32) -> bool {
        self.role.is_guarded(kind) || !matches!(self.view, View::Host)
    }
}

impl Server {
    /// Checks the rules that go by the path alone, and says what git makes of it.
    pub(super) fn judge(
        &mut self,
        link: &Link,
        act: Act,
    ) -> Result<(PathBuf, MatchState, PathRole)> {
        if link.folder == ROOT {
            return Err(Errno::ROFS);
        }
        let index = self.nodes.get(link.folder)?.export;
        let mut path = self.nodes.path(link.folder)?;
        path.push(link.name.clone());
        let export = self.export(index)?;
        if export.read_only || self.harms_a_worktree(export, &path, act) {
            return Err(Errno::ROFS);
        }
        let hiding = self.hiding(index, &path).ok_or(Errno::ACCESS)?;
        let host_path = export.host_path(&path);
        if host_path.as_os_str().len() > MAX_PATH {
            return Err(Errno::NAMETOOLONG);
        }
        if self.guard.room == 0 {
            return Err(Errno::NOSPC);
        }
        self.guard.survey(host_path.parent().unwrap_or(&host_path));
        let role = self.guard.role(&host_path);
        Ok((host_path, hiding, role))
    }

    /// Admits making, replacing or removing `link`.
    pub(super) fn admit_entry(&mut self, link: &Link, act: Act) -> Result<Entry> {
        let folder = if link.folder == ROOT { Err(Errno::ROFS) } else { self.folder(link.folder) }?;
        let (host_path, hiding, role) = self.judge(link, act)?;
        let view = self.copies.view(&folder.host, &link.name)?;
        self.own_changes.links.push(link.clone());
        let entry = Entry { link: link.clone(), folder, host_path, hiding, role, view };
        if let Some(path) = entry.host_path.parent().filter(|_| entry.is_guarded(SYMLINK)) {
            self.own_changes.guarded_folders.push((entry.folder.host.clone(), path.into()));
        }
        self.record_entry(&entry).map(|()| entry)
    }

    /// Admits any change to the file `id`. Returns its entry if that is guarded.
    fn admit_file(&mut self, id: NodeId) -> Result<Option<Entry>> {
        if id == ROOT || self.export_of(id)?.read_only {
            return Err(Errno::ROFS);
        }
        let node = self.nodes.get(id)?;
        let stat = node.stat;
        let links = node.links().to_vec();
        self.own_changes.nodes.push(id);
        let mut judged = links.iter().any(|link| link.folder == ROOT);
        for link in links.iter().filter(|link| link.folder != ROOT) {
            match self.judge(link, Act::Write) {
                Ok((.., role)) if role.is_guarded(stat.kind()) => {
                    return self.admit_entry(link, Act::Write).map(Some);
                }
                Ok(_) => judged = true,
                Err(Errno::STALE) => {}
                Err(error) => return Err(error),
            }
        }
        // A change to a substitute would be lost. Git itself only ever replaces its index.
        let is_substitute = |link: &Link| {
            matches!(link.name.as_bytes(), b"index" | b"locked")
                && self.substitutes.includes(stat.identity)
        };
        if links.iter().any(is_substitute)
            || stat.links > 1 && self.guard.is_hard_linked(stat.identity)
        {
            return Err(Errno::PERM);
        }
        // A file may have lost its name for the guest alone, and still be a hook on the host.
        let was_admitted = self.descriptors.get(id).is_some_and(|held| held.writable);
        if !judged && !was_admitted && self.pin(id)?.stat.links > 0 {
            return Err(Errno::STALE);
        }
        Ok(None)
    }

    /// Admits a new name for `id`.
    pub(super) fn admit_hard_link(&mut self, id: NodeId) -> Result<Pinned> {
        if self.admit_file(id)?.is_some() {
            return Err(Errno::XDEV);
        }
        let file = self.pin(id)?;
        self.record_file(id, &file, None).map(|()| file)
    }

    /// Admits a change of the owner that the guest sees, which leaves the host's file alone.
    pub(super) fn admit_owner(&mut self, id: NodeId) -> Result<()> {
        if id == ROOT || self.export_of(id)?.read_only { Err(Errno::ROFS) } else { Ok(()) }
    }

    /// Admits a change to the metadata of `id`. `is_touch` says that it only sets its times to now.
    pub(super) fn admit_metadata(&mut self, id: NodeId, is_touch: bool) -> Result<Pinned> {
        if let Some(entry) = self.admit_file(id)? {
            return self.make_own(id, &entry).and_then(|()| self.pin(id));
        }
        let mut file = self.pin(id)?;
        // Git touches the packs that it relies on, and a local clone has links to its origin's.
        let is_in_git = |path: Vec<Name>| path.iter().any(|name| name.as_bytes() == b"objects");
        let is_freshened = is_touch
            && file.stat.links > 1
            && file.stat.permissions & 0o222 == 0
            && self.nodes.path(id).is_ok_and(is_in_git);
        if is_freshened {
            return Ok(file);
        }
        if self.unshare(id, &file)? {
            file = self.pin(id)?;
        }
        self.record_file(id, &file, Some(&Loss::Nothing)).map(|()| file)
    }

    /// Admits overwriting `bytes` of `id`, and returns it open for writing.
    pub(super) fn admit_contents(&mut self, id: NodeId, bytes: Range<u64>) -> Result<Pinned> {
        self.admit_writer(id, Some(bytes))
    }

    /// Admits opening `id` for writing, and overwriting `bytes` if there are any.
    pub(super) fn admit_writer(&mut self, id: NodeId, bytes: Option<Range<u64>>) -> Result<Pinned> {
        let guarded = self.admit_file(id)?;
        if let Some(entry) = &guarded {
            self.make_own(id, entry)?;
            self.own_changes.copies.push(entry.link.clone());
        }
        let mut file = self.open_for_writing(id)?;
        let is_privileged = file.stat.kind() == FILE && file.stat.permissions & SET_ID != 0;
        if guarded.is_none() && (bytes.is_some() || is_privileged) {
            if self.unshare(id, &file)? {
                file = self.open_for_writing(id)?;
            }
            self.record_file(id, &file, Some(&bytes.map_or(Loss::Nothing, Loss::Bytes)))?;
        }
        // The host's kernel would leave these bits on if the host's user is root.
        if is_privileged {
            sys::set_permissions(&file.fd, file.stat.permissions & !SET_ID)?;
        }
        Ok(file)
    }

    fn open_for_writing(&mut self, id: NodeId) -> Result<Pinned> {
        let fd = self.descriptor(id, true)?;
        self.export_of(id)?.root.wrap(fd)
    }
}
