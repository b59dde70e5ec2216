//! Pinning a file without `O_PATH`.
//!
//! A folder or a regular file is opened for reading. What cannot be opened, or must not be, is
//! held by its folder's descriptor, its name and its identity. A call on that checks the identity
//! and follows no link, so the worst that a race can do is to reach another file of the same name
//! in the same folder, for which the same rules hold.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{self, CWD, Mode, OFlags, SeekFrom};
use rustix::io::{Errno, fcntl_dupfd_cloexec};

use super::host;
use crate::Result;
use crate::name::{self, NAME_MAX, Name};
use crate::stat::{FILE, FOLDER, Identity, Stat};

/// `NONBLOCK` and `NOCTTY` are for when the host has just swapped the file for something else.
const CAREFULLY: OFlags = OFlags::NONBLOCK.union(OFlags::NOCTTY).union(OFlags::CLOEXEC);
const AS_FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);
const PATH_MAX: usize = 1024;

/// A pinned file.
#[derive(Clone, Debug)]
pub struct Handle {
    /// Unless the file is open, this is `/dev/null`, which leads nowhere.
    fd: Arc<OwnedFd>,
    is_open: bool,
    entry: Option<Entry>,
}

/// Where a file was found.
#[derive(Clone, Debug)]
pub struct Entry {
    pub(super) folder: Arc<OwnedFd>,
    pub(super) name: Name,
    pub(super) identity: Identity,
}

impl Entry {
    /// The file as it is now, if it is still there.
    pub(super) fn confirm(&self) -> Result<Stat> {
        match host::stat_at(&self.folder, &self.name) {
            Ok(stat) if stat.identity == self.identity => Ok(stat),
            Ok(_) | Err(Errno::NOENT) => Err(Errno::STALE),
            error => error,
        }
    }

    fn open(&self, access: OFlags) -> Result<OwnedFd> {
        let flags = access | OFlags::NOFOLLOW | CAREFULLY;
        fs::openat(&self.folder, self.name.as_bytes(), flags, Mode::empty())
    }
}

impl From<OwnedFd> for Handle {
    fn from(fd: OwnedFd) -> Self {
        Self { fd: fd.into(), is_open: true, entry: None }
    }
}

impl AsFd for Handle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// A pinned file, or one that was just made.
pub trait Target: AsFd {
    fn handle(&self) -> Option<&Handle>;

    /// Its entry, if it is not open.
    fn by_name(&self) -> Option<&Entry> {
        self.handle().filter(|handle| !handle.is_open)?.entry.as_ref()
    }

    fn stat(&self) -> Result<Stat> {
        self.by_name().map_or_else(|| host::stat(self.as_fd()), Entry::confirm)
    }

    /// A name that it has now. The host's answer is only a hint, until it is confirmed.
    fn locate(&self) -> Result<Entry> {
        match self.handle().and_then(|handle| handle.entry.clone()) {
            Some(entry) if entry.confirm().is_ok() || self.by_name().is_some() => {
                entry.confirm().map(|_| entry)
            }
            _ => {
                let path = host::path_of(self.as_fd())?;
                let identity = self.stat()?.identity;
                let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::STALE)?;
                let folder = host::open_by_no_link(CWD, folder.as_os_str().as_bytes(), AS_FOLDER)?;
                let name = Name::new(name.as_bytes())?;
                let entry = Entry { folder: folder.into(), name, identity };
                entry.confirm().map(|_| entry)
            }
        }
    }
}

impl Target for Handle {
    fn handle(&self) -> Option<&Handle> {
        Some(self)
    }
}

impl Target for OwnedFd {
    fn handle(&self) -> Option<&Handle> {
        None
    }
}

impl<T: Target> Target for &T {
    fn handle(&self) -> Option<&Handle> {
        T::handle(self)
    }
}

/// The traits of the filesystem that an export is on, none of which matter here.
#[derive(Clone, Copy, Debug)]
pub struct Volume;

impl Volume {
    pub fn of(_folder: impl AsFd) -> Result<Self> {
        Ok(Self)
    }

    pub fn stat(self, file: &Handle) -> Result<Stat> {
        file.stat()
    }

    pub fn stat_at(self, folder: &Handle, name: &Name) -> Result<Stat> {
        host::stat_at(entered(folder)?, name)
    }
}

/// Whether the descriptor is the file's own. That of a folder which may not be read is not.
pub fn is_open(pinned: &Handle) -> bool {
    pinned.is_open
}

fn entered(folder: &Handle) -> Result<&Arc<OwnedFd>> {
    match folder.by_name() {
        None => Ok(&folder.fd),
        Some(entry) if entry.identity.kind == FOLDER => Err(Errno::ACCESS),
        Some(_) => Err(Errno::NOTDIR),
    }
}

pub fn open_root(path: &Path) -> Result<OwnedFd> {
    fs::open(path, AS_FOLDER | OFlags::NOFOLLOW, Mode::empty())
}

/// Pins the folder that `path` leads to from `root`, by way of no link. No name is `..`, so the
/// way stays beneath `root`.
pub fn pin_folder(root: &Handle, path: &[Name]) -> Result<Handle> {
    let mut folder = root.clone();
    let leap = |from: &Handle, part: &[Name]| {
        host::open_by_no_link(entered(from)?.as_fd(), &name::join(part), AS_FOLDER)
    };
    // Most paths fit in one call.
    let is_short = path.iter().map(|name| name.as_bytes().len() + 1).sum::<usize>() <= PATH_MAX;
    for part in path.chunks(if is_short { PATH_MAX } else { PATH_MAX / (NAME_MAX + 1) }) {
        folder = match (leap(&folder, part), part) {
            (Err(Errno::ACCESS), [last]) => closed_folder(&folder, last)?,
            (Err(Errno::ACCESS), [above @ .., last]) => {
                closed_folder(&leap(&folder, above)?.into(), last)?
            }
            (outcome, _) => outcome?.into(),
        };
    }
    Ok(folder)
}

fn closed_folder(parent: &Handle, name: &Name) -> Result<Handle> {
    let folder = pin(parent, name)?;
    if folder.stat()?.is_folder() { Ok(folder) } else { Err(Errno::NOTDIR) }
}

pub fn pin(folder: &Handle, name: &Name) -> Result<Handle> {
    let folder = entered(folder)?.clone();
    let identity = host::stat_at(&folder, name)?.identity;
    let mut entry = Entry { folder, name: name.clone(), identity };
    let opened = match identity.kind {
        FILE | FOLDER => entry.open(OFlags::RDONLY),
        _ => Err(Errno::PERM),
    };
    let (fd, is_open) = match opened {
        Err(Errno::ACCESS | Errno::PERM) => {
            (fs::open("/dev/null", OFlags::CLOEXEC, Mode::empty())?, false)
        }
        outcome => (outcome?, true),
    };
    if is_open {
        // The host may have replaced the file in between.
        entry.identity = host::stat(&fd)?.identity;
    }
    Ok(Handle { fd: fd.into(), is_open, entry: Some(entry) })
}

/// Opens a pinned file, which the caller knows to be a regular file or a folder. The result may
/// share its position with the pin, from which nothing reads at a position.
pub fn reopen(pinned: impl Target, writable: bool) -> Result<OwnedFd> {
    if pinned.by_name().is_none() && (!writable || fs::fcntl_getfl(&pinned)?.contains(OFlags::RDWR))
    {
        let copy = fcntl_dupfd_cloexec(&pinned, 0)?;
        return fs::seek(&copy, SeekFrom::Start(0)).map(|_| copy);
    }
    let entry = pinned.locate()?;
    let file = entry.open(if writable { OFlags::RDWR } else { OFlags::RDONLY })?;
    if host::stat(&file)?.identity == entry.identity { Ok(file) } else { Err(Errno::STALE) }
}
