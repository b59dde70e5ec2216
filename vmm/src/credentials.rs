//! Joins a VM to the broker, which uses the host's credentials on the guest's behalf.

use std::thread;

use clawk_broker::{Authority, Broker, Secret};
use clawk_netstack::Intercepted;

use crate::error::Context;
use crate::trust::trust;
use crate::{Error, GuestStream, Rule, SshAgent, Vm};

const AGENT_SOCKET: &str = "/run/clawk/ssh-agent.sock";

/// What a [`Builder`](crate::Builder) has been given.
#[derive(Default)]
pub(crate) struct Credentials {
    /// Each with its value.
    pub(crate) secrets: Vec<(Result<Secret, Error>, String)>,
    pub(crate) ssh_agent: Option<SshAgent>,
    pub(crate) certificates: String,
}

/// The same, checked before anything boots.
pub(crate) struct Checked {
    broker: Option<(Broker, Vec<Secret>)>,
    ssh_agent: Option<SshAgent>,
    certificates: String,
}

impl Credentials {
    pub(crate) fn check(self) -> Result<Checked, Error> {
        let Self { secrets, ssh_agent, mut certificates } = self;
        if secrets.is_empty() {
            return Ok(Checked { broker: None, ssh_agent, certificates });
        }
        let (broker, mut declared) = (Broker::new(Authority::generate()?), Vec::new());
        for (secret, value) in secrets {
            let secret = secret?;
            broker.set_value(secret.name(), Some(&value))?;
            declared.push(secret);
        }
        broker.declare(&declared);
        broker.on_notice(|notice| tracing::warn!("{notice}"));
        certificates.extend(broker.certificate());
        Ok(Checked { broker: Some((broker, declared)), ssh_agent, certificates })
    }
}

impl Checked {
    pub(crate) fn lend_to(self, vm: &Vm) -> Result<(), Error> {
        if !self.certificates.is_empty() {
            trust(vm, &self.certificates)?;
        }
        if let Some((broker, secrets)) = self.broker {
            for secret in &secrets {
                vm.defaults().set(secret.name(), &broker.placeholder(secret.name()));
            }
            intercept(vm, &secrets, move |taken| {
                broker.serve(&taken.host, taken.guest, taken.server)
            });
        }
        match self.ssh_agent {
            Some(agent) => serve_ssh_agent(vm, move |client| drop(agent.serve(client))),
            None => Ok(()),
        }
    }
}

/// Hands `handler` each allowed TLS connection to a host of `secrets`, for a [`Broker`] that may be
/// in another process. The handler must not block. The guest also needs to [`trust`] that broker.
pub fn intercept(
    vm: &Vm,
    secrets: &[Secret],
    handler: impl Fn(Intercepted) + Send + Sync + 'static,
) {
    let hosts = secrets.iter().flat_map(Secret::hosts);
    vm.parts.network.intercept(hosts.filter_map(|host| host.parse::<Rule>().ok()), handler);
}

/// Sets `SSH_AUTH_SOCK` for commands that are described from now on, and calls `serve` for each
/// connection to it, on a thread of its own, for up to 32 at once. Call this once.
pub fn serve_ssh_agent(
    vm: &Vm,
    serve: impl Fn(GuestStream) + Send + Sync + 'static,
) -> Result<(), Error> {
    let listener = vm.listen(AGENT_SOCKET)?;
    vm.defaults().set("SSH_AUTH_SOCK", AGENT_SOCKET);
    let thread =
        thread::Builder::new().name("ssh-agent".into()).spawn(move || listener.serve(&serve));
    thread.map(drop).context("start a thread")
}
