//! A client's side of the user's credentials: lending them to a keeper, and the one stored token.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use clawk_vmm::host_certificates;
use clawk_vmm::internal::Secret;

use crate::daemon::messages::{Loan, Request};
use crate::error::Context;
use crate::runner::CLAUDE_TOKEN;
use crate::{Error, Home, Record, Runner, Sandbox};

/// The file holds the token and nothing else, and always will.
const TOKEN_FILE: &str = "claude-token";

pub(crate) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

impl Home {
    /// Where the long-lived Claude token is stored.
    pub fn token_path(&self) -> PathBuf {
        self.path().join(TOKEN_FILE)
    }

    /// The stored token.
    pub fn token(&self) -> Result<Option<String>, Error> {
        match fs::read_to_string(self.token_path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            outcome => {
                outcome.map(|text| Some(text.trim().into())).context("read the stored token")
            }
        }
    }

    /// Stores a token, where only its owner can read it.
    pub fn set_token(&self, token: &str) -> Result<(), Error> {
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::Invalid(
                "that is not a token; `claude setup-token` prints one, as a single word".into(),
            ));
        }
        let _lock = self.lock()?;
        let write = || {
            let mut draft = tempfile::NamedTempFile::new_in(self.path())?;
            writeln!(draft, "{token}")?;
            draft.as_file().sync_all()?;
            Ok(draft.persist(self.token_path()).map(drop)?)
        };
        write().context("store the token")
    }

    /// Deletes the stored token, has running sandboxes forget it, and says whether there was one.
    pub fn clear_token(&self) -> Result<bool, Error> {
        match fs::remove_file(self.token_path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            outcome => outcome.context("delete the stored token")?,
        }
        let forget =
            |sandbox: &Sandbox| sandbox.ask::<()>(&Request::Forget(CLAUDE_TOKEN.into())).map(drop);
        self.list()?.iter().try_for_each(forget).map(|()| true)
    }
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
