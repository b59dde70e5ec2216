//! Credentials that a broker in this process uses on the guest's behalf.

use clawk_broker::{Authority, Broker, Secret};

use crate::{Builder, CredentialProxy, Error, SshAgent};

impl Builder {
    /// Sets the variable `name` to a placeholder. The host puts `value` in its place in the
    /// authentication headers of HTTPS requests to `hosts`, so the value never enters the guest.
    /// The hosts must also be [allowed](Self::allow).
    pub fn secret(
        mut self,
        name: &str,
        value: impl Into<String>,
        hosts: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        let hosts = hosts.into_iter().map(|host| host.as_ref().into()).collect();
        self.secrets.push(SecretSetting { name: name.into(), value: value.into(), hosts });
        self
    }

    /// Lets the guest list and use the keys that `agent` offers. They stay on the host.
    pub fn ssh_agent(mut self, agent: SshAgent) -> Self {
        self.proxy = self.proxy.ssh_agent(move |client| drop(agent.serve(client)));
        self
    }
}

/// What [`Builder::secret`] was given.
pub(crate) struct SecretSetting {
    name: String,
    value: String,
    hosts: Vec<String>,
}

impl CredentialProxy {
    /// Puts `secrets` into the guest's requests, with a broker in this process.
    pub(crate) fn with_broker(mut self, secrets: Vec<SecretSetting>) -> Result<Self, Error> {
        if secrets.is_empty() {
            return Ok(self);
        }
        let broker = Broker::new(Authority::generate()?);
        let mut declared = Vec::new();
        for SecretSetting { name, value, hosts } in secrets {
            declared.push(Secret::new(&name, hosts)?);
            broker.set_value(&name, Some(&value))?;
            self = self.env(&name, broker.placeholder(&name));
        }
        broker.declare(&declared);
        broker.on_notice(|notice| tracing::warn!("{notice}"));
        self.certificates.get_or_insert_default().extend(broker.certificate());
        let hosts = declared.iter().flat_map(Secret::hosts).filter_map(|host| host.parse().ok());
        Ok(self.intercept(hosts, move |taken| broker.serve(&taken.host, taken.guest, taken.server)))
    }
}
