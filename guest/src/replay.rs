//! Replays the host's changes to shared folders, so that this kernel hears of them.
//!
//! Each change is made again here, with the system call that would have made it. The file server
//! knows this thread, and answers it without touching the host. The kernel then updates its caches
//! and raises inotify events, which virtio-fs has no other way to bring about.
//!
//! A change is read from an extended attribute of the device's root. It is the number of changes
//! that wait behind it (4 bytes, little-endian), a letter, and one or two paths with a NUL between.
//!
//! When many wait, the server is told which files are watched. It then has the kernel only forget
//! the others, a folder at a time.

use std::cell::{Cell, RefCell};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{
    self, AtFlags, FileType, Mode, OFlags, RawDir, ResolveFlags, SeekFrom, StatxFlags, Timespec,
    Timestamps, UTIME_NOW, UTIME_OMIT, XattrFlags,
};
use rustix::io::{Errno, Result};

use crate::watchers::{KernelThreads, watched_inodes};

const NEXT: &str = "trusted.clawk.next";
const PAUSE: &str = "trusted.clawk.pause";
const WATCHED: &str = "trusted.clawk.watched";
const REGROUP: &str = "trusted.clawk.regroup";
/// Replaying this many changes takes about as long as looking for watchers.
const MANY: u32 = 16;
/// From this position, a folder lists the names that are to be forgotten.
const STALE_NAMES: u64 = 1 << 62;
/// Two paths of `PATH_MAX`, and what comes before them.
const MAX_CHANGE: usize = 2 * 4096 + 8;

const NOW: Timespec = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
const UNCHANGED: Timespec = Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT };

/// The guest's half of keeping shares coherent. It must run as root.
pub struct Replayer {
    root: OwnedFd,
    /// How many changes were left by the last regrouping, and have yet to be replayed. `None` just
    /// after it, when that is not known.
    regrouped: Cell<Option<u32>>,
    kernel_threads: RefCell<KernelThreads>,
}

impl Replayer {
    /// Takes the folder where the whole device is mounted, read-write. From here on the server
    /// lets the kernel cache, and relies on changes being replayed.
    pub fn start(mount: &Path) -> io::Result<Self> {
        let root = fs::open(mount, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        let replayer =
            Self { root, regrouped: Cell::new(Some(0)), kernel_threads: RefCell::default() };
        replayer.settle();
        Ok(replayer)
    }

    /// Replays at most `limit` changes, and says whether more may wait.
    pub fn replay(&self, limit: u64) -> bool {
        let more = (0..limit).all(|_| self.replay_one().is_some());
        if more {
            self.pause();
        }
        more
    }

    fn pause(&self) {
        let _ = fs::fgetxattr(&self.root, PAUSE, &mut [0; 1]);
    }

    /// Replays all that the host has changed so far, and ends even if the host goes on. Says
    /// whether later changes may wait.
    pub fn settle(&self) -> bool {
        let mut left = u64::MAX;
        // What is waiting behind the last regrouping's changes would otherwise wait for them all.
        self.regrouped.set(Some(0));
        while left > 0 {
            let Some(waiting) = self.replay_one() else { return false };
            // The server may hand out each change a second time.
            left = (left - 1).min(2 * (u64::from(waiting) + 1));
        }
        self.pause();
        true
    }

    /// Returns how many changes wait behind this one, or `None` if there was none.
    fn replay_one(&self) -> Option<u32> {
        let mut buffer = [0; MAX_CHANGE];
        let len = match fs::fgetxattr(&self.root, NEXT, &mut buffer) {
            Err(Errno::RANGE) => return Some(u32::MAX),
            outcome => outcome.ok()?,
        };
        let (waiting, rest) = buffer.get(..len)?.split_first_chunk()?;
        let (letter, paths) = rest.split_first()?;
        // The server sees for itself whether the change arrived.
        let _ = self.make(*letter, paths);
        let waiting = u32::from_le_bytes(*waiting);
        let regrouped = self.regrouped.get().map_or(waiting, |left| left.saturating_sub(1));
        self.regrouped.set(Some(regrouped.min(waiting)));
        if regrouped == 0 && waiting >= MANY {
            // If it fails, each change is replayed.
            let _ = self.regroup();
            self.regrouped.set(None);
        }
        Some(waiting)
    }

    fn regroup(&self) -> Result<()> {
        let device = fs::fstat(&self.root)?.st_dev;
        let watched = watched_inodes(device, &mut self.kernel_threads.borrow_mut());
        let watched = Vec::from_iter(watched.ok_or(Errno::NOTSUP)?);
        for numbers in watched.chunks(4096) {
            let bytes: Vec<_> = numbers.iter().flat_map(|number| number.to_le_bytes()).collect();
            fs::fsetxattr(&self.root, WATCHED, &bytes, XattrFlags::empty())?;
        }
        fs::fsetxattr(&self.root, REGROUP, &[], XattrFlags::empty())
    }

    fn make(&self, letter: u8, paths: &[u8]) -> Result<()> {
        let mut paths = paths.split(|&byte| byte == 0);
        let (folder, name) = self.locate(paths.next())?;
        // Unlike a lookup, this asks the server even about a name that is cached.
        let look_afresh = || fs::mkdirat(&folder, name, Mode::empty());
        match letter {
            b'c' => fs::mknodat(&folder, name, FileType::RegularFile, Mode::empty(), 0),
            // The lookup puts the true folder back, for any process that is already in it.
            b'C' => fs::mkdirat(&folder, name, Mode::empty())
                .and_then(|()| fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW).map(drop)),
            b'r' | b'R' => {
                let _ = look_afresh();
                let flags = if letter == b'R' { AtFlags::REMOVEDIR } else { AtFlags::empty() };
                fs::unlinkat(&folder, name, flags)
            }
            b'm' => {
                let (new_folder, new_name) = self.locate(paths.next())?;
                let _ = look_afresh();
                fs::renameat(&folder, name, new_folder, new_name)
            }
            b'l' | b'L' => {
                if letter == b'L' {
                    forget_stale_names(&folder, name)?;
                }
                let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::STATX_FORCE_SYNC;
                fs::statx(&folder, name, flags, StatxFlags::BASIC_STATS).map(drop)
            }
            b'w' => {
                let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
                let open = |access| fs::openat(&folder, name, access | flags, Mode::empty());
                // A program that is running cannot be opened for writing.
                let file = open(OFlags::WRONLY).or_else(|_| open(OFlags::RDONLY))?;
                // Setting this time alone counts as a write, and setting both as a touch.
                fs::futimens(file, &Timestamps { last_access: UNCHANGED, last_modification: NOW })
            }
            _ => {
                let times = Timestamps { last_access: NOW, last_modification: NOW };
                fs::utimensat(&folder, name, &times, AtFlags::SYMLINK_NOFOLLOW)
            }
        }
    }

    /// Splits `path` into its folder and its name. A link must not lead off the device, where the
    /// change would be made in earnest.
    fn locate<'a>(&self, path: Option<&'a [u8]>) -> Result<(OwnedFd, &'a [u8])> {
        let mut parts = path.ok_or(Errno::INVAL)?.rsplitn(2, |&byte| byte == b'/');
        let name = parts.next().ok_or(Errno::INVAL)?;
        let folder = parts.next().unwrap_or(b".");
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        Ok((fs::openat2(&self.root, folder, flags, Mode::empty(), resolve)?, name))
    }
}

/// The kernel replaces what it has cached under each name that a listing gives it.
fn forget_stale_names(parent: &OwnedFd, name: &[u8]) -> Result<()> {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    let folder = fs::openat2(parent, name, flags, Mode::empty(), resolve)?;
    fs::seek(&folder, SeekFrom::Start(STALE_NAMES))?;
    let mut buffer = [MaybeUninit::uninit(); 8192];
    let mut entries = RawDir::new(&folder, &mut buffer);
    while entries.next().transpose()?.is_some() {}
    Ok(())
}
