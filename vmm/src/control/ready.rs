//! Waiting for the answers to the steps of the set-up.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::sync::PoisonError;
use std::time::{Duration, Instant};

use clawk_guest::framing;
use clawk_guest::protocol::FromGuest;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;

use super::Control;
use crate::console::sanitize_message;

/// A stream whose reads give up. A confined thread may not set the socket's own timeout.
struct Timed<'a>(&'a UnixStream, Duration);

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let timeout = Timespec::try_from(self.1).ok();
        match retry_on_intr(|| poll(&mut [PollFd::new(self.0, PollFlags::IN)], timeout.as_ref()))? {
            0 => Err(io::ErrorKind::WouldBlock.into()),
            _ => self.0.read(buffer),
        }
    }
}

/// Reads the answer that `expected` takes. Silence is a `WouldBlock` error.
pub(crate) fn expect<T>(
    stream: &UnixStream,
    timeout: Duration,
    expected: impl FnOnce(FromGuest) -> Option<T>,
) -> io::Result<T> {
    match framing::read(Timed(stream, timeout))? {
        FromGuest::Failed(message) => Err(io::Error::other(sanitize_message(&message))),
        answer => expected(answer).ok_or_else(|| {
            io::Error::other("its init does not speak this version of the protocol")
        }),
    }
}

impl Control {
    /// Says whether the guest is ready.
    pub(super) fn hear_of_set_up(&self, timeout: Duration) -> bool {
        let is_ready = |answer| (answer == FromGuest::Ready).then(Instant::now);
        let outcome = expect(&self.stream, timeout, is_ready);
        let is_ready = outcome.is_ok();
        self.table().ready = Some(outcome);
        self.changed.notify_all();
        is_ready
    }

    /// Returns when the guest became ready. It may be called once.
    pub(crate) fn wait_until_ready(&self) -> io::Result<Instant> {
        let waited = self.changed.wait_while(self.table(), |table| table.ready.is_none());
        let outcome = waited.unwrap_or_else(PoisonError::into_inner).ready.take();
        outcome.unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()))
    }
}
