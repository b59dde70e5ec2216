//! Lending a client's credentials to a keeper.

use std::env;
use std::ffi::OsString;

use clawk_vmm::host_certificates;
use clawk_vmm::internal::Secret;

use crate::daemon::messages::{Loan, Request};
use crate::runner::CLAUDE_TOKEN;
use crate::{Error, Record, Runner, Sandbox};

pub(crate) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

impl Sandbox {
    /// Gives the keeper this process's secrets, ssh-agent and certificates, and returns the
    /// variables that a command is to have: the record's, and the placeholders.
    pub fn lend_credentials(
        &self,
        record: &Record,
        runner: Option<Runner>,
    ) -> Result<Vec<(OsString, OsString)>, Error> {
        let mut env = Vec::new();
        for entry in
            record.furnishing.env.iter().filter(|entry| !record.secrets.contains_key(&entry.name))
        {
            env.extend(entry.resolve()?.map(|value| (OsString::from(&entry.name), value)));
        }
        let value_of = |name: &str| match variable(name) {
            None if name == CLAUDE_TOKEN => self.home().token(),
            value => Ok(value),
        };
        let secret =
            |name: &str, hosts: &[String]| Secret::new(name, hosts).map_err(clawk_vmm::Error::from);
        let mut secrets = Vec::new();
        for (name, hosts) in &record.secrets {
            secrets.push((secret(name, hosts)?, value_of(name)?));
        }
        for key in runner.iter().flat_map(|runner| runner.keys()) {
            // What the record says of a variable is the user's own choice.
            let is_taken = record.secrets.contains_key(key.name)
                || env.iter().any(|(name, _)| name == key.name);
            if let Some(value) = value_of(key.name)?.filter(|_| !is_taken) {
                secrets.push((secret(key.name, &key.hosts())?, Some(value)));
            }
        }

        let socket = variable("CLAWK_SSH_AUTH_SOCK").or_else(|| variable("SSH_AUTH_SOCK"));
        let ssh_agent = socket.and_then(|socket| std::path::absolute(socket).ok());
        let loan = Loan { secrets, ssh_agent, certificates: host_certificates() };
        let answer: Result<Vec<(String, String)>, String> =
            self.ask(&Request::Lend(loan))?.ok_or(Error::Stopped)?;
        env.extend(
            answer
                .map_err(Error::Daemon)?
                .into_iter()
                .map(|(name, value)| (name.into(), value.into())),
        );
        Ok(env)
    }
}
