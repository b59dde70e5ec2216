//! Changes to the paths that the host's git trusts. They go to the guest's own copies.

use rustix::io::Errno;

use super::Server;
use super::gate::{Act, Entry};
use crate::git::{Repository, View, Zone, harmless};
use crate::name::Name;
use crate::nodes::{Link, NodeId};
use crate::pinned::Pinned;
use crate::stat::{FILE, SYMLINK};
use crate::{Export, Result};

/// Bounds the recursion through folders that the guest has removed for itself alone.
const MAX_LEFTOVER_DEPTH: usize = 64;

impl Server {
    /// The host folder in which to make a file of this kind, which is not a folder.
    pub(super) fn destination(&mut self, entry: &Entry, kind: u32) -> Result<Pinned> {
        if !entry.is_guarded(kind) {
            return Ok(entry.folder.host.clone());
        }
        match entry.current()? {
            Some(_) => Err(Errno::EXIST),
            None => self.copies.cover(&entry.folder.host, &entry.link.name),
        }
    }

    /// Clears the way for a new folder. Returns whether the host still has one to serve as that.
    pub(super) fn prepare_folder(&mut self, entry: &Entry) -> Result<bool> {
        let host = &entry.folder.host;
        let name = &entry.link.name;
        let is_dot_git = entry.role.name == ".git";
        let remains = match entry.view {
            View::Own(_) => return Err(Errno::EXIST),
            View::Removed if host.stat_of(name)?.is_folder() => true,
            View::Removed => return Err(Errno::PERM),
            View::Host => false,
        };
        if remains {
            self.copies.discard(host, name)?;
        } else if let Some(worktree) = entry.host_path.parent().filter(|_| is_dot_git) {
            if self.guard.would_adopt_hooks(&Repository::at(entry.host_path.clone()), worktree) {
                return Err(Errno::PERM);
            }
            self.guard.expire();
        }
        Ok(remains)
    }

    /// Gives the guest a copy of the file `id` to change, unless it has one.
    pub(super) fn make_own(&mut self, id: NodeId, entry: &Entry) -> Result<()> {
        let name = &entry.link.name;
        let file = self.holder(&entry.folder, name).and_then(|holder| holder.pin(name));
        let file = file.map_err(|_| Errno::STALE)?;
        if file.stat.identity != self.nodes.get(id)?.stat.identity {
            return Err(Errno::STALE);
        }
        if matches!(entry.view, View::Host) {
            let copy = self.copies.put(&entry.folder.host, &entry.link.name, &file)?;
            self.nodes.rebind(id, copy);
            self.descriptors.close(id);
        }
        Ok(())
    }

    /// Renames a file onto a guarded name, by way of a copy.
    pub(super) fn rename_guarded(&mut self, from: &Entry, to: &Entry) -> Result<()> {
        let file = from.pin()?;
        if !matches!(file.stat.kind(), FILE | SYMLINK) {
            return Err(Errno::XDEV);
        }
        let copy = self.copies.put(&to.folder.host, &to.link.name, &file)?;
        self.remove_file(from, file.stat.kind())?;
        if let Some(id) = self.nodes.child(&from.link) {
            self.nodes.rebind(id, copy);
            self.descriptors.close(id);
        }
        self.own_changes.copies.push(to.link.clone());
        Ok(())
    }

    pub(super) fn remove_file(&mut self, entry: &Entry, kind: u32) -> Result<()> {
        self.record_loss(entry, kind)?;
        if entry.is_guarded(kind) {
            self.copies.remove(&entry.folder.host, &entry.link.name)
        } else {
            entry.folder.host.remove(&entry.link.name, false)
        }
    }

    /// Removes a folder that looks empty to the guest, though the host's guarded files may remain
    /// in it. Those outlast their folder and their `.git`, and go only with what holds that.
    pub(super) fn remove_folder(&mut self, entry: &Entry) -> Result<()> {
        let host = &entry.folder.host;
        let name = &entry.link.name;
        let folder = entry.pin()?;
        if !self.copies.names(&folder)?.is_empty() {
            return Err(Errno::NOTEMPTY);
        }
        match host.remove(name, true) {
            Err(Errno::NOTEMPTY) if self.looks_empty(&folder)? => {}
            outcome => return outcome.map(|()| self.copies.discard_all(&folder)),
        }
        let is_checkout = self.guard.has_been_checkout(&entry.host_path);
        // Git takes what is left of a worktree's entry for a broken worktree.
        let is_worktree_entry = matches!(entry.role.zone, Zone::Inner)
            && entry.host_path.parent().is_some_and(|folder| folder.ends_with("worktrees"));
        let is_kept = entry.role.waypoint || matches!(entry.role.zone, Zone::Top | Zone::Hooks);
        if is_kept && !is_checkout && !is_worktree_entry {
            self.note_removed_folder(&entry.link);
            return self.copies.remove(host, name);
        }
        self.record_clearance(entry)?;
        self.remove_leftovers(&folder, MAX_LEFTOVER_DEPTH)?;
        host.remove(name, true)
    }

    fn looks_empty(&self, folder: &Pinned) -> Result<bool> {
        let is_removed = |name| matches!(self.copies.view(folder, name), Ok(View::Removed));
        Ok(folder.names()?.iter().all(is_removed))
    }

    fn remove_leftovers(&mut self, folder: &Pinned, depth: usize) -> Result<()> {
        let depth = depth.checked_sub(1).ok_or(Errno::NOTEMPTY)?;
        if !self.looks_empty(folder)? {
            return Err(Errno::NOTEMPTY);
        }
        for name in folder.names()? {
            let child = folder.pin(&name)?;
            if child.stat.is_folder() {
                self.remove_leftovers(&child, depth)?;
            }
            folder.remove(&name, child.stat.is_folder())?;
        }
        self.copies.discard_all(folder);
        Ok(())
    }

    /// Passes on to the host what is harmless in the guest's copy at `link`.
    pub(super) fn publish(&mut self, link: &Link) -> Result<()> {
        let entry = self.admit_entry(link, Act::Write)?;
        if !harmless::may_reach_host(&entry.role) {
            return Ok(());
        }
        self.record_loss(&entry, FILE)?;
        let lock = Name::new(&[link.name.as_bytes(), b".lock"].concat())?;
        let writable = self.exports.iter().filter(|export| !export.read_only);
        let tops: Vec<_> = writable.map(Export::host_folder).collect();
        self.copies.publish(&entry.folder.host, [&link.name, &lock], |host, guest| {
            harmless::update(&self.guard, &tops, &entry.host_path, host, guest)
        })?;
        self.own_changes.links.push(Link { folder: link.folder, name: lock });
        self.guard.expire();
        Ok(())
    }
}
