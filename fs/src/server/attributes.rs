//! Modes, times, link targets and extended attributes.

use rustix::fs::{self, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT};
use rustix::io::Errno;

use super::leases::FOR_GOOD;
use super::{PAGE_SIZE, Server};
use crate::abi::{self, set};
use crate::nodes::{NodeId, ROOT};
use crate::stat::{FOLDER, Identity, SET_ID, SYMLINK, Stat};
use crate::{Result, sys};

/// The other namespaces hold capabilities, ACLs and labels, which mean something to the host.
const XATTR_NAMESPACE: &[u8] = b"user.";
const XATTR_MAX: usize = 64 * 1024;

/// The bits of `mode` that the guest may set. On a folder, setgid grants nothing.
pub fn safe_permissions(mode: u32, is_folder: bool) -> u32 {
    mode & 0o7777 & !if is_folder { 0 } else { SET_ID }
}

fn check_namespace(name: &[u8]) -> Result<()> {
    if name.starts_with(XATTR_NAMESPACE) { Ok(()) } else { Err(Errno::NOTSUP) }
}

fn time(valid: u32, (given, now): (u32, u32), seconds: i64, nanos: u32) -> Timespec {
    match (valid & given != 0, valid & now != 0) {
        (_, true) => Timespec { tv_sec: 0, tv_nsec: UTIME_NOW },
        (true, _) => Timespec { tv_sec: seconds, tv_nsec: nanos.into() },
        _ => Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
    }
}

impl Server {
    /// The guest sees one device, so inode numbers from the others are moved out of the way.
    pub(super) fn inode_number(&self, identity: Identity) -> u64 {
        let distance = identity.device ^ self.home_device;
        identity.inode ^ (distance.wrapping_mul(0x9e37_79b9_7f4a_7c15) & !0 << 40)
    }

    pub(super) fn attr(&self, stat: &Stat) -> abi::Attr {
        abi::Attr {
            ino: self.inode_number(stat.identity),
            size: stat.size,
            blocks: stat.blocks,
            atime: stat.accessed.seconds,
            mtime: stat.modified.seconds,
            ctime: stat.changed.seconds,
            atime_nanos: stat.accessed.nanos,
            mtime_nanos: stat.modified.nanos,
            ctime_nanos: stat.changed.nanos,
            mode: stat.kind() | stat.permissions,
            nlink: stat.links,
            uid: self.owner.uid,
            gid: self.owner.gid,
            blksize: PAGE_SIZE,
            ..Default::default()
        }
    }

    pub fn getattr(&mut self, id: NodeId) -> Result<abi::AttrOut> {
        if id == ROOT {
            let attr =
                abi::Attr { ino: ROOT, mode: FOLDER | 0o555, nlink: 2, ..Default::default() };
            return Ok(abi::AttrOut { attr, valid: FOR_GOOD, ..Default::default() });
        }
        let node = self.nodes.get(id)?;
        let known = node.stat;
        let is_mount_point = node.stat.is_imaginary() && !node.links().is_empty();
        let stat = match self.pin(id) {
            Ok(file) => Stat { identity: known.identity, ..file.stat },
            // What the guest has removed may still be its working folder, or an open FIFO.
            Err(_) if known.links == 0 || is_mount_point => known,
            Err(error) => return Err(error),
        };
        self.nodes.get_mut(id)?.stat = stat;
        let (attr, valid) = self.leased_attr(id)?;
        Ok(abi::AttrOut { attr, valid, ..Default::default() })
    }

    pub fn setattr(&mut self, id: NodeId, new: &abi::SetattrIn) -> Result<abi::AttrOut> {
        self.admit_owner(id)?;
        if new.valid & set::SIZE != 0 {
            fs::ftruncate(self.admit_contents(id, new.size..u64::MAX)?.fd, new.size)?;
        }
        if new.valid & (set::UID | set::GID) != 0 {
            self.chown(id, new)?;
        }
        if new.valid & (set::MODE | set::ATIME | set::MTIME) == 0 {
            return self.getattr(id);
        }
        let is_touch = new.valid & (set::MODE | set::MTIME_NOW) == set::MTIME_NOW;
        let file = self.admit_metadata(id, is_touch)?;
        if new.valid & set::MODE != 0 {
            if file.stat.kind() == SYMLINK {
                return Err(Errno::NOTSUP);
            }
            sys::set_permissions(&file.fd, safe_permissions(new.mode, file.stat.is_folder()))?;
        }
        if new.valid & (set::ATIME | set::MTIME) != 0 {
            let access = (set::ATIME, set::ATIME_NOW);
            let modification = (set::MTIME, set::MTIME_NOW);
            let times = Timestamps {
                last_access: time(new.valid, access, new.atime, new.atime_nanos),
                last_modification: time(new.valid, modification, new.mtime, new.mtime_nanos),
            };
            sys::set_times(&file.fd, &times)?;
        }
        self.getattr(id)
    }

    pub fn read_link(&mut self, id: NodeId) -> Result<Vec<u8>> {
        sys::read_link(self.pin(id)?.fd)
    }

    pub fn statfs(&mut self, id: NodeId) -> Result<abi::StatfsOut> {
        let export = if id == ROOT { self.exports.first() } else { Some(self.export_of(id)?) };
        let Some(export) = export else { return Ok(abi::StatfsOut::default()) };
        let host = fs::fstatvfs(&export.root.fd)?;
        let narrow = |value: u64| u32::try_from(value).map_err(|_| Errno::OVERFLOW);
        Ok(abi::StatfsOut {
            blocks: host.f_blocks,
            free: host.f_bfree,
            available: host.f_bavail,
            files: host.f_files,
            free_files: host.f_ffree,
            block_size: narrow(host.f_bsize)?,
            name_max: narrow(host.f_namemax)?,
            fragment_size: narrow(host.f_frsize)?,
            unused: [0; 7],
        })
    }

    pub fn get_xattr(&mut self, id: NodeId, name: &[u8]) -> Result<Vec<u8>> {
        check_namespace(name)?;
        let file = self.pin(id)?;
        let mut value = vec![0; XATTR_MAX];
        let len = file.insist(|| sys::get_xattr(&file.fd, name, &mut value))?;
        value.truncate(len);
        Ok(value)
    }

    pub fn list_xattrs(&mut self, id: NodeId) -> Result<Vec<u8>> {
        if id == ROOT {
            return Ok(Vec::new());
        }
        let mut names = vec![0; XATTR_MAX];
        let len = sys::list_xattrs(self.pin(id)?.fd, &mut names)?;
        names.truncate(len);
        let names = names.split_inclusive(|&byte| byte == 0);
        Ok(names.filter(|name| check_namespace(name).is_ok()).flatten().copied().collect())
    }

    pub fn set_xattr(&mut self, id: NodeId, name: &[u8], value: &[u8], flags: u32) -> Result<()> {
        check_namespace(name)?;
        let file = self.admit_metadata(id, false)?;
        file.insist(|| sys::set_xattr(&file.fd, name, value, flags))
    }

    pub fn remove_xattr(&mut self, id: NodeId, name: &[u8]) -> Result<()> {
        check_namespace(name)?;
        let file = self.admit_metadata(id, false)?;
        file.insist(|| sys::remove_xattr(&file.fd, name))
    }
}
