//! All that a sandbox's agents are given from the host: keys, logins, hosts and settings.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use clawk_api::{Code, Error, Runner, TOKEN_VARIABLE};
use clawk_broker::Secret;
use clawk_config::{Setting, Value as Source};
use clawk_vmm::Rule;
use serde::{Deserialize, Serialize};

use super::gateway::Gateway;
use super::own::{Findings, Reader};
use super::sync::Wanted;
use super::{Definition, Login, StateFiles, document};
use crate::error::vm_error;
use crate::store::{Home, NamedStore, Record, Sandbox};

const DEFAULT_REGION: &str = "us-east-1";

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Equipment {
    runners: Vec<Definition>,
    pub secrets: Vec<(Secret, Option<String>)>,
    pub env: Vec<(OsString, OsString)>,
    /// What each runner must reach, beside what the default policy always allows.
    pub hosts: BTreeMap<String, Vec<Rule>>,
    signed_in: Vec<Runner>,
    wanted: Wanted,
}

impl Equipment {
    /// For the runner that is `launched`, and if the user `has_agreed` in `clawk setup`, for all.
    pub(crate) fn gather(
        home: &Home,
        record: &Record,
        launched: Option<&Definition>,
        has_agreed: bool,
    ) -> Result<Self, Error> {
        let mut runners = if has_agreed { home.runners(Some(record))? } else { Vec::new() };
        runners.retain(|it| launched.is_none_or(|launched| it.name != launched.name));
        // It comes first, so that its word on a variable counts.
        runners.splice(..0, launched.cloned());
        let writable = if has_agreed { home.writable_folders() } else { Vec::new() };
        let mut all = Self::default();
        for runner in &runners {
            let findings = match has_agreed {
                true => Reader::read(home, record, runner, &writable, &mut all.wanted),
                false => Findings::default(),
            };
            let is_launched = launched.is_some_and(|it| it.name == runner.name);
            match all.add(home, record, runner, findings, is_launched) {
                Err(error) if is_launched => return Err(error),
                Err(error) => _ = all.wanted.notices.insert(error.to_string()),
                Ok(()) => {}
            }
        }
        Ok(Self { runners, ..all })
    }

    fn add(
        &mut self,
        home: &Home,
        record: &Record,
        runner: &Definition,
        findings: Findings,
        is_launched: bool,
    ) -> Result<(), Error> {
        let Findings { variables, secrets, mut hosts } = findings;
        let caller = home.caller();
        let variable = |name: &str| variables.get(name).map(String::as_str).or(caller.text(name));
        let region = variable("AWS_REGION").unwrap_or(DEFAULT_REGION);
        let mut is_signed_in = false;
        for (name, own_hosts) in &runner.block.secrets {
            let value = match variable(name) {
                None if name == TOKEN_VARIABLE => home.token()?,
                value => value.map(String::from),
            };
            let mut to: Vec<_> =
                own_hosts.iter().map(|it| it.replace("{region}", region)).collect();
            let mut rules: Vec<Rule> = to.iter().filter_map(|host| host.parse().ok()).collect();
            if let Some(setting) = runner.block.gateways.get(name)
                && let Some(url) = variable(setting)
            {
                let gateway =
                    Gateway::parse(url).filter(|it| value.is_none() || it.secret_host.is_some());
                let gateway = gateway.ok_or_else(|| unusable_gateway(setting, name))?;
                self.env.push((setting.into(), gateway.url.into()));
                hosts.push(gateway.rule);
                to = gateway.secret_host.into_iter().collect();
                rules.clear();
                is_signed_in = true;
            }
            // What the record says of a variable is the user's own choice.
            let is_in_record =
                record.has_secret(name)
                    || record.guest_config.env.iter().any(|it| {
                        it.name == *name && it.resolve(caller).is_ok_and(|it| it.is_some())
                    });
            is_signed_in |= is_in_record || value.is_some();
            if value.is_some() && !is_in_record {
                hosts.extend(rules);
                self.add_secret(Secret::new(name, to).map_err(vm_error)?, value);
            }
        }
        is_signed_in |= !secrets.is_empty() && runner.block.secrets.is_empty();
        secrets.into_iter().for_each(|(secret, value)| self.add_secret(secret, Some(value)));

        for entry in &runner.block.env {
            if let Source::Host { name, .. } = &entry.value
                && !runner.block.secrets.contains_key(name)
            {
                self.env
                    .extend(entry.resolve(caller)?.map(|value| (entry.name.clone().into(), value)));
            }
        }
        // The keeper renews it too, but could not say here that this has failed.
        let name = runner.name.name();
        let login = if is_launched {
            Login::fresh(home, name)?
        } else {
            Login::get(home, name)?.map(|it| (it, None))
        };
        if let Some((login, failure)) = login {
            failure.iter().for_each(|it| home.notice(it));
            self.secrets.extend(login.secrets()?);
            self.wanted.add_document(&login.file, &login.for_guest);
            hosts.extend(login.hosts().filter_map(|host| host.parse::<Rule>().ok()));
            is_signed_in = true;
        }
        // One that has been started here may have signed in by itself.
        let was_launched = record
            .agent_hosts
            .get(runner.name.name())
            .is_some_and(|it| runner.block.allow.iter().all(|rule| it.contains(rule)));
        if is_launched || is_signed_in || was_launched {
            hosts.extend_from_slice(&runner.block.allow);
        }
        self.signed_in.extend(is_signed_in.then(|| runner.name.clone()));
        self.hosts.insert(runner.name.to_string(), hosts);
        Ok(())
    }

    fn add_secret(&mut self, secret: Secret, value: Option<String>) {
        if self.secrets.iter().all(|(other, _)| other.name() != secret.name()) {
            self.secrets.push((secret, value));
        }
    }

    /// Makes it fit to be sent to a remote, which does not get the secrets that are `withheld`.
    pub(crate) fn pack<'a>(
        &mut self,
        known: &BTreeMap<PathBuf, String>,
        withheld: impl Iterator<Item = &'a str>,
    ) {
        self.wanted.read_files(known);
        // An agent would take a login without its token for a broken one.
        for name in withheld.filter(|name| name.starts_with("CLAWK_LOGIN_")) {
            self.wanted.documents.retain(|_, document| !document.to_string().contains(name));
        }
    }

    pub(crate) fn is_signed_in(&self, runner: &Runner) -> bool {
        self.signed_in.contains(runner)
    }

    /// Writes the settings into the agents' state. `env` is what the guest's commands get.
    pub(crate) fn deliver(
        self,
        sandbox: &Sandbox,
        record: &Record,
        env: &[(OsString, OsString)],
    ) -> Result<(), Error> {
        let Self { runners, mut wanted, .. } = self;
        let mut values: BTreeMap<&str, &str> =
            env.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str())).collect();
        values.extend(record.workspace.to_str().map(|path| ("WORKSPACE", path)));

        let fill = |text: &mut String| {
            for (name, value) in values.iter().filter(|(_, it)| it.contains("clawk-placeholder-")) {
                *text = text.replace(&format!("${{{name}}}"), value);
            }
        };
        wanted.documents.values_mut().for_each(|it| document::change_strings(it, &fill));
        for runner in &runners {
            let settings = runner.block.set.iter().filter(|it| runner.keeps(&it.file));
            wanted.defaults.extend(settings.filter_map(|setting| {
                let keys =
                    setting.keys.iter().map(|key| expand(key, &values)).collect::<Option<_>>()?;
                let value = match setting.value.as_str() {
                    Some(text) => expand(text, &values)?.into(),
                    None => setting.value.clone(),
                };
                Some(Setting { file: setting.file.clone(), keys, value })
            }));
        }
        let state = StateFiles(sandbox.agent_state(record));
        wanted.apply(sandbox.home(), &state, |path| runners.iter().any(|it| it.keeps(path)))
    }
}

impl Definition {
    /// Writes those of its `set` lines that need no variable.
    pub(crate) fn deliver_defaults(&self, sandbox: &Sandbox, record: &Record) -> Result<(), Error> {
        Equipment { runners: vec![self.clone()], ..Equipment::default() }.deliver(
            sandbox,
            record,
            &[],
        )
    }
}

/// The address is left out, since it may hold a password.
fn unusable_gateway(setting: &str, secret: &str) -> Error {
    let message = format!("{setting} is no address to which {secret} can be sent safely");
    Error::new(Code::InvalidArgument, message).hint(format!(
        "set {setting} to https://NAME[:PORT][/PATH] or http://localhost:PORT[/PATH], or unset it"
    ))
}

/// Replaces `${NAME}`, `${NAME:+TEXT}` and `${NAME: -LENGTH}` as bash does. `None` if a variable is
/// unset.
fn expand(mut text: &str, values: &BTreeMap<&str, &str>) -> Option<String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        let (inner, after) = rest.split_once('}')?;
        let (name, operation) = inner.split_once(':').unwrap_or((inner, ""));
        let value = *values.get(name)?;
        expanded += before;
        expanded += match (operation.strip_prefix('+'), operation.strip_prefix(" -")) {
            (Some(instead), _) => instead,
            (_, Some(length)) => value.get(value.len().saturating_sub(length.parse().ok()?)..)?,
            _ => value,
        };
        text = after;
    }
    Some(expanded + text)
}

#[cfg(test)]
mod tests;
