//! Joins a VM to whatever uses the host's credentials on the guest's behalf.

use std::sync::Arc;
use std::thread;

use clawk_message::Context;

use crate::{Error, GuestStream, Intercepted, Rule, Vm};

const AGENT_SOCKET: &str = "/run/clawk/ssh-agent.sock";

type TlsHandler = Box<dyn Fn(Intercepted) + Send + Sync>;
pub(crate) type AgentHandler = Arc<dyn Fn(GuestStream) + Send + Sync>;

/// Handlers that use credentials on the guest's behalf, for [`Vm::set_credential_proxy`].
///
/// `Builder::secret` and `Builder::ssh_agent` make one for you. Make
/// your own to keep the credentials in another process, or to add some while the VM runs.
#[derive(Default)]
#[must_use]
pub struct CredentialProxy {
    pub(crate) certificates: Option<String>,
    variables: Vec<(String, String)>,
    tls: Option<(Vec<Rule>, TlsHandler)>,
    ssh_agent: Option<AgentHandler>,
}

impl CredentialProxy {
    /// Makes the guest trust the authorities in `pem`, in Node and Python too.
    pub fn trust(mut self, pem: impl Into<String>) -> Self {
        self.certificates = Some(pem.into());
        self
    }

    /// Sets a variable for the guest's commands, such as a placeholder for a token.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Hands `handler` each TLS connection to `hosts` that the policy allows. It runs on the
    /// network's thread, so it must not block.
    pub fn intercept(
        mut self,
        hosts: impl IntoIterator<Item = Rule>,
        handler: impl Fn(Intercepted) + Send + Sync + 'static,
    ) -> Self {
        self.tls = Some((hosts.into_iter().collect(), Box::new(handler)));
        self
    }

    /// Sets `SSH_AUTH_SOCK`, and hands `handler` each connection to that socket. Each call has a
    /// thread of its own, and up to 32 run at once.
    pub fn ssh_agent(mut self, handler: impl Fn(GuestStream) + Send + Sync + 'static) -> Self {
        self.ssh_agent = Some(Arc::new(handler));
        self
    }
}

impl Vm {
    /// Applies `proxy` to new connections, and to commands that are described from now on. Each
    /// part that `proxy` has replaces the same part of an earlier call. The other parts stay.
    pub fn set_credential_proxy(&self, proxy: CredentialProxy) -> Result<(), Error> {
        if let Some((hosts, handler)) = proxy.tls {
            self.parts.network.intercept(hosts, handler);
        }
        if let Some(pem) = proxy.certificates {
            self.trust(&pem)?;
        }
        for (name, value) in proxy.variables {
            self.defaults().set(&name, &value);
        }
        match proxy.ssh_agent {
            Some(handler) => self.serve_ssh_agent(handler),
            None => Ok(()),
        }
    }

    fn serve_ssh_agent(&self, handler: AgentHandler) -> Result<(), Error> {
        let mut current = self.parts.ssh_agent.lock();
        if current.is_none() {
            let listener = self.listen(AGENT_SOCKET)?;
            let shared = self.parts.ssh_agent.clone();
            let serve = move |client| {
                let handler = shared.lock().clone();
                if let Some(handler) = handler {
                    handler(client);
                }
            };
            let thread = thread::Builder::new().name("ssh-agent".into());
            thread.spawn(move || listener.serve(&serve)).context("start a thread")?;
            self.defaults().set("SSH_AUTH_SOCK", AGENT_SOCKET);
        }
        *current = Some(handler);
        Ok(())
    }
}
