//! The calls that only macOS has.

mod stream;

use std::ffi::{CString, OsString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;

pub use self::stream::Stream;
use crate::Result;
use crate::name::Name;
use crate::stat::{Identity, KIND_MASK, Stat, Time};

pub const NO_XATTR: Errno = Errno::NOATTR;

/// Folders below which a path does not resolve to the usual one, so that no rule would know it.
/// `/System/Volumes/Data` has every home again, by a firmlink; the others are the kernel's prefixes.
pub const SIDE_DOORS: [&str; 4] = ["/System", "/.nofollow", "/.resolve", "/.vol"];

/// Fails with `ELOOP` at a symlink anywhere in the path. It cannot go with `O_NOFOLLOW`.
const NOFOLLOW_ANY: OFlags = OFlags::from_bits_retain(libc::O_NOFOLLOW_ANY.cast_unsigned());

pub fn mode(permissions: u32) -> Mode {
    Mode::from_raw_mode((permissions & 0o7777) as u16)
}

pub fn stat(file: impl AsFd) -> Result<Stat> {
    fs::fstat(file).map(convert)
}

pub fn stat_at(folder: impl AsFd, name: &Name) -> Result<Stat> {
    fs::statat(folder, name.as_bytes(), AtFlags::SYMLINK_NOFOLLOW).map(convert)
}

fn convert(raw: fs::Stat) -> Stat {
    let time = |seconds, nanos| Time { seconds, nanos: u32::try_from(nanos).unwrap_or(0) };
    Stat {
        identity: Identity {
            // As `MetadataExt::dev` widens it.
            device: i64::from(raw.st_dev).cast_unsigned(),
            inode: raw.st_ino,
            // APFS never reuses an inode number, and moves a birth back to any earlier mtime.
            birth: Time::default(),
            kind: u32::from(raw.st_mode) & KIND_MASK,
        },
        permissions: u32::from(raw.st_mode) & !KIND_MASK,
        links: raw.st_nlink.into(),
        size: raw.st_size.cast_unsigned(),
        blocks: raw.st_blocks.cast_unsigned(),
        accessed: time(raw.st_atime, raw.st_atime_nsec),
        modified: time(raw.st_mtime, raw.st_mtime_nsec),
        changed: time(raw.st_ctime, raw.st_ctime_nsec),
    }
}

pub fn open_by_no_link(base: BorrowedFd<'_>, path: &[u8], flags: OFlags) -> Result<OwnedFd> {
    fs::openat(base, path, flags | NOFOLLOW_ANY, Mode::empty())
}

pub fn chmod_at(folder: impl AsFd, name: &Name, mode: Mode) -> Result<()> {
    fs::chmodat(folder, name.as_bytes(), mode, AtFlags::SYMLINK_NOFOLLOW)
}

pub fn path_of(file: BorrowedFd<'_>) -> Result<PathBuf> {
    Ok(OsString::from_vec(fs::getpath(file)?.into_bytes()).into())
}

/// What getattrlist(2) returns for `ATTR_CMN_NAME`: up to 255 characters of UTF-8, and a NUL.
#[repr(C)]
struct NameReply {
    len: u32,
    place: libc::attrreference_t,
    text: [u8; 3 * 255 + 1],
}

/// Whether `name` finds an entry of `folder` only because the volume ignores case, or Unicode's
/// normal forms. Changes to the entry are reported under its own spelling.
pub fn is_alias(folder: impl AsFd, name: &Name) -> bool {
    let Ok(asked) = CString::new(name.as_bytes()) else { return false };
    // SAFETY: both are plain numbers, for which zero is valid.
    let (mut wanted, mut reply): (libc::attrlist, NameReply) = unsafe { std::mem::zeroed() };
    (wanted.bitmapcount, wanted.commonattr) = (libc::ATTR_BIT_MAP_COUNT, libc::ATTR_CMN_NAME);
    // SAFETY: the pointers are to live values, and no more than the given size is written.
    let status = unsafe {
        libc::getattrlistat(
            folder.as_fd().as_raw_fd(),
            asked.as_ptr(),
            (&raw mut wanted).cast(),
            (&raw mut reply).cast(),
            size_of::<NameReply>(),
            libc::FSOPT_NOFOLLOW.into(),
        )
    };
    // The only attribute of variable length follows its reference directly.
    status == 0 && !reply.text.starts_with(asked.as_bytes_with_nul())
}

/// Makes `name` a copy of `file` that shares its blocks, on a filesystem that can.
pub fn clone_file(file: impl AsFd, folder: impl AsFd, name: &Name) -> Result<()> {
    fs::fclonefileat(file, folder, name.as_bytes(), fs::CloneFlags::NOOWNERCOPY)
}
