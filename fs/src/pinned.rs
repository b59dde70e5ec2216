//! A host file that is held by a descriptor, so that it stays the file that was checked.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, Dir, OFlags, Timespec, Timestamps};
use rustix::io::Errno;

use super::name::Name;
use super::stat::{FILE, SET_ID, SYMLINK, Stat, Time};
use super::sys::{self, Handle, Volume};
use super::{Result, errno};

#[derive(Clone, Debug)]
pub struct Pinned {
    pub fd: Handle,
    pub stat: Stat,
    volume: Volume,
    /// Whether its permissions may be widened for a moment.
    pub pliable: bool,
}

impl Pinned {
    /// Pins a folder that the host chose.
    pub fn root(path: &Path) -> Result<Self> {
        let fd = Handle::from(sys::open_root(path)?);
        let volume = Volume::of(&fd)?;
        Ok(Self { stat: volume.stat(&fd)?, fd, volume, pliable: true })
    }

    /// Wraps `fd`, which was found by way of this folder.
    pub fn wrap(&self, fd: impl Into<Handle>) -> Result<Self> {
        let fd = fd.into();
        Ok(Self { stat: self.volume.stat(&fd)?, fd, ..*self })
    }

    /// The file as it is now.
    pub fn restat(&self) -> Result<Stat> {
        self.volume.stat(&self.fd)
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

    /// Gives it the permissions and the times of `other`, less setuid and setgid.
    pub fn copy_metadata_of(&self, other: &Stat) -> Result<()> {
        if self.stat.kind() != SYMLINK {
            sys::set_permissions(&self.fd, other.permissions & !SET_ID)?;
        }
        let time = |time: Time| Timespec { tv_sec: time.seconds, tv_nsec: time.nanos.into() };
        let last_access = time(other.accessed);
        let last_modification = time(other.modified);
        sys::set_times(&self.fd, &Timestamps { last_access, last_modification })
    }

    pub fn stat_of(&self, name: &Name) -> Result<Stat> {
        self.insist(|| self.volume.stat_at(&self.fd, name))
    }

    /// Like [`stat_of`](Self::stat_of), where absence is no error.
    pub fn find(&self, name: &Name) -> Result<Option<Stat>> {
        match self.stat_of(name) {
            Err(Errno::NOENT) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    pub fn pin(&self, name: &Name) -> Result<Self> {
        self.wrap(self.insist(|| sys::pin(&self.fd, name))?).and_then(Self::entered)
    }

    /// Some hosts cannot work in a folder before they have opened it, for which it must be readable.
    fn entered(self) -> Result<Self> {
        if sys::is_open(&self.fd) || !self.stat.is_folder() {
            return Ok(self);
        }
        match self.insist(|| sys::reopen(&self.fd, false)) {
            Ok(fd) => self.wrap(fd),
            Err(_) => Ok(self),
        }
    }

    /// Pins the folder that `path` leads to from this one, by way of no link.
    pub fn descend(&self, path: &[Name]) -> Result<Self> {
        match path {
            [] => self.wrap(self.fd.clone()),
            _ => self.wrap(sys::pin_folder(&self.fd, path)?).and_then(Self::entered),
        }
    }

    pub fn names(&self) -> Result<Vec<Name>> {
        let mut names = Vec::new();
        for entry in Dir::new(self.insist(|| sys::reopen(&self.fd, false))?)? {
            names.extend(Name::new(entry?.file_name().to_bytes()));
        }
        Ok(names)
    }

    /// Makes the file `name`, which must not exist, and opens it for reading and writing.
    pub fn create(&self, name: &Name, permissions: u32) -> Result<OwnedFd> {
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::RDWR | OFlags::CLOEXEC;
        self.insist(|| fs::openat(&self.fd, name.as_bytes(), flags, sys::mode(permissions)))
    }

    pub fn remove(&self, name: &Name, is_folder: bool) -> Result<()> {
        let flags = if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        self.insist(|| fs::unlinkat(&self.fd, name.as_bytes(), flags))
    }

    /// Opens the file, if it is a regular one. To open a FIFO or a device could block, or worse.
    pub fn open(&self, writable: bool) -> Result<OwnedFd> {
        match self.stat.kind() {
            FILE => self.insist(|| sys::reopen(&self.fd, writable)),
            _ if self.stat.is_folder() => Err(Errno::ISDIR),
            _ => Err(Errno::INVAL),
        }
    }

    /// The whole of a file that is no longer than `limit`.
    pub fn contents(&self, limit: u64) -> Result<Vec<u8>> {
        if self.stat.size > limit {
            return Err(Errno::FBIG);
        }
        let mut bytes = Vec::new();
        File::from(self.open(false)?).take(limit).read_to_end(&mut bytes).map_err(errno)?;
        Ok(bytes)
    }
}

/// Makes `bytes` the whole contents of a file that was just opened.
pub fn fill(file: OwnedFd, bytes: &[u8]) -> Result<()> {
    fs::ftruncate(&file, 0)?;
    io::Write::write_all(&mut File::from(file), bytes).map_err(errno)
}
