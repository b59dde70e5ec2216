//! Writing whole messages to a guest that may not be reading.

use std::io;
use std::time::Instant;

use clawk_guest::framing;
use clawk_guest::protocol::ToGuest;
use clawk_message::Context;
use parking_lot::MutexGuard;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;

use super::Control;
use crate::Error;

impl Control {
    /// Waits for as long as the guest does not read, since it may only be paused.
    pub(crate) fn send(&self, message: &ToGuest) -> Result<(), Error> {
        let _turn = self.writing.lock();
        self.write(message)
    }

    /// Like `send` for a short message, but gives up on a guest that does not read.
    pub(super) fn tell(&self, message: &ToGuest) -> Result<(), Error> {
        let _turn = self.turn_with_room()?;
        self.write(message)
    }

    /// The turn to write, once a few short messages fit. Giving up in the middle of one would
    /// ruin the stream for a guest that comes back.
    pub(super) fn turn_with_room(&self) -> Result<MutexGuard<'_, ()>, Error> {
        let deadline = Instant::now() + self.timeout;
        let turn = self.writing.try_lock_until(deadline).ok_or(Error::Silent)?;
        let ready = retry_on_intr(|| {
            let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now()));
            poll(&mut [PollFd::new(&self.stream, PollFlags::OUT)], left.ok().as_ref())
        });
        let has_room = ready.context("wait for the guest")? > 0;
        has_room.then_some(turn).ok_or(Error::Silent)
    }

    /// The caller has the turn.
    pub(super) fn write(&self, message: &ToGuest) -> Result<(), Error> {
        framing::write(&self.stream, message).map_err(|error| match error.kind() {
            io::ErrorKind::ArgumentListTooLong => {
                Error::Spawn("its arguments and environment are too long".into())
            }
            _ => Error::Stopped,
        })
    }
}
