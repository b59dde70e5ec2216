//! Linux's stand-ins for the calls that only macOS has, so that all above them can be tested.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use rustix::fs::{self, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::watcher::{Inbox, Notice};
use crate::name::Name;
use crate::stat::Stat;
pub use crate::sys::linux::{SIDE_DOORS, clone_file, is_alias, mode};
use crate::sys::{Event, EventKind, WatchId, linux};
use crate::{Result, errno};

pub const NO_XATTR: Errno = Errno::NODATA;

/// How late the stream is, as FSEvents is.
const LATENCY: Duration = Duration::from_millis(2);

pub fn stat(file: impl AsFd) -> Result<Stat> {
    linux::Volume::of(&file)?.stat(file)
}

pub fn stat_at(folder: impl AsFd, name: &Name) -> Result<Stat> {
    linux::Volume::of(&folder)?.stat_at(folder, name)
}

pub fn open_by_no_link(base: BorrowedFd<'_>, path: &[u8], flags: OFlags) -> Result<OwnedFd> {
    fs::openat2(base, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

pub fn chmod_at(folder: impl AsFd, name: &Name, mode: Mode) -> Result<()> {
    linux::set_permissions(linux::pin(folder, name)?, mode.bits())
}

pub fn path_of(file: BorrowedFd<'_>) -> Result<PathBuf> {
    std::fs::read_link(linux::through_proc(file)).map_err(errno)
}

/// inotify, made to tell no more than FSEvents does. It cannot tell whose a change is.
pub struct Stream(Arc<Feed>);

struct Feed {
    inotify: linux::Watcher,
    folders: Mutex<HashMap<WatchId, OwnedFd>>,
    inbox: Arc<Inbox>,
}

impl Stream {
    pub fn start(trees: &[&Path], inbox: Arc<Inbox>) -> Result<Self> {
        let inotify = linux::Watcher::new(trees)?;
        let folders = Mutex::default();
        let stream = Self(Arc::new(Feed { inotify, folders, inbox }));
        trees.iter().try_for_each(|tree| stream.0.add(linux::open_root(tree)?))?;
        let feed = Arc::downgrade(&stream.0);
        thread::Builder::new().spawn(move || pump(&feed)).map_err(errno)?;
        Ok(stream)
    }

    pub fn covers(&self, folder: BorrowedFd<'_>) -> bool {
        folder.try_clone_to_owned().is_ok_and(|folder| self.0.add(folder).is_ok())
    }
}

fn pump(feed: &Weak<Feed>) {
    while let Some(feed) = feed.upgrade() {
        let mut events = Vec::new();
        feed.inotify.wait(LATENCY * 100);
        thread::sleep(LATENCY);
        feed.inotify.read(&mut events);
        events.iter().for_each(|event| feed.pass_on(event));
    }
}

impl Feed {
    fn folders(&self) -> MutexGuard<'_, HashMap<WatchId, OwnedFd>> {
        self.folders.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, folder: OwnedFd) -> Result<()> {
        self.folders().insert(self.inotify.add(&folder)?, folder);
        Ok(())
    }

    fn pass_on(&self, event: &Event) {
        if event.kind == EventKind::Lost {
            return self.inbox.lose(false);
        }
        let folder = self.folders().get(&event.watch).map(|folder| path_of(folder.as_fd()));
        let Some(Ok(mut path)) = folder else { return };
        path.extend(event.name.iter().map(Name::as_os_str));
        self.inbox.post(Notice {
            path,
            is_folder: event.is_folder,
            is_own: false,
            came_or_went: matches!(event.kind, EventKind::Created | EventKind::Removed),
            renamed: matches!(event.kind, EventKind::MovedFrom(_) | EventKind::MovedTo(_)),
            written: event.kind == EventKind::Closed,
            touched: event.kind == EventKind::Touched,
        });
    }
}
