//! Answering a remote that needs something of the user's. It is as hostile as a guest, so all that
//! it gets follows from the record here, and from what the user consents to.

use clawk_api::{Call, Code, Error, Runner};
use clawk_broker::Secret;
use clawk_config::Value as Source;
use clawk_message::sanitize;
use serde::Serialize;
use serde_json::Value;

use super::{Need, Owned};
use crate::agents::Equipment;
use crate::daemon::run_secret_command;
use crate::git::Files;
use crate::service::Local;
use crate::service::boot_inputs::read_copied_files;
use crate::store::{GUEST_HOME, Lack, Namespace, Pinned, Record, Sandbox};

/// Says for each of the things described whether it may be sent.
pub type Consent<'a> = &'a dyn Fn(&[String]) -> Result<Vec<bool>, Error>;

fn describe(secret: &Secret) -> String {
    let name = match secret.name() {
        name if name.starts_with("CLAWK_LOGIN_") => "your agent's login",
        name if name.starts_with("CLAWK_GIT_") => "your git login",
        name => name,
    };
    format!("{name}, for {}", secret.hosts().join(", "))
}

/// Keeps those of `items` that need no consent, for which `describe` gives `None`, or that have it.
/// Returns the others.
fn withhold<T>(
    items: &mut Vec<T>,
    consent: Consent<'_>,
    describe: impl Fn(&T) -> Option<String>,
) -> Result<Vec<T>, Error> {
    let asked: Vec<_> = items.iter().filter_map(&describe).collect();
    let mut allowed = consent(&asked)?.into_iter();
    Ok(items.extract_if(.., |it| describe(it).is_some() && allowed.next() != Some(true)).collect())
}

fn reply(value: impl Serialize) -> Result<Value, Error> {
    serde_json::to_value(value).map_err(|why| Error::new(Code::HostError, why))
}

impl Local {
    /// Meets a `need` of `sandbox`. One of which this machine has no record gets only what is in
    /// the `namespace`. The user may have `asked_for` a runner just now.
    pub fn supply(
        &self,
        call: &Call,
        sandbox: Option<&Owned>,
        namespace: Option<&str>,
        asked_for: Option<&Runner>,
        Need(lack): Need,
        consent: Consent<'_>,
    ) -> Result<Value, Error> {
        let home = &self.home(call);
        let (sandbox, record) = match sandbox {
            Some(owned) => (owned.sandbox.clone(), owned.record()?),
            None => {
                let mut record =
                    Record::new(GUEST_HOME.into(), Pinned::default(), Pinned::default());
                let namespace = home.namespace(namespace.unwrap_or(Namespace::DEFAULT))?;
                let Namespace { guest_config, secrets, .. } = namespace.unwrap_or_default();
                record.trees.clear();
                record.guest_config = guest_config;
                record.namespace_secrets = secrets;
                (Sandbox::without_folder(home), record)
            }
        };
        match lack {
            Lack::Credentials => sandbox.supply_credentials(&record, consent),
            Lack::Equipment { launched, with_all, known } => {
                let default = record.guest_config.default_runner.clone().unwrap_or_default();
                let is_expected = |it: &Runner| {
                    [asked_for, Some(&default), record.runner.as_ref()].contains(&Some(it))
                        || record.agent_hosts.contains_key(it.name())
                };
                let launched = launched.filter(is_expected);
                let runner =
                    launched.as_ref().map(|it| home.runner(it, Some(&record))).transpose()?;
                let with_all = with_all && home.preferences()?.agent_settings;
                let mut equipment = Equipment::gather(home, &record, runner.as_ref(), with_all)?;
                let withheld =
                    withhold(&mut equipment.secrets, consent, |it| Some(describe(&it.0)))?;
                equipment.pack(&known, withheld.iter().map(|it| it.0.name()));
                if sandbox.exists() {
                    sandbox.allow_hosts_of(&equipment)?;
                    sandbox.update(|record| {
                        record.runner = launched.or(record.runner.take());
                        Ok(())
                    })?;
                }
                reply(equipment)
            }
            Lack::Git { stand_ins } => reply(Files::of_settings(home, &record, &stand_ins)?),
            Lack::Files => {
                record.check_files()?;
                let mut record = record;
                withhold(&mut record.guest_config.files, consent, |file| {
                    Some(sanitize(format_args!(
                        "the file {}, which the guest can read",
                        file.host.display()
                    )))
                })?;
                reply(read_copied_files(home, &record)?)
            }
        }
    }
}

impl Sandbox {
    fn supply_credentials(&self, record: &Record, consent: Consent<'_>) -> Result<Value, Error> {
        let (credentials, mut env) = self.gather_credentials(record)?;
        let mut secrets = credentials.secrets;
        let has_value =
            |(secret, value): &(Secret, Option<String>)| value.is_some() || secret.is_renewed();
        let withheld =
            withhold(&mut secrets, consent, |it| has_value(it).then(|| describe(&it.0)))?;
        if let Some(commands) = credentials.commands {
            for (secret, value) in &mut secrets {
                let Some(line) = commands.lines.get(secret.name()) else { continue };
                match run_secret_command(line, commands.env.clone()) {
                    Ok(printed) => *value = Some(printed),
                    Err(why) => self.home().notice(format_args!(
                        "the `from` command of the secret {} {why}",
                        secret.name()
                    )),
                }
            }
        }
        // As for one that is unset, the guest gets a placeholder that stands for nothing.
        secrets.extend(withheld.into_iter().map(|(secret, _)| (secret, None)));

        let caller = self.home().caller();
        withhold(&mut env, consent, |(name, _)| {
            let entry = record.guest_config.env.iter().find(|it| *name == *it.name)?;
            let Source::Host { name, .. } = &entry.value else { return None };
            caller.variable(name).map(|_| format!("the variable {name}, which the guest can read"))
        })?;
        reply((secrets, env))
    }
}
