//! Deciding about connections as the guest makes them.

use clawk_api::{Call, Error};
use clawk_vmm::{Decision, FlowId};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::client::{Connection, Held, Request};
use crate::store::Sandbox;

/// While this exists, TCP connections and requests that no rule mentions wait for a decision. It yields each of
/// them, until the sandbox stops.
pub struct Watch(Connection, Call);

impl Sandbox {
    /// Starts watching, if the sandbox is running.
    pub fn watch(&self) -> Result<Option<Watch>, Error> {
        let Some(connection) = self.connect(&Request::Watch)? else { return Ok(None) };
        Ok(self
            .unless_gone(connection.receive::<Option<Held>>())?
            .map(|_| Watch(connection, self.home().call.clone())))
    }

    /// Settles a held connection, and says whether it still waited.
    pub fn decide(&self, flow: FlowId, decision: Decision) -> Result<bool, Error> {
        self.ask(&Request::Decide(flow, decision)).map(Option::unwrap_or_default)
    }

    /// Likewise, for a request.
    pub fn decide_request(&self, id: u64, may_go: bool) -> Result<bool, Error> {
        self.ask(&Request::Settle(id, may_go)).map(Option::unwrap_or_default)
    }
}

impl Iterator for Watch {
    type Item = Held;

    fn next(&mut self) -> Option<Held> {
        let interval = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };
        while poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&interval)) == Ok(0) {
            if self.1.is_cancelled() {
                return None;
            }
        }
        self.0.receive().ok().flatten()
    }
}
