//! A device's deadline, as a descriptor that an event loop can watch.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::time::{Duration, Instant};

use vmm_sys_util::timerfd::TimerFd;

pub(super) struct Timer {
    fd: TimerFd,
    /// When it fires.
    deadline: Option<Instant>,
}

impl Timer {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self { fd: TimerFd::new()?, deadline: None })
    }

    /// Waking early is harmless, so a running timer is never put off.
    pub(super) fn wake_by(&mut self, deadline: Instant) -> io::Result<()> {
        let now = Instant::now();
        if self.deadline.is_none_or(|armed| armed <= now || deadline < armed) {
            // A duration of zero would disarm it.
            let delay = deadline.saturating_duration_since(now).max(Duration::from_nanos(1));
            self.fd.reset(delay, None)?;
            self.deadline = Some(deadline);
        }
        Ok(())
    }
}

impl AsRawFd for Timer {
    fn as_raw_fd(&self) -> RawFd {
        self.fd.as_raw_fd()
    }
}
