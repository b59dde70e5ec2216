//! What the worker does for one connection.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, Once};
use std::time::Duration;

use clawk_vmm::{Error, Event, Vm};

use super::outbox::Outbox;
use super::session;
use crate::Denied;
use crate::daemon::messages::{Job, Report, Wiring};
use crate::lock::Locked;
use crate::policy::Compiler;
use crate::wire::Connection;

/// How long a connection waits for the user's decision. Linux gives up after two minutes.
const HOLD: Duration = Duration::from_secs(100);

/// The VM, and what its jobs share.
pub(super) struct Machine {
    pub(super) vm: Vm,
    pub(super) outbox: Outbox,
    compiler: Mutex<Compiler>,
    agent_socket: Once,
}

impl Machine {
    pub(super) fn new(vm: Vm, compiler: Compiler, outbox: Outbox) -> Self {
        let events = outbox.clone();
        vm.observe_network(move |event| {
            // Refusals are counted by the VM, and asked for.
            if !matches!(event, Event::Denied(_)) {
                events.post(Report::Network(event), Vec::new());
            }
        });
        Self { vm, outbox, compiler: compiler.into(), agent_socket: Once::new() }
    }

    /// An error only means that the client or the VM has gone, which the other will notice.
    pub(super) fn serve(&self, client: &Connection) -> io::Result<()> {
        let (vm, (job, mut fds)) = (&self.vm, client.receive_with()?);
        match job {
            Job::Run(spec) => {
                let is_session = spec.session.is_some() && spec.terminal.is_some();
                session::attend(session::start(vm, spec), is_session, fds, client)
            }
            Job::Attach { which, size: (rows, columns) } => {
                let child = vm.attach(which, rows, columns).transpose();
                session::attend(
                    child.unwrap_or(Err(Error::NotFound("session".into()))),
                    true,
                    fds,
                    client,
                )
            }
            Job::Forward(port) => {
                let socket = fds.pop().ok_or(io::ErrorKind::InvalidInput)?;
                vm.connect(port).map_err(io::Error::other)?.relay(socket)
            }
            Job::Denials => {
                client.send(&vm.denials().into_iter().map(Denied::from).collect::<Vec<_>>())
            }
            Job::SetPlan(plan) => {
                let policy = self.compiler.locked().compile(&plan);
                client.send(
                    &policy.map(|policy| vm.set_policy(policy)).map_err(|error| error.to_string()),
                )
            }
            Job::Wire(wiring) => client.send(&self.wire(&wiring).map_err(io::Error::other)?),
            Job::Hold(hold) => client.send(&vm.hold_unlisted(hold.then_some(HOLD))),
            Job::Decide(flow, decision) => client.send(&vm.decide(flow, decision)),
        }
    }

    /// Whatever needs a credential is handed to the keeper.
    fn wire(&self, wiring: &Wiring) -> Result<(), Error> {
        let outbox = self.outbox.clone();
        self.vm.intercept(&wiring.secrets, move |taken| {
            outbox.post(Report::Intercepted(taken.host), vec![taken.guest, taken.server]);
        });
        let mut outcome = self.vm.trust(&wiring.certificates);
        if wiring.ssh_agent {
            let outbox = self.outbox.clone();
            self.agent_socket.call_once(|| {
                outcome = self.vm.serve_ssh_agent(move |client| {
                    if let Ok((ours, theirs)) = UnixStream::pair() {
                        outbox.post(Report::AgentClient, vec![OwnedFd::from(theirs)]);
                        let _ = client.relay(ours);
                    }
                });
            });
        }
        outcome
    }
}
