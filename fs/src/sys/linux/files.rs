//! Files on a Linux host.
//!
//! A file is first *pinned* with `O_PATH`, which follows no link, needs no permission, and does
//! not open a FIFO or a device. Calls that take no such descriptor reach it through `/proc`, so
//! the file that was checked is the file that is used.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{
    self, AtFlags, CWD, FallocateFlags, FileType, MemfdFlags, Mode, OFlags, ResolveFlags,
    StatxFlags, StatxTimestamp, Timestamps, XattrFlags,
};
use rustix::io::Errno;

use crate::Result;
use crate::name::{self, NAME_MAX, Name};
use crate::stat::{Identity, KIND_MASK, Stat, Time};

const PIN: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
const PATH_MAX: usize = 4096;

/// Folders below which a path does not resolve to the usual one, so that no rule would know it.
pub const SIDE_DOORS: [&str; 0] = [];

/// A pinned file.
pub type Handle = Arc<OwnedFd>;

/// The traits of the filesystem that an export is on.
#[derive(Clone, Copy, Debug)]
pub struct Volume {
    keeps_birth: bool,
}

impl Volume {
    pub fn of(folder: impl AsFd) -> Result<Self> {
        // overlayfs gives a file a new birth when it is first changed.
        Ok(Self { keeps_birth: fs::fstatfs(folder)?.f_type != libc::OVERLAYFS_SUPER_MAGIC })
    }

    pub fn stat(self, file: impl AsFd) -> Result<Stat> {
        self.statx(file, b"")
    }

    pub fn stat_at(self, folder: impl AsFd, name: &Name) -> Result<Stat> {
        self.statx(folder, name.as_bytes())
    }

    fn statx(self, base: impl AsFd, name: &[u8]) -> Result<Stat> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
        let raw = fs::statx(base, name, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?;
        let time = |time: StatxTimestamp| Time { seconds: time.tv_sec, nanos: time.tv_nsec };
        let has_birth = self.keeps_birth && raw.stx_mask & StatxFlags::BTIME.bits() != 0;
        Ok(Stat {
            identity: Identity {
                device: fs::makedev(raw.stx_dev_major, raw.stx_dev_minor),
                inode: raw.stx_ino,
                birth: if has_birth { time(raw.stx_btime) } else { Time::default() },
                kind: u32::from(raw.stx_mode) & KIND_MASK,
            },
            permissions: u32::from(raw.stx_mode) & !KIND_MASK,
            links: raw.stx_nlink,
            size: raw.stx_size,
            blocks: raw.stx_blocks,
            accessed: time(raw.stx_atime),
            modified: time(raw.stx_mtime),
            changed: time(raw.stx_ctime),
        })
    }
}

/// The number by which the guest knows `error`.
pub fn guest_errno(error: Errno) -> i32 {
    error.raw_os_error()
}

pub fn mode(permissions: u32) -> Mode {
    Mode::from_raw_mode(permissions)
}

/// Whether the descriptor is the file's own, as a pin always is here.
pub fn is_open(_pinned: &Handle) -> bool {
    true
}

/// Whether `name` is known to find an entry of `folder` that is spelt otherwise. Linux does not say.
pub fn is_alias(_folder: impl AsFd, _name: &Name) -> bool {
    false
}

pub fn through_proc(file: impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}

pub fn open_root(path: &Path) -> Result<OwnedFd> {
    fs::open(path, PIN | OFlags::DIRECTORY, Mode::empty())
}

/// Pins the folder that `path` leads to from `root`, by way of no link.
pub fn pin_folder(root: impl AsFd, path: &[Name]) -> Result<OwnedFd> {
    let mut folder: Option<OwnedFd> = None;
    for part in path.chunks(PATH_MAX / (NAME_MAX + 1)) {
        let base = folder.as_ref().map_or(root.as_fd(), AsFd::as_fd);
        let flags = PIN | OFlags::DIRECTORY;
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        folder = Some(fs::openat2(base, name::join(part), flags, Mode::empty(), resolve)?);
    }
    folder.ok_or(Errno::INVAL)
}

pub fn pin(folder: impl AsFd, name: &Name) -> Result<OwnedFd> {
    fs::openat(folder, name.as_bytes(), PIN, Mode::empty())
}

/// Opens a pinned file, which the caller knows to be a regular file or a folder.
pub fn reopen(pinned: impl AsFd, writable: bool) -> Result<OwnedFd> {
    let access = if writable { OFlags::RDWR } else { OFlags::RDONLY };
    // Without `NONBLOCK`, a lease that another process holds would stall the device.
    fs::open(through_proc(&pinned), access | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
}

pub fn set_permissions(pinned: impl AsFd, permissions: u32) -> Result<()> {
    fs::chmod(through_proc(&pinned), Mode::from_raw_mode(permissions))
}

pub fn set_times(pinned: impl AsFd, times: &Timestamps) -> Result<()> {
    fs::utimensat(CWD, through_proc(&pinned), times, AtFlags::empty())
}

pub fn read_link(pinned: impl AsFd) -> Result<Vec<u8>> {
    Ok(fs::readlinkat(pinned, "", Vec::new())?.into_bytes())
}

pub fn link(pinned: impl AsFd, folder: impl AsFd, name: &Name) -> Result<()> {
    fs::linkat(CWD, through_proc(&pinned), folder, name.as_bytes(), AtFlags::SYMLINK_FOLLOW)
}

/// Makes a FIFO, a socket or an empty file.
pub fn make_node(folder: impl AsFd, name: &Name, mode: u32) -> Result<()> {
    let kind = FileType::from_raw_mode(mode);
    let permissions = Mode::from_raw_mode(mode);
    fs::mknodat(folder, name.as_bytes(), kind, permissions, 0)
}

/// Makes a file with no name, which can be given one in the filesystem of `folder`.
pub fn unnamed_file(folder: impl AsFd) -> Result<OwnedFd> {
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    fs::openat(folder, ".", flags, Mode::RUSR | Mode::WUSR)
}

/// Makes a file that is in no filesystem.
pub fn memory_file() -> Result<OwnedFd> {
    fs::memfd_create("clawk-unlinked", MemfdFlags::CLOEXEC)
}

pub fn allocate(file: impl AsFd, mode: u32, offset: u64, length: u64) -> Result<()> {
    fs::fallocate(file, FallocateFlags::from_bits(mode).ok_or(Errno::NOTSUP)?, offset, length)
}

pub fn copy_range(from: (impl AsFd, u64), to: (impl AsFd, u64), length: usize) -> Result<usize> {
    let (from, mut from_offset) = from;
    let (to, mut to_offset) = to;
    fs::copy_file_range(from, Some(&mut from_offset), to, Some(&mut to_offset), length)
}

pub fn get_xattr(pinned: impl AsFd, name: &[u8], value: &mut [u8]) -> Result<usize> {
    fs::getxattr(through_proc(&pinned), name, value)
}

pub fn list_xattrs(pinned: impl AsFd, names: &mut [u8]) -> Result<usize> {
    fs::listxattr(through_proc(&pinned), names)
}

pub fn set_xattr(pinned: impl AsFd, name: &[u8], value: &[u8], flags: u32) -> Result<()> {
    let flags = XattrFlags::from_bits(flags).ok_or(Errno::INVAL)?;
    fs::setxattr(through_proc(&pinned), name, value, flags)
}

pub fn remove_xattr(pinned: impl AsFd, name: &[u8]) -> Result<()> {
    fs::removexattr(through_proc(&pinned), name)
}

/// Makes `name` a copy of `file` that shares its blocks, on a filesystem that can.
pub fn clone_file(file: impl AsFd, folder: impl AsFd, name: &Name) -> Result<()> {
    let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
    let copy = fs::openat(&folder, name.as_bytes(), flags, Mode::RUSR | Mode::WUSR)?;
    fs::ioctl_ficlone(copy, file)
        .inspect_err(|_| _ = fs::unlinkat(folder, name.as_bytes(), AtFlags::empty()))
}
