//! What a sandbox is: everything needed to boot it again.

use std::path::PathBuf;
use std::time::SystemTime;

use clawk_vmm::{Builder, ByteSize, Layer, Policy, Provider, Rule};
use serde::{Deserialize, Serialize};

use crate::stored::Stored;

/// A sandbox's settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Record {
    /// The host folder that the guest sees, at the same path.
    pub workspace: PathBuf,
    /// When the sandbox was made.
    pub created: SystemTime,
    /// It is destroyed as soon as the client that started it is gone.
    pub ephemeral: bool,
    /// The provider that was asked for.
    pub provider: Provider,
    /// The base of its disk, which can never change.
    pub image: Pinned,
    /// Its kernel.
    pub kernel: Pinned,
    /// Its number of vCPUs.
    pub cpus: u8,
    /// The size of its memory.
    pub memory: ByteSize,
    /// The rules that the user has added.
    pub network: Rules,
}

/// An image or a kernel in the home's own store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pinned {
    /// What the user calls it.
    pub name: String,
    /// Its content address.
    pub id: String,
}

/// Network rules. A rule is in at most one of the two lists.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules {
    allow: Vec<Rule>,
    block: Vec<Rule>,
}

impl Record {
    /// A lasting sandbox of the default shape, with no network.
    pub fn new(workspace: PathBuf, image: Pinned, kernel: Pinned) -> Self {
        Self {
            workspace,
            created: SystemTime::now(),
            ephemeral: false,
            provider: Provider::Auto,
            image,
            kernel,
            cpus: Builder::DEFAULT_CPUS,
            memory: Builder::DEFAULT_MEMORY,
            network: Rules::default(),
        }
    }
}

impl Stored for Record {
    const FILE: &str = "record.json";
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        !self.ephemeral
    }
}

impl Rules {
    /// What is allowed.
    pub fn allowed(&self) -> &[Rule] {
        &self.allow
    }

    /// What is blocked.
    pub fn blocked(&self) -> &[Rule] {
        &self.block
    }

    /// Allows `rule`, in place of a block of the same.
    pub fn allow(&mut self, rule: &Rule) {
        if !self.allow.contains(rule) {
            self.remove(rule);
            self.allow.push(rule.clone());
        }
    }

    /// Blocks `rule`, in place of an allow of the same.
    pub fn block(&mut self, rule: &Rule) {
        if !self.block.contains(rule) {
            self.remove(rule);
            self.block.push(rule.clone());
        }
    }

    /// Forgets `rule`, and says whether it was there.
    pub fn remove(&mut self, rule: &Rule) -> bool {
        [&mut self.allow, &mut self.block]
            .into_iter()
            .any(|list| list.extract_if(.., |listed| listed == rule).count() > 0)
    }

    /// Blocks are a layer of their own, so that one beats any allow, however specific.
    pub(crate) fn policy(&self) -> Policy {
        let (mut allows, mut blocks) = (Layer::default(), Layer::default());
        for rule in &self.allow {
            allows.allow(rule.clone());
        }
        for rule in &self.block {
            blocks.deny(rule.clone());
        }
        Policy::new([allows, blocks])
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// As it is on users' disks. It must load in every later release.
    const VERSION_1: &str = r#"{
        "version": 1, "workspace": "/src/shop", "created": {"secs_since_epoch": 1, "nanos_since_epoch": 0},
        "ephemeral": false, "provider": "auto", "cpus": 2, "memory": 4294967296,
        "image": {"name": "default", "id": "1a"}, "kernel": {"name": "stock", "id": "2b"},
        "network": {"allow": ["good.test:80"], "block": ["evil.test"]}
    }"#;

    fn load(text: &str) -> Result<Option<Record>, crate::Error> {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(Record::FILE), text).unwrap();
        Record::load(folder.path())
    }

    #[test]
    fn version_1_loads_and_is_what_gets_written() {
        let record = load(VERSION_1).unwrap().unwrap();
        assert_eq!(record.network.blocked(), ["evil.test".parse().unwrap()]);
        let folder = tempfile::tempdir().unwrap();
        record.store(folder.path()).unwrap();
        let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(
            json(&fs::read_to_string(folder.path().join(Record::FILE)).unwrap()),
            json(VERSION_1)
        );
    }

    #[test]
    fn a_newer_or_damaged_record_says_what_to_do() {
        assert!(load(r#"{"version": 2}"#).unwrap_err().to_string().contains("upgrade clawk"));
        assert!(load(&VERSION_1[..90]).unwrap_err().to_string().contains("clawk destroy"));
    }
}
