//! What a remote is told of a sandbox with each call. It has no secret, and no path to read.

use std::collections::BTreeMap;
use std::time::SystemTime;

use clawk_api::{Error, Preferences};
use clawk_config::{RuleSet, RunnerBlock};
use clawk_vmm::{Keys, Provider};
use serde::{Deserialize, Serialize};

use crate::policy::Registries;
use crate::store::{Home, Location, NamedStore, Namespace, Record, Rules, Stored};

/// A sandbox's record, and the user's stored settings.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub(super) record: Record,
    pub(super) stored: StoredSettings,
    /// When they were read. Calls can overtake each other.
    pub(super) time: SystemTime,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct StoredSettings {
    policies: BTreeMap<String, RuleSet>,
    namespaces: BTreeMap<String, Namespace>,
    runners: BTreeMap<String, RunnerBlock>,
    rules: Rules,
    preferences: Preferences,
    registries: Registries,
}

impl Settings {
    pub(super) fn new(
        home: &Home,
        read: impl FnOnce() -> Result<Record, Error>,
    ) -> Result<Self, Error> {
        let time = SystemTime::now();
        let mut record = read()?;
        record.guest_config.files.clear();
        record.guest_config.shares.clear();
        record.namespace_secrets.values_mut().for_each(|secret| secret.from = None);
        let record = Record {
            // The owner ends it, after it has fetched the work.
            ephemeral: false,
            provider: Some(record.provider).filter(|&it| it != Provider::Hvf).unwrap_or_default(),
            forwards: Vec::new(),
            auto_forward: false,
            ssh_keys: Keys::Off,
            sources: BTreeMap::new(),
            recipes: BTreeMap::new(),
            applied: None,
            location: Location { is_hosted: true, uid: record.location.uid, ..Location::default() },
            ..record
        };
        Ok(Self { record, stored: StoredSettings::of(home)?, time })
    }

    /// With its name, it tells the sandbox from every other that has had that name.
    pub fn stamp(&self) -> String {
        self.record.stamp()
    }

    /// Its number of vCPUs, and its memory in bytes.
    pub fn shape(&self) -> (u8, u64) {
        (self.record.cpus, self.record.memory.bytes())
    }

    /// How many trees its workspace has.
    pub fn trees(&self) -> usize {
        self.record.trees.len()
    }

    /// Whether an agent has been started in it.
    pub fn has_run_agents(&self) -> bool {
        self.record.runner.is_some()
    }
}

fn replace_all<T: NamedStore + PartialEq>(
    home: &Home,
    new: &BTreeMap<String, T>,
) -> Result<(), Error> {
    let old = T::all(home)?;
    for (name, value) in new.iter().filter(|(name, value)| old.get(*name) != Some(value)) {
        value.put(home, name)?;
    }
    old.keys()
        .filter(|name| !new.contains_key(*name))
        .try_for_each(|it| T::remove(home, it).map(drop))
}

impl StoredSettings {
    fn of(home: &Home) -> Result<Self, Error> {
        let only_rules = |(name, it): (String, Namespace)| {
            (name, Namespace { network: it.network, ..Namespace::default() })
        };
        let registries = match home.hosting {
            Some(_) => {
                Registries::load(&home.path().join(Registries::OF_OWNER))?.unwrap_or_default()
            }
            None => Registries::of(home)?.for_remote(),
        };
        let agent_settings = home.preferences()?.agent_settings;
        Ok(Self {
            policies: RuleSet::all(home)?,
            namespaces: Namespace::all(home)?.into_iter().map(only_rules).collect(),
            runners: RunnerBlock::all(home)?,
            rules: Rules::load(home.path())?.unwrap_or_default(),
            preferences: Preferences { agent_settings, ..Preferences::default() },
            registries,
        })
    }

    /// Makes them those of a remote's `home`, and says whether that has changed anything.
    pub(super) fn store(&self, home: &Home) -> Result<bool, Error> {
        if Self::of(home).is_ok_and(|old| old == *self) {
            return Ok(false);
        }
        replace_all(home, &self.policies)?;
        replace_all(home, &self.namespaces)?;
        replace_all(home, &self.runners)?;
        let _lock = home.lock()?;
        self.rules.store(home.path())?;
        self.preferences.store(home.path())?;
        self.registries.store(&home.private_folder(Registries::OF_OWNER)?).map(|()| true)
    }
}
