//! The virtio-fs device (virtio 1.2, section 5.11). It carries FUSE requests to a [`FileServer`] on
//! the same thread.

use std::os::fd::BorrowedFd;
use std::time::Instant;

use crate::{Device, Fault, Kind, Queue, Reader, SavedState, StateError, Writer};

/// What the guest mounts: `mount -t virtiofs clawk FOLDER`.
pub const TAG: &str = "clawk";

const TAG_FIELD_LEN: usize = 36;
const REQUEST_QUEUES: u32 = 1;

/// Answers FUSE requests. Every file server is a [`Device`].
pub trait FileServer: Send {
    /// Answers one request, and returns the length of the reply, which is 0 if it takes none.
    fn serve(&mut self, request: &mut Reader<'_>, reply: &mut Writer<'_>) -> usize;

    /// Becomes readable when [`poll`](Self::poll) has work that the guest did not cause.
    fn events(&self) -> Option<BorrowedFd<'_>>;

    /// Takes note of the host's changes. It is called on waking, and after each reply.
    fn poll(&mut self);

    /// Forgets the guest's mount.
    fn end_session(&mut self);

    /// Captures what must survive a snapshot.
    fn save_session(&mut self) -> Result<SavedState, StateError>;

    /// Continues from what [`save_session`](Self::save_session) returned.
    fn restore_session(&mut self, state: &SavedState) -> Result<(), StateError>;
}

impl<S: FileServer> Device for S {
    fn kind(&self) -> Kind {
        Kind::Fs
    }

    fn queue_count(&self) -> usize {
        1 + REQUEST_QUEUES as usize
    }

    fn features(&self) -> u64 {
        0
    }

    fn config(&self) -> Vec<u8> {
        let mut config = TAG.as_bytes().to_vec();
        config.resize(TAG_FIELD_LEN, 0);
        config.extend(REQUEST_QUEUES.to_le_bytes());
        config
    }

    fn reset(&mut self) {
        self.end_session();
    }

    fn host_events(&self) -> Option<BorrowedFd<'_>> {
        self.events()
    }

    fn run(&mut self, queues: &mut [Queue<'_>]) -> Result<Option<Instant>, Fault> {
        self.poll();
        // The queues take turns, so that a stream of requests cannot starve the FORGETs.
        let mut busy = true;
        while std::mem::take(&mut busy) {
            for queue in queues.iter_mut() {
                if let Some(mut request) = queue.pop()? {
                    let written = self.serve(&mut request.input, &mut request.output);
                    queue.complete(request, written)?;
                    if written > 0 {
                        queue.notify()?;
                    }
                    self.poll();
                    busy = true;
                }
            }
        }
        Ok(None)
    }

    fn save(&mut self) -> Result<SavedState, StateError> {
        self.save_session()
    }

    fn restore(&mut self, state: &SavedState) -> Result<(), StateError> {
        self.restore_session(state)
    }
}
