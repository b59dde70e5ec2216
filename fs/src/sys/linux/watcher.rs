//! Hearing of changes on a Linux host, through inotify.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::files::through_proc;
use crate::Result;
use crate::name::Name;
use crate::sys::{Event, EventKind, WatchId};

const LIMIT: &str = "/proc/sys/fs/inotify/max_user_watches";
const SMALLEST_DEFAULT_LIMIT: usize = 8192;
/// Bounds one read, however fast events come.
const MAX_BATCH: usize = 1 << 16;

/// NFS, FUSE, SMB, CIFS, SMB2, 9p, Ceph, AFS and VirtualBox, which change behind this kernel's back.
const REMOTE: [u32; 9] = [
    0x6969,
    0x6573_5546,
    0x517b,
    0xff53_4d42,
    0xfe53_4d42,
    0x0102_1997,
    0x00c3_6400,
    0x6b41_4653,
    0x786f_4256,
];

pub struct Watcher(OwnedFd);

impl Watcher {
    /// How to get more watches.
    pub const REMEDY: &str = "raise the sysctls fs.inotify.max_user_watches and max_user_instances";

    /// Can watch any file, in these trees or not.
    pub fn new(_trees: &[&Path]) -> Result<Self> {
        inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).map(Self)
    }

    /// How many watches all of this user's programs may have together.
    pub fn limit() -> usize {
        let limit = std::fs::read_to_string(LIMIT).ok().and_then(|text| text.trim().parse().ok());
        limit.unwrap_or(SMALLEST_DEFAULT_LIMIT)
    }

    pub fn add(&self, pinned: impl AsFd) -> Result<WatchId> {
        let kind = rustix::fs::fstatfs(&pinned)?.f_type;
        if u32::try_from(kind).is_ok_and(|kind| REMOTE.contains(&kind)) {
            return Err(Errno::NOTSUP);
        }
        let entries = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let files = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
        inotify::add_watch(
            &self.0,
            through_proc(&pinned),
            entries | files | WatchFlags::EXCL_UNLINK,
        )
    }

    pub fn remove(&self, watch: WatchId) {
        // The kernel may have ended it already.
        let _ = inotify::remove_watch(&self.0, watch);
    }

    /// An event is queued before its change returns, so the next read has every change so far.
    pub fn flush(&self) {}

    /// Appends the events so far. Returns false if there are more.
    pub fn read(&self, events: &mut Vec<Event>) -> bool {
        let mut buffer = [MaybeUninit::uninit(); 16 * 1024];
        let mut reader = inotify::Reader::new(&self.0, &mut buffer);
        while let Ok(event) = reader.next() {
            let kinds = [
                (ReadFlags::CREATE, EventKind::Created),
                (ReadFlags::DELETE, EventKind::Removed),
                (ReadFlags::MOVED_FROM, EventKind::MovedFrom(event.cookie())),
                (ReadFlags::MOVED_TO, EventKind::MovedTo(event.cookie())),
                (ReadFlags::MODIFY, EventKind::Written),
                (ReadFlags::CLOSE_WRITE, EventKind::Closed),
                (ReadFlags::ATTRIB, EventKind::Touched),
                (ReadFlags::IGNORED, EventKind::Ended),
                (ReadFlags::QUEUE_OVERFLOW, EventKind::Lost),
            ];
            let found = kinds.into_iter().find(|(flag, _)| event.events().contains(*flag));
            events.extend(found.map(|(_, kind)| Event {
                watch: event.wd(),
                name: event.file_name().and_then(|name| Name::new(name.to_bytes()).ok()),
                is_folder: event.events().contains(ReadFlags::ISDIR),
                kind,
            }));
            if events.len() >= MAX_BATCH && reader.is_buffer_empty() {
                return false;
            }
        }
        true
    }

    /// Waits until there is an event, for at most `timeout`.
    pub fn wait(&self, timeout: Duration) {
        let timeout = Timespec::try_from(timeout).unwrap_or_default();
        let _ = poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&timeout));
    }
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
