//! What is done to pinned files.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;

use rustix::fs::{self, AtFlags, CWD, OFlags, RenameFlags, Timestamps, XattrFlags};
use rustix::io::Errno;

use super::handle::{Entry, Handle, Target, reopen};
use super::host;
use crate::name::Name;
use crate::stat::{FIFO, FILE, FOLDER, KIND_MASK, SOCKET, SYMLINK};
use crate::{Result, errno};

// The guest's flags for `setxattr`.
const XATTR_CREATE: u32 = 1;
const XATTR_REPLACE: u32 = 2;

/// The entry of a file that is not open, once it is known to be still there.
fn confirmed(pinned: &impl Target) -> Result<Option<&Entry>> {
    pinned.by_name().map(|entry| entry.confirm().map(|_| entry)).transpose()
}

pub fn set_permissions(pinned: impl Target, permissions: u32) -> Result<()> {
    match confirmed(&pinned)? {
        Some(entry) => host::chmod_at(&entry.folder, &entry.name, host::mode(permissions)),
        None => fs::fchmod(&pinned, host::mode(permissions)),
    }
}

pub fn set_times(pinned: impl Target, times: &Timestamps) -> Result<()> {
    match confirmed(&pinned)? {
        Some(Entry { folder, name, .. }) => {
            fs::utimensat(folder, name.as_bytes(), times, AtFlags::SYMLINK_NOFOLLOW)
        }
        None => fs::futimens(&pinned, times),
    }
}

pub fn read_link(pinned: impl Target) -> Result<Vec<u8>> {
    let entry = confirmed(&pinned)?.filter(|entry| entry.identity.kind == SYMLINK);
    let Entry { folder, name, .. } = entry.ok_or(Errno::INVAL)?;
    Ok(fs::readlinkat(folder, name.as_bytes(), Vec::new())?.into_bytes())
}

pub fn link(pinned: &Handle, folder: &Handle, name: &Name) -> Result<()> {
    // HFS+ can link folders, which would give `.git` a name that no rule knows.
    if pinned.stat()?.is_folder() {
        return Err(Errno::PERM);
    }
    let old = pinned.locate()?;
    fs::linkat(&old.folder, old.name.as_bytes(), folder, name.as_bytes(), AtFlags::empty())?;
    match host::stat_at(folder, name)? {
        new if new.identity == old.identity => Ok(()),
        // The host has replaced the file in between.
        new => {
            let flags = if new.is_folder() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
            fs::unlinkat(folder, name.as_bytes(), flags).and(Err(Errno::STALE))
        }
    }
}

/// Makes a FIFO, a socket or an empty file.
pub fn make_node(folder: impl AsFd, name: &Name, mode: u32) -> Result<()> {
    let new = OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    match mode & KIND_MASK {
        FILE => fs::openat(folder, name.as_bytes(), new, host::mode(mode)).map(drop),
        FIFO => fs::mkfifoat(folder, name.as_bytes(), host::mode(mode)),
        SOCKET => make_socket(folder, name),
        _ => Err(Errno::PERM),
    }
}

/// Only `bind` makes a socket, and on macOS it follows a symlink at the name, out of the share if
/// need be. So the socket is made elsewhere and moved.
fn make_socket(folder: impl AsFd, name: &Name) -> Result<()> {
    let scratch = tempfile::tempdir_in("/tmp").map_err(errno)?;
    let path = scratch.path().join("socket");
    UnixListener::bind(&path).map_err(errno)?;
    match fs::renameat_with(CWD, &path, folder, name.as_bytes(), RenameFlags::NOREPLACE) {
        Err(Errno::XDEV) => Err(Errno::PERM),
        outcome => outcome,
    }
}

/// A file that has no name can never be given one here. Programs then make one that has a name.
pub fn unnamed_file(_folder: impl AsFd) -> Result<OwnedFd> {
    Err(Errno::NOTSUP)
}

/// Makes a file that is in no share.
pub fn memory_file() -> Result<OwnedFd> {
    tempfile::tempfile().map(Into::into).map_err(errno)
}

/// Only makes the file long enough: a copy-on-write filesystem cannot promise room.
pub fn allocate(file: impl Target, mode: u32, offset: u64, length: u64) -> Result<()> {
    if mode != 0 {
        return Err(Errno::NOTSUP);
    }
    let end = offset.checked_add(length).ok_or(Errno::FBIG)?;
    if end > file.stat()?.size { fs::ftruncate(file, end) } else { Ok(()) }
}

/// On hearing this, the guest's kernel copies by reading and writing.
pub fn copy_range(_: (impl AsFd, u64), _: (impl AsFd, u64), _length: usize) -> Result<usize> {
    Err(Errno::NOSYS)
}

/// As on Linux, only files and folders have the user's attributes.
fn for_xattrs(pinned: impl Target, otherwise: Errno) -> Result<OwnedFd> {
    match pinned.stat()?.kind() {
        FILE | FOLDER => reopen(pinned, false),
        _ => Err(otherwise),
    }
}

pub fn get_xattr(pinned: impl Target, name: &[u8], value: &mut [u8]) -> Result<usize> {
    fs::fgetxattr(for_xattrs(pinned, host::NO_XATTR)?, name, value)
}

pub fn list_xattrs(pinned: impl Target, names: &mut [u8]) -> Result<usize> {
    pinned.by_name().map_or_else(|| fs::flistxattr(&pinned, names), |_| Ok(0))
}

pub fn set_xattr(pinned: impl Target, name: &[u8], value: &[u8], flags: u32) -> Result<()> {
    let flags = match flags {
        0 => XattrFlags::empty(),
        XATTR_CREATE => XattrFlags::CREATE,
        XATTR_REPLACE => XattrFlags::REPLACE,
        _ => return Err(Errno::INVAL),
    };
    fs::fsetxattr(for_xattrs(pinned, Errno::PERM)?, name, value, flags)
}

pub fn remove_xattr(pinned: impl Target, name: &[u8]) -> Result<()> {
    fs::fremovexattr(for_xattrs(pinned, Errno::PERM)?, name)
}
