//! Hearing of changes from a stream such as FSEvents, which covers whole trees, names each change
//! by its path, and reports it late, merged with the others to that path.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fs, io};

use rustix::io::Errno;
use tempfile::TempDir;

use super::handle::{Handle, Target};
use super::host::Stream;
use crate::name::Name;
use crate::sys::{Event, EventKind, WatchId};
use crate::{Result, errno};

/// Bounds the memory that a paused device's notices take.
const MAX_WAITING: usize = 1 << 16;
/// How long the stream may take to catch up, before it is given up for a scan.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Some of what has lately happened at a path.
#[derive(Clone, Debug, Default)]
pub struct Notice {
    pub path: PathBuf,
    pub is_folder: bool,
    /// This process did it, and so most likely the guest.
    pub is_own: bool,
    pub came_or_went: bool,
    pub renamed: bool,
    pub written: bool,
    pub touched: bool,
}

impl Notice {
    fn name(&self) -> Option<Name> {
        Name::new(self.path.file_name()?.as_bytes()).ok()
    }
}

#[derive(Default)]
struct Mail {
    notices: Vec<Notice>,
    lost: bool,
    /// The stream no longer covers all that it should.
    deaf: bool,
    /// The newest marker that has come through.
    marker: u64,
}

/// Where a stream leaves its notices, from a thread of its own.
pub struct Inbox {
    mail: Mutex<Mail>,
    marked: Condvar,
    /// Files that are made in this folder mark a point in the stream.
    markers: PathBuf,
    wake_writer: UnixStream,
}

impl Inbox {
    fn mail(&self) -> MutexGuard<'_, Mail> {
        self.mail.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn ring(&self) {
        // A socket that is full wakes its reader already.
        let _ = (&self.wake_writer).write(&[0]);
    }

    pub fn post(&self, notice: Notice) {
        let mut mail = self.mail();
        if let Ok(name) = notice.path.strip_prefix(&self.markers) {
            let number = name.to_str().and_then(|name| name.parse().ok());
            mail.marker = mail.marker.max(number.unwrap_or(0));
            return self.marked.notify_all();
        }
        if mail.notices.is_empty() {
            self.ring();
        }
        if mail.notices.len() < MAX_WAITING { mail.notices.push(notice) } else { mail.lost = true }
    }

    /// Notices were dropped, or with `for_good`, will be from now on.
    pub fn lose(&self, for_good: bool) {
        let mut mail = self.mail();
        (mail.lost, mail.deaf) = (true, mail.deaf || for_good);
        self.ring();
    }
}

/// Folders are known by device and inode, since a path has many spellings, and changes.
type FolderId = (u64, u64);

fn folder_at(path: &Path) -> Option<FolderId> {
    let found = path.symlink_metadata().ok().filter(fs::Metadata::is_dir)?;
    Some((found.dev(), found.ino()))
}

pub struct Watcher {
    stream: Stream,
    pub(super) inbox: Arc<Inbox>,
    wake_reader: UnixStream,
    markers: TempDir,
    last_marker: Cell<u64>,
    by_folder: RefCell<HashMap<FolderId, WatchId>>,
    by_watch: RefCell<HashMap<WatchId, FolderId>>,
    last_watch: Cell<WatchId>,
}

impl Watcher {
    /// How to get more watches.
    pub const REMEDY: &str = "check that the temporary folder can be written to";

    /// Can watch the folders in these `trees`.
    pub fn new(trees: &[&Path]) -> Result<Self> {
        let prepare = || -> io::Result<_> {
            let (wake_writer, wake_reader) = UnixStream::pair()?;
            wake_writer.set_nonblocking(true).and_then(|()| wake_reader.set_nonblocking(true))?;
            let folder = TempDir::with_prefix("clawk-markers-")?;
            let mail = Mutex::default();
            let marked = Condvar::new();
            let markers = folder.path().canonicalize()?;
            Ok((Arc::new(Inbox { mail, marked, markers, wake_writer }), wake_reader, folder))
        };
        let (inbox, wake_reader, markers) = prepare().map_err(errno)?;
        let stream = Stream::start(&[trees, &[&inbox.markers]].concat(), inbox.clone())?;
        let (last_marker, by_folder, by_watch, last_watch) = Default::default();
        Ok(Self {
            stream,
            inbox,
            wake_reader,
            markers,
            last_marker,
            by_folder,
            by_watch,
            last_watch,
        })
    }

    /// A watch costs only an entry in a table.
    pub fn limit() -> usize {
        usize::MAX
    }

    /// A file cannot be watched, since a write to it is reported under only one of its names.
    pub fn add(&self, pinned: &Handle) -> Result<WatchId> {
        let stat = pinned.stat()?;
        if !stat.is_folder() || pinned.by_name().is_some() || !self.stream.covers(pinned.as_fd()) {
            return Err(Errno::NOTSUP);
        }
        let folder = (stat.identity.device, stat.identity.inode);
        if let Some(&watch) = self.by_folder.borrow().get(&folder) {
            return Ok(watch);
        }
        let watch = self.last_watch.get().checked_add(1).ok_or(Errno::NOSPC)?;
        self.last_watch.set(watch);
        self.by_folder.borrow_mut().insert(folder, watch);
        self.by_watch.borrow_mut().insert(watch, folder);
        Ok(watch)
    }

    pub fn remove(&self, watch: WatchId) {
        if let Some(folder) = self.by_watch.borrow_mut().remove(&watch) {
            self.by_folder.borrow_mut().remove(&folder);
        }
    }

    /// Sees to it that the next read has every change so far, or says that some were lost. The
    /// stream keeps their order, so they have all come once a change that is made now has.
    pub fn flush(&self) {
        if self.by_watch.borrow().is_empty() {
            return;
        }
        let number = self.last_marker.get() + 1;
        self.last_marker.set(number);
        let marker = self.markers.path().join(number.to_string());
        let is_sent = fs::File::create(&marker).and_then(|_| fs::remove_file(&marker)).is_ok();
        let is_awaited = |mail: &mut Mail| is_sent && !mail.deaf && mail.marker < number;
        let waited =
            self.inbox.marked.wait_timeout_while(self.inbox.mail(), FLUSH_TIMEOUT, is_awaited);
        let (mut mail, _) = waited.unwrap_or_else(PoisonError::into_inner);
        mail.lost |= mail.deaf || mail.marker < number;
    }

    /// Appends the events so far. Returns false if there are more.
    pub fn read(&self, events: &mut Vec<Event>) -> bool {
        let mut mail = self.inbox.mail();
        if mail.notices.is_empty() && !mail.lost {
            return true;
        }
        while (&self.wake_reader).read(&mut [0; 64]).is_ok_and(|len| len > 0) {}
        let notices = std::mem::take(&mut mail.notices);
        let mut lost = mail.lost;
        mail.lost = false;
        drop(mail);
        for (index, notice) in notices.iter().enumerate() {
            let rename = notices.get(index + 1).zip(u32::try_from(index).ok());
            let rename = rename.and_then(|(next, number)| self.rename(notice, next, number));
            events.extend(rename.into_iter().flatten());
            lost |= !self.interpret(notice, events);
        }
        let loss = Event { watch: 0, name: None, is_folder: false, kind: EventKind::Lost };
        events.extend(lost.then_some(loss));
        true
    }

    fn watch_of(&self, folder: FolderId) -> Option<WatchId> {
        self.by_folder.borrow().get(&folder).copied()
    }

    /// The halves of a rename follow each other, and nothing else ties them. A wrong guess costs
    /// only a wrong kind of event, since the guest does not cache what it replays.
    fn rename(&self, from: &Notice, to: &Notice, number: u32) -> Option<[Event; 2]> {
        let is_half =
            |half: &Notice| half.renamed && !half.is_own && half.is_folder == to.is_folder;
        let exists = |half: &Notice| half.path.symlink_metadata().is_ok();
        (is_half(from) && is_half(to) && !exists(from) && exists(to)).then_some(())?;
        let event = |half: &Notice, kind| {
            let watch = self.watch_of(folder_at(half.path.parent()?)?)?;
            Some(Event { watch, name: Some(half.name()?), is_folder: half.is_folder, kind })
        };
        Some([event(from, EventKind::MovedFrom(number))?, event(to, EventKind::MovedTo(number))?])
    }

    /// Returns false if the path may since have come to mean something else.
    fn interpret(&self, notice: &Notice, events: &mut Vec<Event>) -> bool {
        let Notice { path, is_folder, is_own, .. } = notice;
        let watch_of = |folder| self.watch_of(folder);
        // The top of an export has no watched folder above it.
        if let Some(watch) = is_folder.then(|| watch_of(folder_at(path)?)).flatten()
            && notice.touched
            && !is_own
        {
            events.push(Event { watch, name: None, is_folder: true, kind: EventKind::Touched });
        }
        let mut above = path.ancestors().skip(1).map(folder_at).enumerate();
        let nearest = above.find_map(|(distance, folder)| Some((distance, folder?)));
        let Some((distance, Some(watch))) = nearest.map(|(far, folder)| (far, watch_of(folder)))
        else {
            return true;
        };
        if distance > 0 {
            return *is_own;
        }
        let name = notice.name();
        let mut tell = |name, kind| events.push(Event { watch, name, is_folder: *is_folder, kind });
        tell(name.clone(), EventKind::Unsure);
        if *is_own {
            return true;
        }
        // The table may have the change already, while the guest's caches do not.
        if notice.came_or_went || notice.renamed {
            tell(None, EventKind::Touched);
        }
        if !is_folder && (notice.written || notice.renamed) {
            tell(name, EventKind::Written);
        } else if notice.touched {
            tell(name, EventKind::Touched);
        }
        !(*is_folder && notice.renamed)
    }

    /// Half a rename is never read alone, so there is nothing to wait for.
    pub fn wait(&self, _timeout: Duration) {}
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.wake_reader.as_fd()
    }
}
