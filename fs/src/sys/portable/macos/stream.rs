//! An FSEvents stream (`FSEvents.h`).

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::NonNull;
use std::sync::Arc;

use dispatch2::{DispatchQueue, DispatchRetained};
use objc2_core_foundation::{CFArray, CFString};
use objc2_core_services::*;
use rustix::io::Errno;

use crate::Result;
use crate::sys::portable::watcher::{Inbox, Notice};

/// `kFSEventStreamEventIdSinceNow`.
const SINCE_NOW: FSEventStreamEventId = u64::MAX;

pub struct Stream {
    raw: FSEventStreamRef,
    /// The serial queue on which `deliver` runs.
    queue: DispatchRetained<DispatchQueue>,
    /// What `deliver` is handed a pointer to.
    _inbox: Arc<Inbox>,
}

// SAFETY: a stream that is on a dispatch queue belongs to no thread.
unsafe impl Send for Stream {}

impl Stream {
    pub fn start(trees: &[&Path], inbox: Arc<Inbox>) -> Result<Self> {
        let paths = trees.iter().map(|tree| tree.to_str().map(CFString::from_str));
        let paths = paths.collect::<Option<Vec<_>>>().ok_or(Errno::ILSEQ)?;
        let paths = CFArray::from_retained_objects(&paths);
        let mut context = FSEventStreamContext {
            version: 0,
            info: Arc::as_ptr(&inbox).cast_mut().cast(),
            retain: None,
            release: None,
            copyDescription: None,
        };
        let flags = kFSEventStreamCreateFlagFileEvents
            | kFSEventStreamCreateFlagNoDefer
            | kFSEventStreamCreateFlagMarkSelf
            | kFSEventStreamCreateFlagWatchRoot;
        let callback = Some(deliver as _);
        let paths = paths.as_opaque();
        let latency = 0.0;
        // SAFETY: the array holds strings, the context is copied, and the inbox outlives the stream.
        let raw = unsafe {
            FSEventStreamCreate(None, callback, &raw mut context, paths, SINCE_NOW, latency, flags)
        };
        if raw.is_null() {
            return Err(Errno::NOMEM);
        }
        let queue = DispatchQueue::new("clawk.fsevents", None);
        // SAFETY: the stream is live. It may be stopped only if it has started.
        unsafe {
            FSEventStreamSetDispatchQueue(raw, Some(&queue));
            if !FSEventStreamStart(raw) {
                FSEventStreamInvalidate(raw);
                FSEventStreamRelease(raw);
                return Err(Errno::NOSPC);
            }
        }
        Ok(Self { raw, queue, _inbox: inbox })
    }

    /// A volume on another machine changes behind this one's back.
    pub fn covers(&self, folder: BorrowedFd<'_>) -> bool {
        let volume = rustix::fs::fstatfs(folder);
        volume.is_ok_and(|volume| volume.f_flags & libc::MNT_LOCAL.cast_unsigned() != 0)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream is live, scheduled and started.
        unsafe {
            FSEventStreamStop(self.raw);
            FSEventStreamInvalidate(self.raw);
        }
        // A call that is under way still uses the inbox.
        self.queue.exec_sync(|| {});
        // SAFETY: this is our one reference.
        unsafe { FSEventStreamRelease(self.raw) };
    }
}

unsafe extern "C-unwind" fn deliver(
    _: ConstFSEventStreamRef,
    inbox: *mut c_void,
    count: usize,
    paths: NonNull<c_void>,
    flags: NonNull<FSEventStreamEventFlags>,
    _: NonNull<FSEventStreamEventId>,
) {
    // SAFETY: `start` gave the pointer. Without `UseCFTypes`, there are `count` C strings.
    let (inbox, paths, flags) = unsafe {
        (
            &*inbox.cast::<Inbox>(),
            std::slice::from_raw_parts(paths.cast::<*const c_char>().as_ptr(), count),
            std::slice::from_raw_parts(flags.as_ptr(), count),
        )
    };
    for (&path, flags) in paths.iter().zip(flags) {
        let has = |wanted| flags & wanted != 0;
        if has(kFSEventStreamEventFlagRootChanged) {
            inbox.lose(true);
        } else if has(kFSEventStreamEventFlagMustScanSubDirs
            | kFSEventStreamEventFlagMount
            | kFSEventStreamEventFlagUnmount)
        {
            inbox.lose(false);
        } else {
            inbox.post(Notice {
                // SAFETY: the string lasts until this function returns.
                path: OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes()).into(),
                is_folder: has(kFSEventStreamEventFlagItemIsDir),
                is_own: has(kFSEventStreamEventFlagOwnEvent),
                came_or_went: has(kFSEventStreamEventFlagItemCreated
                    | kFSEventStreamEventFlagItemRemoved
                    | kFSEventStreamEventFlagItemCloned),
                renamed: has(kFSEventStreamEventFlagItemRenamed),
                written: has(kFSEventStreamEventFlagItemModified),
                touched: has(kFSEventStreamEventFlagItemInodeMetaMod
                    | kFSEventStreamEventFlagItemChangeOwner
                    | kFSEventStreamEventFlagItemXattrMod),
            });
        }
    }
}
