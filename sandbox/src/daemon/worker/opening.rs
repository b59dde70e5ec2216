//! What a worker does first with its guest, which may still be setting itself up.

use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use clawk_broker::{Loopback, Secret};
use clawk_netstack::HOST_NAME;
use clawk_vmm::{CredentialProxy, Error, Event, Intercepted, Vm};

use super::clients::Clients;
use super::outbox::Outbox;
use super::session;
use crate::client::{BrokerConfig, Connection, Program};
use crate::daemon::messages::{Opening, WorkerEvent};
use crate::lock::Locked;

/// A guest can be refused a million times in a second. All of those are counted, but few are logged.
const MAX_DENIALS_PER_SECOND: u32 = 20;

/// Has the guest's connections logged, and its requests judged by the keeper.
pub(super) fn observe(vm: &Vm, outbox: &Outbox) {
    let events = outbox.clone();
    let second = Mutex::new((Instant::now(), 0));
    let has_room = move || {
        let (start, count) = &mut *second.locked();
        if start.elapsed().as_secs() > 0 {
            (*start, *count) = (Instant::now(), 0);
        }
        *count += 1;
        *count <= MAX_DENIALS_PER_SECOND
    };
    vm.observe_network(move |event| {
        if !matches!(event, Event::Denied(_)) || has_room() {
            events.post(WorkerEvent::Network(event), Vec::new());
        }
    });
    let events = outbox.clone();
    vm.judge_requests_with(move |Intercepted { host, port, guest, server, .. }| {
        events.post(WorkerEvent::Inspected { host, port }, vec![guest, server]);
    });
}

/// `fds` are the first command's. It is started on a thread of its own.
pub(super) fn open(
    vm: &Vm,
    opening: Opening,
    mut fds: Vec<OwnedFd>,
    outbox: &Outbox,
    clients: &Clients,
) -> Result<(), Error> {
    if let Some(config) = &opening.broker {
        set_broker(vm, config, outbox)?;
    }
    // If that fails, so does the program, which then says why.
    match &opening.prefetch {
        Some(Program::Named(program)) => _ = vm.prefetch(Some(program)),
        Some(Program::Shell) => _ = vm.prefetch(None),
        Some(Program::Tool) | None => {}
    }
    let Some(spec) = opening.command.filter(|_| !fds.is_empty()) else { return Ok(()) };
    let client = Connection::new(fds.remove(0));
    // A user who has interrupted the boot does not expect the command to run.
    if client.has_hung_up() {
        return Ok(());
    }
    let presence = clients.enter();
    let session = session::describe(vm, spec);
    let serve = move || session.run(fds, &client, presence);
    if let Err(error) = thread::Builder::new().spawn(serve) {
        tracing::error!("cannot serve a client: {error}");
    }
    Ok(())
}

/// Whatever needs a credential is handed to the keeper.
pub(super) fn set_broker(vm: &Vm, config: &BrokerConfig, outbox: &Outbox) -> Result<(), Error> {
    let hosts = || config.secrets.iter().flat_map(Secret::hosts);
    let gateways: Vec<_> = hosts().filter_map(|host| Loopback::of(host)).collect();
    let rules = hosts().filter_map(|host| match Loopback::of(host) {
        Some(gateway) => format!("{HOST_NAME}:{}", gateway.port).parse().ok(),
        None => host.parse().ok(),
    });
    let events = outbox.clone();
    let mut proxy =
        CredentialProxy::default().trust(&config.certificates).intercept(rules, move |taken| {
            let gateway =
                gateways.iter().find(|it| taken.host == HOST_NAME && it.port == taken.port);
            let host = gateway.map_or(taken.host, |it| it.host());
            events.post(WorkerEvent::Intercepted(host), vec![taken.guest, taken.server]);
        });
    if config.ssh_agent {
        let events = outbox.clone();
        proxy = proxy.ssh_agent(move |client| {
            if let Ok((ours, theirs)) = clawk_portable::socket_pair() {
                events.post(WorkerEvent::AgentClient, vec![OwnedFd::from(theirs)]);
                let _ = client.relay(ours);
            }
        });
    }
    vm.set_credential_proxy(proxy)
}
