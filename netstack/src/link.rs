//! The cable to the guest.

use std::collections::VecDeque;

/// Carries Ethernet frames of up to [`MTU`](crate::MTU) + 14 bytes to and from the guest.
///
/// TCP and UDP checksums are offloaded both ways: the stack neither checks nor computes them, so
/// the link must tell the guest that they are valid.
pub trait Link {
    /// Copies the guest's next frame into `buffer`, and returns its length.
    fn receive(&mut self, buffer: &mut [u8]) -> Option<usize>;

    /// Whether the guest has room for a frame. After `false`, the stack must be polled again
    /// when it has.
    fn can_transmit(&mut self) -> bool;

    /// Delivers a frame without fail. Called only after [`Self::can_transmit`] said `true`.
    fn transmit(&mut self, frame: &[u8]);
}

/// Past this many waiting replies, the guest's frames stay in its own queue.
const BACKLOG_LIMIT: usize = 128;

/// Replies that the guest had no room for.
pub(crate) type Backlog = VecDeque<Vec<u8>>;

/// A link that never loses a frame, since one loss costs TCP a second.
///
/// Bulk data is produced only while [`Self::has_room`]. Replies cannot wait to be produced, so
/// they queue.
pub(crate) struct Wire<'a> {
    link: &'a mut dyn Link,
    backlog: &'a mut Backlog,
    paused: bool,
}

impl<'a> Wire<'a> {
    pub(crate) fn new(link: &'a mut dyn Link, backlog: &'a mut Backlog) -> Self {
        Self { link, backlog, paused: false }
    }

    pub(crate) fn receive(&mut self, buffer: &mut [u8]) -> Option<usize> {
        self.flush();
        self.paused = self.backlog.len() >= BACKLOG_LIMIT;
        if self.paused { None } else { self.link.receive(buffer) }
    }

    /// Whether the backlog made [`Self::receive`] leave frames behind, and has shrunk since.
    pub(crate) fn resumed_receiving(&self) -> bool {
        self.paused && self.backlog.len() < BACKLOG_LIMIT
    }

    pub(crate) fn has_room(&mut self) -> bool {
        self.flush();
        self.backlog.is_empty() && self.link.can_transmit()
    }

    pub(crate) fn send(&mut self, frame: &[u8]) {
        if self.has_room() {
            self.link.transmit(frame);
        } else {
            self.backlog.push_back(frame.to_vec());
        }
    }

    fn flush(&mut self) {
        while let Some(frame) = self.backlog.front()
            && self.link.can_transmit()
        {
            self.link.transmit(frame);
            self.backlog.pop_front();
        }
    }
}
