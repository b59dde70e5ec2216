//! Equipping a sandbox's agents, and the set-up that the user goes through once.

use std::ffi::OsString;

use clawk_api::{Error, Preferences, RunnerInfo};

use crate::agents::{Definition, Equipment, StateFiles};
use crate::store::{Home, Lack, Pinned, Record, Sandbox, Stored};

impl Sandbox {
    /// Gives the keeper the caller's credentials, and the agents their settings and their hosts.
    /// Returns the variables that a command is to have.
    pub(super) fn equip(
        &self,
        record: &Record,
        launched: Option<&Definition>,
        with_all: bool,
        may_notify: bool,
    ) -> Result<Vec<(OsString, OsString)>, Error> {
        let home = self.home();
        let lack = || Lack::Equipment {
            launched: launched.map(|it| it.name.clone()),
            with_all,
            known: StateFiles(self.agent_state(record)).known(),
        };
        let mut equipment = match home.ask_owner(lack)? {
            Some(equipment) => equipment,
            None => Equipment::gather(home, record, launched, with_all)?,
        };
        let secrets = std::mem::take(&mut equipment.secrets);
        let mut env = std::mem::take(&mut equipment.env);
        env.extend(self.share_credentials_with(record, secrets, may_notify)?);
        if launched.is_none() && !with_all {
            return Ok(env);
        }
        self.allow_hosts_of(&equipment)?;
        if let Some(runner) = launched.filter(|it| !equipment.is_signed_in(&it.name)) {
            self.mention_sign_in(runner, record);
        }
        equipment.deliver(self, record, &env)?;
        // These are for the settings files alone.
        env.retain(|(name, _)| {
            !["CLAWK_LOGIN_", "CLAWK_SETTING_"]
                .iter()
                .any(|it| name.as_encoded_bytes().starts_with(it.as_bytes()))
        });
        Ok(env)
    }

    pub(super) fn allow_hosts_of(&self, equipment: &Equipment) -> Result<(), Error> {
        self.edit(|record| {
            record.agent_hosts.extend(equipment.hosts.clone());
            record.agent_hosts.retain(|_, rules| !rules.is_empty());
            Ok(())
        })
    }

    /// Whether it has signed in by itself, in this sandbox.
    pub(super) fn has_own_login(&self, runner: &Definition, record: &Record) -> bool {
        let state = StateFiles(self.agent_state(record));
        runner.block.login.as_ref().is_some_and(|login| {
            let text = state.read(&login.file).ok().flatten().unwrap_or_default();
            let text = String::from_utf8_lossy(&text);
            login.tokens.keys().any(|key| text.contains(key)) && !text.contains("clawk-placeholder")
        })
    }

    fn mention_sign_in(&self, runner: &Definition, record: &Record) {
        let Definition { name, block } = runner;
        let has_file = self.has_own_login(runner, record);
        let Some(variable) = block.secrets.keys().next().filter(|_| !has_file) else { return };
        let login = block
            .login
            .as_ref()
            .map(|_| format!("run `clawk auth login {name}` once for all sandboxes, or "));
        self.home().notice(format_args!(
            "{name} has no login from this machine; {}set {variable}",
            login.unwrap_or_default()
        ));
    }
}

impl Home {
    pub(super) fn setup(&self, chosen: Option<Preferences>) -> Result<Vec<RunnerInfo>, Error> {
        let runners = self.runners(None)?;
        if let Some(chosen) = chosen {
            let lock = self.lock()?;
            chosen.store(self.path())?;
            drop(lock);
            for runner in runners.iter().filter(|_| chosen.agent_settings) {
                runner.share_if_cached(self).unwrap_or_else(|error| self.notice(error));
            }
            self.write_launchers()?;
        }
        let nowhere = Record::new("/".into(), Pinned::default(), Pinned::default());
        let describe = |runner: &Definition| RunnerInfo {
            name: runner.name.clone(),
            has_settings: runner.has_own_settings(self),
            is_downloaded: runner.is_downloaded(self),
            is_signed_in: Equipment::gather(self, &nowhere, Some(runner), false)
                .is_ok_and(|it| it.is_signed_in(&runner.name)),
            has_login: runner.block.login.is_some(),
        };
        Ok(runners.iter().map(describe).collect())
    }
}
