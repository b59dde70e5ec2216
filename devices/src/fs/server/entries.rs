//! Making, removing and renaming the entries of folders.

use rustix::fs::{self, AtFlags, Mode, RenameFlags};
use rustix::io::Errno;

use super::Server;
use super::attributes::safe_permissions;
use super::resolve::Pinned;
use crate::fs::abi::{self, EntryOut};
use crate::fs::nodes::{Link, NodeId};
use crate::fs::stat::{FIFO, FILE, KIND_MASK, SOCKET, Stat};
use crate::fs::{Result, sys};

const SET_GID: u32 = 0o2000;

/// What to make.
#[derive(Clone, Copy)]
pub enum New<'a> {
    Node { mode: u32 },
    Folder { mode: u32 },
    Symlink { target: &'a [u8] },
}

/// Gives a new file the permissions that the umask of this process may have cut down.
pub fn undo_umask(file: &Pinned, permissions: u32) -> Result<Stat> {
    let wanted =
        permissions | if file.stat.is_folder() { file.stat.permissions & SET_GID } else { 0 };
    // Some filesystems have no modes to set, and the file is there all the same.
    if file.stat.permissions == wanted || sys::set_permissions(&file.fd, wanted).is_err() {
        return Ok(file.stat);
    }
    file.volume.stat(&file.fd)
}

impl Server {
    pub fn make(&mut self, link: &Link, new: New<'_>) -> Result<EntryOut> {
        let folder = self.admit_entry(link)?;
        let (host, name) = (&folder.host, &link.name);
        let stat = match new {
            New::Node { mode } => {
                let (kind, permissions) = (mode & KIND_MASK, safe_permissions(mode, false));
                if !matches!(kind, FILE | FIFO | SOCKET) {
                    return Err(Errno::PERM);
                }
                host.insist(|| sys::make_node(&host.fd, name, kind | permissions))?;
                made(host.pin(name)?, kind, permissions)?
            }
            New::Folder { mode } => {
                let permissions = safe_permissions(mode, true);
                let mode = Mode::from_raw_mode(permissions);
                host.insist(|| fs::mkdirat(&host.fd, name.as_bytes(), mode))?;
                made(host.pin(name)?, crate::fs::stat::FOLDER, permissions)?
            }
            New::Symlink { target } => {
                host.insist(|| fs::symlinkat(target, &host.fd, name.as_bytes()))?;
                host.stat_of(name)?
            }
        };
        self.enter(folder.export, link, stat)
    }

    pub fn link(&mut self, id: NodeId, link: &Link) -> Result<EntryOut> {
        let folder = self.admit_entry(link)?;
        if self.nodes.get(id)?.export != folder.export {
            return Err(Errno::XDEV);
        }
        let file = self.admit_metadata(id)?;
        folder.host.insist(|| sys::link(&file.fd, &folder.host.fd, &link.name))?;
        let stat = file.volume.stat(&file.fd)?;
        self.nodes.rebind(id, stat);
        self.enter(folder.export, link, stat)
    }

    pub fn remove(&mut self, link: &Link, is_folder: bool) -> Result<()> {
        let host = self.admit_entry(link)?.host;
        let doomed = self.prepare_removal(link, &host)?;
        let flags = if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        host.insist(|| fs::unlinkat(&host.fd, link.name.as_bytes(), flags))?;
        self.record_removal(link, doomed);
        Ok(())
    }

    pub fn rename(&mut self, from: &Link, to: &Link, flags: u32) -> Result<()> {
        let host_flags = match flags {
            0 => RenameFlags::empty(),
            abi::RENAME_NOREPLACE => RenameFlags::NOREPLACE,
            abi::RENAME_EXCHANGE => RenameFlags::EXCHANGE,
            // The third flag, for a whiteout, makes a device node.
            _ => return Err(Errno::INVAL),
        };
        let (source, target) = (self.admit_entry(from)?, self.admit_entry(to)?);
        if source.export != target.export {
            return Err(Errno::XDEV);
        }
        let (source, target) = (source.host, target.host);
        let doomed = if flags == 0 { self.prepare_removal(to, &target)? } else { None };
        let (old, new) = (from.name.as_bytes(), to.name.as_bytes());
        let rename = || fs::renameat_with(&source.fd, old, &target.fd, new, host_flags);
        source.insist(|| target.insist(rename))?;

        let (moved, displaced) = (self.nodes.child(from), self.nodes.child(to));
        if moved == displaced {
            return Ok(());
        }
        self.record_removal(to, doomed);
        if let Some(moved) = moved {
            self.nodes.link(to.clone(), moved);
        }
        match displaced.filter(|_| flags == abi::RENAME_EXCHANGE) {
            Some(displaced) => self.nodes.link(from.clone(), displaced),
            None => drop(self.nodes.unlink(from)),
        }
        Ok(())
    }

    /// Takes hold of the file at `link` if the guest has it open, since its name is about to go.
    /// Returns the file's node if this is its last name.
    fn prepare_removal(&mut self, link: &Link, folder: &Pinned) -> Result<Option<NodeId>> {
        let Some(id) = self.nodes.child(link) else { return Ok(None) };
        let Ok(stat) = folder.stat_of(&link.name) else { return Ok(None) };
        let node = self.nodes.get(id)?;
        if node.stat.identity != stat.identity {
            return Ok(None);
        }
        if node.opens > 0 {
            self.descriptor(id, false)?;
        }
        Ok((stat.is_folder() || stat.links <= 1).then_some(id))
    }

    fn record_removal(&mut self, link: &Link, doomed: Option<NodeId>) {
        self.nodes.unlink(link);
        if let Some(id) = doomed {
            self.nodes.retire(id);
            if let Ok(node) = self.nodes.get_mut(id) {
                node.stat.links = 0;
            }
        }
    }
}

/// Finishes a file that was made by name, unless the host has already put another there.
fn made(file: Pinned, kind: u32, permissions: u32) -> Result<Stat> {
    if file.stat.kind() == kind { undo_umask(&file, permissions) } else { Err(Errno::EXIST) }
}
