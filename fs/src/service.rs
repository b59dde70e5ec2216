//! The file server as other crates set it up and run it.

use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;

use clawk_devices::fs::FileServer;
use clawk_devices::{Reader, SavedState, StateError, Writer};
use tempfile::TempDir;

use crate::git::Copies;
use crate::server::{Hider, Server};
use crate::{Export, Journal, Owner, dispatch};

/// The one server for every share. It runs as a virtio-fs [`Device`](clawk_devices::Device).
pub struct Fs {
    pub(crate) server: Server,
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

    /// Calls `on_change`, on the device's thread, when the host has changed something that the guest
    /// should replay. It is not called again until the guest has caught up, and must not block.
    #[must_use]
    pub fn on_host_change(mut self, on_change: impl Fn() + Send + 'static) -> Self {
        self.server.replay.on_change = Some(Box::new(on_change));
        self
    }

    /// What hides more paths once the device runs.
    pub fn hider(&self) -> Hider {
        self.server.hider.clone()
    }

    /// Answers one FUSE request that came by another way than a virtqueue, such as `/dev/fuse`.
    /// Returns the length of the reply, which is 0 for a request that takes none.
    pub fn answer(&mut self, request: &mut [u8], reply: &mut [u8]) -> usize {
        let written = self.serve(&mut request.into(), &mut reply.into(), false).unwrap_or(0);
        self.server.catch_up();
        written
    }
}

impl FileServer for Fs {
    fn serve(
        &mut self,
        request: &mut Reader<'_>,
        reply: &mut Writer<'_>,
        may_put_off: bool,
    ) -> Option<usize> {
        dispatch::answer(&mut self.server, request, reply, may_put_off)
    }

    fn jobs_ended(&self) -> usize {
        self.server.jobs_ended.count()
    }

    fn drop_jobs(&mut self) {
        self.server.drop_jobs();
    }

    fn events(&self) -> Option<BorrowedFd<'_>> {
        self.server.host_events()
    }

    fn poll(&mut self) {
        self.server.catch_up();
    }

    fn end_session(&mut self) {
        self.server.reset();
    }

    fn save_session(&mut self) -> Result<SavedState, StateError> {
        self.server.save()
    }

    fn restore_session(&mut self, state: &SavedState) -> Result<(), StateError> {
        self.server.restore(state)
    }
}
