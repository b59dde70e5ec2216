//! What a sandbox is: everything needed to boot it again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use clawk_api::{Code, Error, Fence, Forward, Runner, SandboxName};
use clawk_config::{NamespaceSecret, RuleSet, RunnerBlock, Tool};
use clawk_message::Context;
use clawk_vmm::{Builder, ByteSize, Keys, Provider, Rule};
use serde::{Deserialize, Serialize};

use crate::store::{GuestConfig, Hook, Namespace, Remote, Rules, SharedFolder, Stored, Tree};

/// A sandbox's settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// The host folder that implies this sandbox. Commands start at the same path in the guest.
    pub workspace: PathBuf,
    /// The folders that the guest works on: the workspace, or the repos that make it up.
    pub trees: Vec<Tree>,
    /// The namespace that it was made in, whose network rules apply as they stand at each boot.
    pub namespace: String,
    /// When the sandbox was made.
    pub created: SystemTime,
    /// It is destroyed as soon as the client that started it is gone.
    pub ephemeral: bool,
    /// Its guest works on copies of the trees.
    #[serde(default)]
    pub isolated: bool,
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
    /// Its guest may run guests.
    pub nested: bool,
    /// How long it may be idle, unless that is for ever.
    pub idle_timeout: Option<Duration>,
    /// The network rules of its `clawk.mod`.
    pub declared: RuleSet,
    /// The policies that its `clawk.mod` defines. A stored one of the same name wins.
    pub policies: BTreeMap<String, RuleSet>,
    /// The rules that the user has added.
    pub network: Rules,
    /// Ports of the host's loopback that lead into the guest.
    pub forwards: Vec<Forward>,
    /// The hosts to which each variable's value may be sent; the guest gets a placeholder.
    pub secrets: BTreeMap<String, Vec<String>>,
    /// The keys of the user's ssh-agent that the guest may use.
    pub ssh_keys: Keys,
    /// The agent that was started last.
    pub runner: Option<Runner>,
    /// What its namespace and its `clawk.mod` put into the guest.
    #[serde(rename = "furnishing")]
    pub guest_config: GuestConfig,
    /// Run once, after the first boot.
    pub on_create: Vec<Hook>,
    /// Run after each boot.
    pub on_up: Vec<Hook>,
    /// Where a `clawk.mod` was looked for, with the digest of each that was found.
    pub sources: BTreeMap<PathBuf, Option<String>>,
    /// The same for the Dockerfile and the `devcontainer.json` that its image was made from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recipes: BTreeMap<PathBuf, Option<String>>,
    /// The first release did not keep this; see [`Record::applied`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub applied: Option<Applied>,
    /// Those in its image, and those that a reload has installed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub toolchains: Toolchains,
    /// The registries of its image's package clients. They count as part of the default policy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image_hosts: Vec<Rule>,
    /// The git remotes that its guest may use. Their hosts count likewise.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remotes: Vec<Remote>,
    /// Whatever the guest listens on is forwarded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub auto_forward: bool,
    /// The runners that its `clawk.mod` defines. A stored one of the same name wins.
    #[serde(default, skip_serializing_if = "is_default")]
    pub runners: BTreeMap<String, RunnerBlock>,
    /// What each runner needed at its last start. These count as part of the default policy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub agent_hosts: BTreeMap<String, Vec<Rule>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub forked_from: Option<SandboxName>,
    /// It was forked by `clawk try`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_attempt: bool,
    /// It was given `--strict`. Its files and its namespace can use that policy too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_strict: bool,
    /// Those of its namespace, as they last stood. Each wins over one of its name in `secrets`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace_secrets: BTreeMap<String, NamespaceSecret>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub fence: Option<Fence<Rule>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub location: Location,
}

/// Where a sandbox runs. Writing the owner's record is the one step that moves it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Location {
    /// The remote that has its machine. This home then has only its settings, and a copy of its
    /// workspace as that was last fetched.
    pub remote: Option<String>,
    /// It is being created there.
    pub is_undelivered: bool,
    /// The remotes that may have files of it from a move, which are no longer needed.
    pub leftovers: BTreeSet<String>,
    /// This home may have such files.
    pub has_leftovers_here: bool,
    /// This machine runs it for an owner elsewhere, whose record is the one that counts.
    pub(crate) is_hosted: bool,
    /// That of the guest's user, which must be the same on every host.
    pub(crate) uid: Option<u32>,
    /// That of its disk, if that may not be this machine's.
    pub architecture: Option<String>,
    /// When its conversations were last sent from here.
    pub(crate) departed: Option<SystemTime>,
}

impl Location {
    /// A clone runs where its original does.
    pub(crate) fn of_clone(&self) -> Self {
        let Self { remote, is_hosted, uid, architecture, .. } = self.clone();
        let is_undelivered = remote.is_some();
        Self { remote, is_undelivered, is_hosted, uid, architecture, ..Self::default() }
    }
}

/// What the files last said of the settings that a flag or a command can change too. A reload
/// changes only what the files now say otherwise.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Applied {
    pub provider: Option<Provider>,
    pub cpus: Option<u8>,
    pub memory: Option<ByteSize>,
    pub kernel: Option<String>,
    /// The `--image` that took the place of the files'.
    pub image_flag: Option<String>,
    /// The image's name, or a digest of how it is built. `None` if that is not known.
    pub image: Option<String>,
    /// The image is clawk's own, with or without toolchains.
    pub is_our_image: bool,
    pub forwards: Vec<Forward>,
    pub auto_forward: bool,
    pub shares: Vec<SharedFolder>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The entries of `tools` and `packages`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Toolchains {
    pub tools: Vec<Tool>,
    pub packages: Vec<String>,
}

/// An image or a kernel in the home's own store.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pinned {
    /// What the user calls it.
    pub name: String,
    /// Its content address.
    pub id: String,
}

impl Record {
    /// How long a sandbox may be idle by default.
    pub const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(30 * 60);

    /// A lasting sandbox of the default shape, with the default policy.
    pub fn new(workspace: PathBuf, image: Pinned, kernel: Pinned) -> Self {
        Self {
            trees: vec![Tree::new(workspace.clone())],
            workspace,
            namespace: Namespace::DEFAULT.into(),
            created: SystemTime::now(),
            ephemeral: false,
            isolated: false,
            provider: Provider::Auto,
            image,
            kernel,
            cpus: Builder::DEFAULT_CPUS,
            memory: Builder::DEFAULT_MEMORY,
            nested: false,
            idle_timeout: Some(Self::DEFAULT_IDLE_TIMEOUT),
            declared: RuleSet::default(),
            policies: BTreeMap::new(),
            network: Rules::default(),
            forwards: Vec::new(),
            secrets: BTreeMap::new(),
            ssh_keys: Keys::All,
            runner: None,
            guest_config: GuestConfig::default(),
            on_create: Vec::new(),
            on_up: Vec::new(),
            sources: BTreeMap::new(),
            recipes: BTreeMap::new(),
            applied: None,
            toolchains: Toolchains::default(),
            image_hosts: Vec::new(),
            remotes: Vec::new(),
            auto_forward: false,
            runners: BTreeMap::new(),
            agent_hosts: BTreeMap::new(),
            forked_from: None,
            is_attempt: false,
            is_strict: false,
            namespace_secrets: BTreeMap::new(),
            fence: None,
            location: Location::default(),
        }
    }

    /// The hosts of each secret, from its namespace or else from its files.
    pub fn all_secrets(&self) -> BTreeMap<&str, &[String]> {
        let of_namespace = self.namespace_secrets.iter().map(|(name, it)| (name, &it.hosts));
        self.secrets.iter().chain(of_namespace).map(|(name, hosts)| (&**name, &**hosts)).collect()
    }

    pub fn has_secret(&self, name: &str) -> bool {
        self.secrets.contains_key(name) || self.namespace_secrets.contains_key(name)
    }

    /// In a record of the first release, only files can have given the shares.
    pub fn applied(&self) -> Applied {
        self.applied.clone().unwrap_or_else(|| Applied {
            is_our_image: self.image.name == "default",
            shares: self.guest_config.shares.clone(),
            ..Applied::default()
        })
    }

    /// Whether its workspace is a folder of worktrees.
    pub fn is_ticket(&self, home: &super::Home) -> bool {
        self.workspace.parent() == Some(&home.worktrees())
    }

    /// With its name, it tells this sandbox from every other that has had that name.
    pub fn stamp(&self) -> String {
        let age = self.created.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        format!("{:x}", age.as_micros())
    }

    pub fn has_hooks(&self) -> bool {
        !self.on_create.is_empty() || !self.on_up.is_empty()
    }

    /// [`check_paths`](Self::check_paths), for the `files` alone.
    pub fn check_files(&self) -> Result<(), Error> {
        let guest_config = GuestConfig { shares: Vec::new(), ..self.guest_config.clone() };
        Self { trees: Vec::new(), guest_config, ..self.clone() }.check_paths()
    }

    /// A path may lie where a guest can write, and be swapped for a link to something of the user's.
    pub fn check_paths(&self) -> Result<(), Error> {
        let trees = self.trees.iter().filter(|tree| tree.mirror.is_none()).map(|tree| &tree.path);
        let shares = self.guest_config.shares.iter().map(|share| &share.host);
        let files = self.guest_config.files.iter().map(|file| &file.host);
        // One that is missing is not copied.
        let files = files.filter(|path| !path.try_exists().is_ok_and(|exists| !exists));
        for path in trees.chain(shares).chain(files) {
            let shown = path.display();
            let real =
                path.canonicalize().context(format_args!("find {shown}, which the sandbox uses"));
            let is_share = self.guest_config.shares.iter().any(|share| share.host == *path);
            let real = real.map_err(Error::from).map_err(|error| match is_share {
                true => error.hint("put it back, or drop it with `clawk share remove`"),
                false => error,
            })?;
            if real != *path {
                let message = format!("{shown} now leads to {}", real.display());
                return Err(Error::new(Code::UnsafePath, message)
                    .hint("put it back, or run `clawk destroy` and start afresh"));
            }
        }
        Ok(())
    }
}

impl Stored for Record {
    const FILE: &str = "record.json";
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        !self.ephemeral
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// As it is on users' disks. It must load in every later release.
    const VERSION_1: &str = r#"{
        "version": 1, "workspace": "/src/shop", "created": {"secs_since_epoch": 1, "nanos_since_epoch": 0},
        "ephemeral": false, "isolated": false, "provider": "auto", "cpus": 2, "memory": 4294967296,
        "image": {"name": "default", "id": "1a"}, "kernel": {"name": "stock", "id": "2b"},
        "trees": [{"path": "/src/shop", "hide": [".env"], "private": ["target"]}],
        "namespace": "default", "nested": false, "idle_timeout": {"secs": 60, "nanos": 0},
        "declared": {"use": ["corp"], "allow": ["a.test"], "deny": [], "sources": [], "refresh": null, "dns_open": false},
        "policies": {"corp": {"use": null, "allow": [], "deny": ["10.0.0.0/8"], "sources": ["https://a.test/l"],
            "refresh": {"secs": 60, "nanos": 0}, "dns_open": false}},
        "network": {"allow": ["good.test:80"], "block": ["evil.test"]},
        "forwards": [{"host": 8080, "guest": 80}], "secrets": {"TOKEN": ["a.test"]},
        "ssh_keys": {"only": ["work"]}, "runner": "claude",
        "furnishing": {
            "files": [{"host": "/h/.netrc", "guest": "/home/agent/.netrc", "mode": 384}],
            "shares": [{"host": "/h/.aws", "guest": "/home/agent/.aws", "read_only": true}],
            "env": [{"name": "A", "value": {"literal": "1"}},
                {"name": "B", "value": {"host": {"name": "C", "fallback": {"default": "2"}, "empty_is_unset": true}}}],
            "instructions": ["Prefer pnpm."], "memory": []
        },
        "on_create": [{"command": "make", "directory": "/src/shop"}], "on_up": [],
        "sources": {"/src/shop/clawk.mod": "3c"}
    }"#;

    fn load(text: &str) -> Result<Option<Record>, Error> {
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
