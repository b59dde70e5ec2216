//! The caller's credentials, which only a keeper gets.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clawk_api::{
    Caller, Error, LoginInfo, SshAgentStatus, SshKeys, TOKEN_VARIABLE, TokenSource, TokenStatus,
};
use clawk_broker::Secret;
use clawk_vmm::{Keys, host_certificates};

use super::timestamp;
use crate::agents::Login;
use crate::client::{Credentials, Request, SecretCommands};
use crate::error::{daemon_error, vm_error};
use crate::git;
use crate::store::{Home, Lack, NamedStore, Record, Sandbox, Status};

/// Its agent's socket, in a Mac user's home.
const ONE_PASSWORD: &str = "Library/Group Containers/2BUA8C4S2C.com.1password/t/agent.sock";

type Variables = Vec<(OsString, OsString)>;

impl Sandbox {
    /// Gives the keeper the caller's secrets, ssh-agent and certificates, and returns the
    /// variables that a command is to have: the record's, and the placeholders.
    pub fn share_credentials(&self, record: &Record) -> Result<Variables, Error> {
        self.share_credentials_with(record, Vec::new(), false)
    }

    /// Likewise without the ssh-agent, which nobody has named for this sandbox.
    pub(super) fn share_declared_credentials(&self) -> Result<Variables, Error> {
        let (credentials, env) = self.gather_credentials(&self.record()?)?;
        self.hand_over(Credentials { ssh_agent: None, ..credentials }, env)
    }

    /// Like [`share_credentials`](Self::share_credentials), with the secrets of its agents, and
    /// perhaps with a way to the caller's desktop.
    pub(super) fn share_credentials_with(
        &self,
        record: &Record,
        secrets: Vec<(Secret, Option<String>)>,
        may_notify: bool,
    ) -> Result<Variables, Error> {
        let (mut credentials, env) = self.gather_credentials(record)?;
        credentials.secrets.extend(secrets);
        let is_users_desktop = may_notify && !record.location.is_hosted;
        credentials.notifier = is_users_desktop.then(|| self.home().notifier()).flatten();
        // The first release's keeper would send a login to every path of its host.
        let lent = git::lent_variables(record);
        if !lent.is_empty() && self.require_current_daemon().is_err() {
            credentials
                .secrets
                .retain(|(secret, _)| !lent.iter().any(|name| name == secret.name()));
        }
        self.hand_over(credentials, env)
    }

    /// Adds the placeholders to `env`.
    fn hand_over(&self, credentials: Credentials, mut env: Variables) -> Result<Variables, Error> {
        let answer: Result<Vec<(String, String)>, String> =
            self.ask(&Request::SetCredentials(credentials))?.ok_or_else(Error::stopped)?;
        let placeholders = answer.map_err(daemon_error)?;
        env.extend(placeholders.into_iter().map(|(name, value)| (name.into(), value.into())));
        Ok(env)
    }

    /// What the keeper is to get, and the record's variables.
    pub(super) fn gather_credentials(
        &self,
        record: &Record,
    ) -> Result<(Credentials, Variables), Error> {
        if let Some((secrets, env)) = self.home().ask_owner(|| Lack::Credentials)? {
            let certificates = host_certificates();
            let credentials = Credentials {
                secrets,
                ssh_agent: None,
                certificates,
                notifier: None,
                commands: None,
            };
            return Ok((credentials, env));
        }
        let caller = self.home().caller();
        let mut env = Vec::new();
        for entry in record.guest_config.env.iter().filter(|entry| !record.has_secret(&entry.name))
        {
            env.extend(entry.resolve(caller)?.map(|value| (OsString::from(&entry.name), value)));
        }
        let value_of = |name: &str| match caller.text(name) {
            None if name == TOKEN_VARIABLE => self.home().token(),
            value => Ok(value.map(String::from)),
        };
        let secret = |name: &str, hosts: &[String]| Secret::new(name, hosts).map_err(vm_error);
        let mut secrets = Vec::new();
        let mut lines = BTreeMap::new();
        for (name, hosts) in record.all_secrets() {
            match record.namespace_secrets.get(name).and_then(|it| it.from.clone()) {
                Some(line) => {
                    lines.insert(name.to_owned(), line);
                    secrets.push((secret(name, hosts)?.renewed(), None));
                }
                None => secrets.push((secret(name, hosts)?, value_of(name)?)),
            }
        }
        let commands = (!lines.is_empty()).then(|| {
            let shell = self.home().host_command("/bin/sh");
            let env =
                shell.get_envs().filter_map(|(name, value)| Some((name.into(), value?.into())));
            SecretCommands { lines, env: env.collect() }
        });
        secrets.extend(git::lent_secrets(self.home(), record));
        let ssh_agent = ssh_agent_socket(caller);
        Ok((
            Credentials {
                secrets,
                ssh_agent,
                certificates: host_certificates(),
                notifier: None,
                commands,
            },
            env,
        ))
    }

    /// Gives `record`, which is its own, the secrets that its namespace now has.
    pub(super) fn update_secrets(&self, record: Record) -> Result<Record, Error> {
        let secrets = self.home().namespace(&record.namespace)?.unwrap_or_default().secrets;
        let before = &record.namespace_secrets;
        if secrets == *before || record.location.is_hosted {
            return Ok(record);
        }
        self.edit(|record| {
            record.namespace_secrets.clone_from(&secrets);
            Ok(())
        })?;
        for name in
            before.keys().chain(secrets.keys()).filter(|it| before.get(*it) != secrets.get(*it))
        {
            self.ask::<()>(&Request::Forget(name.clone()))?;
        }
        let record = self.record()?;
        if matches!(self.status()?, Status::Running(live) if !live.paused) {
            self.share_credentials(&record)?;
        }
        Ok(record)
    }

    pub(super) fn offer_ssh_keys(&self, keys: Option<SshKeys>) -> Result<SshAgentStatus, Error> {
        if let Some(SshKeys { enabled, only }) = keys {
            self.edit(|record| {
                record.ssh_keys =
                    if enabled { only.map_or(Keys::All, Keys::Only) } else { Keys::Off };
                Ok(())
            })?;
        }
        let keys = match self.record()?.ssh_keys {
            Keys::Only(keys) => SshKeys { enabled: true, only: Some(keys) },
            keys => SshKeys { enabled: keys != Keys::Off, only: None },
        };
        Ok(SshAgentStatus { sandbox: self.name().clone(), keys })
    }
}

/// macOS gives every login an agent of its own, which is empty for one who keeps keys in 1Password.
fn ssh_agent_socket(caller: &Caller) -> Option<PathBuf> {
    let given = caller.text("SSH_AUTH_SOCK");
    let chosen = given.filter(|socket| !socket.contains("/com.apple.launchd."));
    let named = |socket: Option<&str>| socket.map(|socket| caller.absolute(socket));
    named(caller.text("CLAWK_SSH_AUTH_SOCK").or(chosen))
        .or_else(|| {
            Some(Path::new(caller.variable("HOME")?).join(ONE_PASSWORD)).filter(|it| it.exists())
        })
        .or_else(|| named(given))
}

impl Home {
    pub(super) fn token_status(&self) -> Result<TokenStatus, Error> {
        let source = match self.token()? {
            _ if self.caller().variable(TOKEN_VARIABLE).is_some() => Some(TokenSource::Environment),
            stored => stored.map(|_| TokenSource::File),
        };
        let path = (source == Some(TokenSource::File)).then(|| self.token_path());
        let describe = |(runner, login): (String, Login)| {
            let hosts = login.hosts().cloned().collect();
            Some(LoginInfo {
                runner: runner.try_into().ok()?,
                signed_in: timestamp(login.signed_in),
                hosts,
            })
        };
        let logins = Login::all(self)?.into_iter().filter_map(describe).collect();
        Ok(TokenStatus { set: source.is_some(), source, path, logins })
    }

    pub(super) fn change_token(&self, token: Option<&str>) -> Result<(), Error> {
        if let Some(token) = token {
            self.set_token(token.trim_start_matches('\u{feff}').trim())?;
            self.notice(format_args!("stored the token in {}", self.token_path().display()));
        } else if self.clear_token()? {
            for sandbox in self.list()? {
                sandbox.ask::<()>(&Request::Forget(TOKEN_VARIABLE.into()))?;
            }
            self.notice("deleted the token");
        } else {
            self.notice("no token was stored");
        }
        if self.caller().variable(TOKEN_VARIABLE).is_some() {
            self.notice(format_args!("${TOKEN_VARIABLE} is set, and wins"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_password_comes_before_the_agent_of_a_macs_login_and_no_other() {
        let home = tempfile::tempdir().unwrap();
        let chosen = |socket: &str| {
            let variables =
                [("HOME".into(), home.path().into()), ("SSH_AUTH_SOCK".into(), socket.into())];
            ssh_agent_socket(&Caller { variables: variables.into(), ..Caller::default() }).unwrap()
        };
        let of_login = "/private/tmp/com.apple.launchd.x/Listeners";
        assert_eq!(chosen(of_login), Path::new(of_login));
        std::fs::create_dir_all(home.path().join(ONE_PASSWORD)).unwrap();
        assert_eq!(chosen(of_login), home.path().join(ONE_PASSWORD));
        assert_eq!(chosen("/run/mine"), Path::new("/run/mine"));
    }
}
