//! Making, removing and renaming the entries of folders.

use rustix::fs::{self, RenameFlags};
use rustix::io::Errno;

use super::Server;
use super::attributes::safe_permissions;
use super::gate::{Act, Entry};
use crate::abi::{self, EntryOut};
use crate::git::View;
use crate::nodes::{Link, NodeId};
use crate::pinned::Pinned;
use crate::stat::{FIFO, FILE, FOLDER, KIND_MASK, SET_GID, SOCKET, SYMLINK, Stat};
use crate::{Result, sys};

/// What to make.
#[derive(Clone, Copy)]
pub enum New<'a> {
    Node { mode: u32 },
    Folder { mode: u32 },
    Symlink { target: &'a [u8] },
}

/// Gives a new file the permissions that the umask of this process may have cut down.
pub fn undo_umask(file: &Pinned, permissions: u32) -> Result<Stat> {
    let inherited = if file.stat.is_folder() { file.stat.permissions & SET_GID } else { 0 };
    let wanted = permissions | inherited;
    // Some filesystems have no modes to set, and the file is there all the same.
    if file.stat.permissions == wanted || sys::set_permissions(&file.fd, wanted).is_err() {
        return Ok(file.stat);
    }
    file.restat()
}

/// Finishes a file that was made by name, unless the host has already put another there.
fn finish(file: Pinned, kind: u32, permissions: u32) -> Result<Stat> {
    if file.stat.kind() == kind { undo_umask(&file, permissions) } else { Err(Errno::EXIST) }
}

/// Whether the host can simply move the file `stat`, with every rule still holding for it. If not,
/// `EXDEV` makes `mv` copy and remove instead, and each of those steps passes the rules.
fn moves_freely(stat: &Stat, from: &Entry, to: &Entry) -> bool {
    let unguarded = !from.is_guarded(stat.kind()) && !to.is_guarded(stat.kind());
    unguarded && (!stat.is_folder() || from.hiding == to.hiding && from.role.is_like(&to.role))
}

impl Server {
    pub fn make(&mut self, link: &Link, new: New<'_>) -> Result<EntryOut> {
        if matches!(new, New::Folder { .. })
            && let Some(outcome) = self.make_mount_point(link)
        {
            return outcome;
        }
        let entry = self.admit_entry(link, Act::Write)?;
        let name = &link.name;
        let stat = match new {
            New::Node { mode } => {
                let kind = mode & KIND_MASK;
                let permissions = safe_permissions(mode, false);
                if !matches!(kind, FILE | FIFO | SOCKET) {
                    return Err(Errno::PERM);
                }
                let host = self.destination(&entry, kind)?;
                host.insist(|| sys::make_node(&host.fd, name, kind | permissions))?;
                finish(host.pin(name)?, kind, permissions)?
            }
            New::Folder { mode } => {
                let host = &entry.folder.host;
                let permissions = safe_permissions(mode, true);
                if !self.prepare_folder(&entry)? {
                    let mode = sys::mode(permissions);
                    host.insist(|| fs::mkdirat(&host.fd, name.as_bytes(), mode))?;
                }
                finish(host.pin(name)?, FOLDER, permissions)?
            }
            New::Symlink { target } => {
                let host = self.destination(&entry, SYMLINK)?;
                host.insist(|| fs::symlinkat(target, &host.fd, name.as_bytes()))?;
                host.stat_of(name)?
            }
        };
        self.own_new_entry(link)?;
        self.enter(entry.folder.export, link, stat)
    }

    pub fn link(&mut self, id: NodeId, link: &Link) -> Result<EntryOut> {
        let entry = self.admit_entry(link, Act::Write)?;
        let node = self.nodes.get(id)?;
        if node.export != entry.folder.export || entry.is_guarded(node.stat.kind()) {
            return Err(Errno::XDEV);
        }
        let file = self.admit_hard_link(id)?;
        let host = &entry.folder.host;
        host.insist(|| sys::link(&file.fd, &host.fd, &link.name))?;
        let stat = file.restat()?;
        self.nodes.rebind(id, stat);
        self.own_new_link(id, link)?;
        self.enter(entry.folder.export, link, stat)
    }

    pub fn remove(&mut self, link: &Link, is_folder: bool) -> Result<()> {
        if is_folder && let Some(outcome) = self.remove_mount_point(link) {
            return outcome;
        }
        let entry = self.admit_entry(link, Act::Remove)?;
        let stat = entry.current()?.ok_or(Errno::NOENT)?;
        let doomed = self.prepare_removal(link, &stat)?;
        match (is_folder, stat.is_folder()) {
            (true, true) => self.remove_folder(&entry)?,
            (false, false) => self.remove_file(&entry, stat.kind())?,
            (true, false) => return Err(Errno::NOTDIR),
            (false, true) => return Err(Errno::ISDIR),
        }
        self.disown(link);
        self.forget_name(link, doomed);
        Ok(())
    }

    pub fn rename(&mut self, from: &Link, to: &Link, flags: u32) -> Result<()> {
        let flags = match flags {
            0 => RenameFlags::empty(),
            abi::RENAME_NOREPLACE => RenameFlags::NOREPLACE,
            abi::RENAME_EXCHANGE => RenameFlags::EXCHANGE,
            // The third flag, for a whiteout, makes a device node.
            _ => return Err(Errno::INVAL),
        };
        let is_exchange = flags == RenameFlags::EXCHANGE;
        if let Some(outcome) = self.rename_mount_point(from, to) {
            return outcome;
        }
        let source = self.admit_entry(from, Act::Remove)?;
        let target = self.admit_entry(to, if is_exchange { Act::Remove } else { Act::Replace })?;
        if source.folder.export != target.folder.export {
            return Err(Errno::XDEV);
        }
        let moving = source.current()?.ok_or(Errno::NOENT)?;
        let replaced = target.current()?;
        let doomed = match replaced {
            Some(_) if flags == RenameFlags::NOREPLACE => return Err(Errno::EXIST),
            Some(replaced) if replaced.identity == moving.identity => None,
            Some(replaced) if flags.is_empty() => self.prepare_removal(to, &replaced)?,
            _ => None,
        };
        let index = if moving.is_file() { self.unmask_index(&source, &target)? } else { None };
        self.move_file(&source, &target, (moving, replaced), flags)?;

        let moved = self.nodes.child(from);
        let displaced = self.nodes.child(to);
        // Two hard links to one file both stay.
        if moved == displaced && (moved.is_none() || source.current()?.is_some()) {
            return Ok(());
        }
        if !is_exchange {
            self.disown(to);
        }
        self.move_owners(from, to, is_exchange);
        self.forget_name(to, doomed);
        if let Some(moved) = moved {
            self.nodes.link(to.clone(), moved);
        }
        match displaced.filter(|_| is_exchange) {
            Some(displaced) => self.nodes.link(from.clone(), displaced),
            None => _ = self.nodes.unlink(from),
        }
        index.map_or(Ok(()), |written| self.mask_index(&target, &written))
    }

    fn move_file(
        &mut self,
        source: &Entry,
        target: &Entry,
        (moving, replaced): (Stat, Option<Stat>),
        flags: RenameFlags,
    ) -> Result<()> {
        let exchange = flags == RenameFlags::EXCHANGE;
        if !exchange && !moving.is_folder() && source.link != target.link {
            if replaced.is_some_and(|replaced| replaced.is_folder()) {
                return Err(Errno::ISDIR);
            }
            if target.is_guarded(moving.kind()) {
                // It takes several steps, so it could not be begun again.
                self.deferrable = None;
                return self.rename_guarded(source, target);
            }
        }
        let displaces_freely = replaced.is_none_or(|replaced| match exchange {
            true => moves_freely(&replaced, target, source),
            false => !target.is_guarded(replaced.kind()),
        });
        if !moves_freely(&moving, source, target) || !displaces_freely {
            return Err(Errno::XDEV);
        }
        if !exchange
            && matches!((&target.view, replaced), (View::Host, Some(stat)) if stat.is_folder())
            && !self.copies.names(&target.pin()?)?.is_empty()
        {
            return Err(Errno::NOTEMPTY);
        }
        self.record_move(source, target)?;
        match replaced {
            Some(_) if exchange => self.record_move(target, source)?,
            Some(old) if old.identity != moving.identity => self.record_loss(target, old.kind())?,
            _ => {}
        }
        let from = &source.folder.host;
        let to = &target.folder.host;
        let old = source.link.name.as_bytes();
        let new = target.link.name.as_bytes();
        from.insist(|| to.insist(|| fs::renameat_with(&from.fd, old, &to.fd, new, flags)))?;
        if moving.is_folder() || exchange {
            self.guard.expire_below(&[&source.host_path, &target.host_path]);
        }
        Ok(())
    }

    /// Takes hold of the file `stat` if the guest has it open, since its name `link` is about to
    /// go. Returns the file's node if this is its last name.
    fn prepare_removal(&mut self, link: &Link, stat: &Stat) -> Result<Option<NodeId>> {
        let Some(id) = self.nodes.child(link) else { return Ok(None) };
        let node = self.nodes.get(id)?;
        if node.stat.identity != stat.identity && !self.substitutes.includes(node.stat.identity) {
            return Ok(None);
        }
        if node.opens > 0 {
            self.descriptor(id, false)?;
        }
        self.own_changes.nodes.push(id);
        Ok((stat.is_folder() || stat.links <= 1).then_some(id))
    }

    fn forget_name(&mut self, link: &Link, doomed: Option<NodeId>) {
        self.nodes.unlink(link);
        if let Some(id) = doomed {
            self.nodes.bury(id);
        }
    }
}
