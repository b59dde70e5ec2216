//! Deciding about connections as the guest makes them.

use clawk_api::Error;
use clawk_vmm::{Decision, FlowId, FlowInfo};

use crate::client::{Connection, Request};
use crate::store::Sandbox;

/// While this exists, TCP connections that no rule mentions wait for a decision. It yields each of
/// them, until the sandbox stops.
pub struct Watch(Connection);

impl Sandbox {
    /// Starts watching, if the sandbox is running.
    pub fn watch(&self) -> Result<Option<Watch>, Error> {
        let Some(connection) = self.connect(&Request::Watch)? else { return Ok(None) };
        Ok(self.unless_gone(connection.receive::<Option<FlowInfo>>())?.map(|_| Watch(connection)))
    }

    /// Settles a held connection, and says whether it still waited.
    pub fn decide(&self, flow: FlowId, decision: Decision) -> Result<bool, Error> {
        self.ask(&Request::Decide(flow, decision)).map(Option::unwrap_or_default)
    }
}

impl Iterator for Watch {
    type Item = FlowInfo;

    fn next(&mut self) -> Option<FlowInfo> {
        self.0.receive().ok().flatten()
    }
}
