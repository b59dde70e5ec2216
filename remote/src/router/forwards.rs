//! The ports of this machine's loopback that lead into a guest on a remote.

use clawk_api::{
    Call, Code, Error, Forward, ForwardState, ForwardedPort, Forwards, Listener, Result,
    SandboxInfo, SandboxName, Service,
};
use clawk_sandbox::transfer::Owned;

use super::Router;
use super::far::RemoteSandbox;
use crate::forwarder::{self, Ports};
use crate::protocol::Request;

impl Router {
    /// What the guest of a sandbox on a remote listens on. `None` unless it runs.
    pub(crate) fn listeners(&self, call: &Call, owned: &Owned) -> Option<Vec<Listener>> {
        let info: SandboxInfo =
            self.far_of(owned).ok()??.look(call, Request::Status { brief: false }).ok()??;
        info.listening.filter(|_| info.vm_state == clawk_api::VmState::Running)
    }
}

impl RemoteSandbox {
    fn ports(&self) -> Option<Ports> {
        forwarder::ports(self.router.0.local.folder(), &self.name)
    }

    /// Starts its forwarder if it needs one, and waits until that has the forwards of the record.
    fn settle_forwards(&self, call: &Call) -> Result<Ports> {
        let owned = self.owned.as_ref().ok_or_else(|| self.router.not_ours(call, self))?;
        forwarder::settle(self.router.0.local.folder(), call, owned)
    }

    pub(super) fn keep_forwarding(&self, call: &Call) {
        if self.owned.is_some() && self.ports().is_none() {
            match self.settle_forwards(call) {
                Ok(ports) => ports
                    .closed
                    .values()
                    .for_each(|why| call.notice(format_args!("a forward is closed: {why}"))),
                Err(error) => call.notice(error),
            }
        }
    }

    /// Has `change` change them in its record here.
    pub(super) fn change_forwards<T>(
        &self,
        call: &Call,
        added: &[Forward],
        change: impl FnOnce(&dyn Service, &SandboxName) -> Result<T>,
    ) -> Result<T> {
        self.owned.as_ref().ok_or_else(|| self.router.not_ours(call, self))?;
        let outcome = change(&self.router.0.local, &self.name)?;
        let ports = self.settle_forwards(call)?;
        let problem = added.iter().find_map(|forward| ports.closed.get(&forward.host));
        problem.map_or(Ok(outcome), |why| Err(Error::new(Code::Conflict, why)))
    }

    pub(super) fn describe_forwards(&self) -> Result<Forwards> {
        let (fixed, auto) =
            self.owned.as_ref().map(Owned::forwards).transpose()?.unwrap_or_default();
        let ports = self.ports();
        let describe = |Forward { host, guest }: Forward, auto: bool| {
            let problem = match &ports {
                Some(ports) => ports.closed.get(&host).cloned(),
                None => Some(format!("`clawk up {}` opens it", self.name)),
            };
            let ports = ForwardedPort { host_port: host, guest_port: guest };
            ForwardState { ports, open: problem.is_none(), auto, problem }
        };
        let found = ports
            .iter()
            .flat_map(|it| &it.auto)
            .map(|&port| describe(Forward { host: port, guest: port }, true));
        let forwards = fixed.into_iter().map(|it| describe(it, false)).chain(found).collect();
        Ok(Forwards { sandbox: self.name.clone(), forwards, auto })
    }

    pub(super) fn with_host_ports(&self, mut info: SandboxInfo) -> SandboxInfo {
        let forwards = self.describe_forwards().map(|it| it.forwards).unwrap_or_default();
        for listener in info.listening.iter_mut().flatten() {
            let forward =
                forwards.iter().find(|it| it.open && it.ports.guest_port == listener.port);
            listener.host_port = forward.map(|it| it.ports.host_port);
        }
        info
    }
}
