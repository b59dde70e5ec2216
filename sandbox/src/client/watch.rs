//! Deciding about connections as the guest makes them.

use clawk_api::Error;
use clawk_vmm::{Decision, FlowId};

use crate::client::{Connection, Held, Request};
use crate::store::Sandbox;

/// While this exists, TCP connections and requests that no rule mentions wait for a decision. It yields each of
/// them, until the sandbox stops.
pub struct Watch(Connection);

impl Sandbox {
    /// Starts watching, if the sandbox is running.
    pub fn watch(&self) -> Result<Option<Watch>, Error> {
        let Some(connection) = self.connect(&Request::Watch)? else { return Ok(None) };
        Ok(self.unless_gone(connection.receive::<Option<Held>>())?.map(|_| Watch(connection)))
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
        self.0.receive().ok().flatten()
    }
}
