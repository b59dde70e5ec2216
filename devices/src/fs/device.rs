//! The virtio-fs device (virtio 1.2, section 5.11).

use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::time::Instant;

use tempfile::TempDir;
use vm_memory::VolatileSlice;

use super::git::Copies;
use super::server::{Hider, Server};
use super::{Export, Owner, dispatch};
use crate::buffer::Scatter;
use crate::{Device, Fault, Journal, Kind, Queue, Reader, SavedState, StateError, Writer};

/// What the guest mounts: `mount -t virtiofs clawk FOLDER`.
pub const TAG: &str = "clawk";

const TAG_FIELD_LEN: usize = 36;
const REQUEST_QUEUES: u32 = 1;

/// The one device that carries every share.
pub struct Fs {
    pub(super) server: Server,
}

impl Fs {
    /// Serves `exports`, whose names must differ.
    pub fn new(exports: Vec<Export>, owner: Owner) -> io::Result<Self> {
        Ok(Self { server: Server::new(exports, owner)? })
    }

    /// Keeps the guest's own copies of git's hooks and config, and its list of owners, in `folder`,
    /// so that they outlast this device. It is made when first needed. The default is a temporary folder.
    pub fn keep_git_copies_in(mut self, folder: &Path) -> io::Result<Self> {
        self.server.keep_copies_in(folder).map(|()| self)
    }

    /// Makes such a temporary folder, which no device shows to its guest.
    pub fn temporary_folder() -> io::Result<TempDir> {
        Copies::temporary_folder()
    }

    /// Saves in `journal`, which has a checkpoint, whatever the guest is about to change in the
    /// exports. A change whose old data cannot be saved fails.
    pub fn record_in(mut self, journal: Journal) -> io::Result<Self> {
        self.server.record_in(journal).map(|()| self)
    }

    /// Calls `bell`, on the device's thread, when the host has changed something that the guest
    /// should replay. It is not called again until the guest has caught up, and must not block.
    #[must_use]
    pub fn on_host_change(mut self, bell: impl Fn() + Send + 'static) -> Self {
        self.server.replay.bell = Some(Box::new(bell));
        self
    }

    /// What hides more paths once the device runs.
    pub fn hider(&self) -> Hider {
        self.server.hider.clone()
    }

    /// Answers one FUSE request that came by another way than a virtqueue, such as `/dev/fuse`.
    /// Returns the length of the reply, which is 0 for a request that takes none.
    pub fn answer(&mut self, request: &mut [u8], reply: &mut [u8]) -> usize {
        let (mut input, mut output) = (Scatter::default(), Scatter::default());
        input.push(VolatileSlice::from(request));
        output.push(VolatileSlice::from(reply));
        let written =
            dispatch::answer(&mut self.server, &mut Reader::new(input), &mut Writer::new(output));
        self.server.catch_up();
        written
    }
}

impl Device for Fs {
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
        self.server.reset();
    }

    fn host_events(&self) -> Option<BorrowedFd<'_>> {
        self.server.host_events()
    }

    fn run(&mut self, queues: &mut [Queue<'_>]) -> Result<Option<Instant>, Fault> {
        self.server.catch_up();
        // The queues take turns, so that a stream of requests cannot starve the FORGETs.
        let mut busy = true;
        while std::mem::take(&mut busy) {
            for queue in queues.iter_mut() {
                if let Some(mut request) = queue.pop()? {
                    let written =
                        dispatch::answer(&mut self.server, &mut request.input, &mut request.output);
                    queue.complete(request, written)?;
                    if written > 0 {
                        queue.notify()?;
                    }
                    self.server.catch_up();
                    busy = true;
                }
            }
        }
        Ok(None)
    }

    fn save(&mut self) -> Result<SavedState, StateError> {
        self.server.save()
    }

    fn restore(&mut self, state: &SavedState) -> Result<(), StateError> {
        self.server.restore(state)
    }
}
