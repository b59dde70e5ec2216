//! The hosts of the built-in policies.

use std::fs::{self, File};
use std::io::{Read, Write};

use clawk_api::Error;
use clawk_guard::{HostKey, Repository, SshServer, Strict};
use clawk_message::Context;
use clawk_vmm::Rule;

use super::Registries;
use crate::store::{Home, Record, Remote, SshHost};

/// Exact names only: anyone can rent a name under some of GitHub's domains.
const GITHUB: [&str; 2] = ["github.com", "api.github.com"];
const GITHUB_SSH: &str = "ssh.github.com";
const GITHUB_DOWNLOADS: [&str; 4] = [
    "codeload.github.com",
    "raw.githubusercontent.com",
    "objects.githubusercontent.com",
    "release-assets.githubusercontent.com",
];
const GITHUB_LFS: &str = "lfs.github.com";

/// The agents' hosts that every sandbox may reach. A runner adds its others once it is started.
const AGENTS: [&str; 10] = [
    "api.anthropic.com",
    "platform.claude.com",
    "claude.ai",
    "claude.com",
    "api.openai.com",
    "auth.openai.com",
    "chatgpt.com",
    "opencode.ai",
    "models.opencode.ai",
    "pi.dev",
];

/// In the home. It holds the seed of the guards' ssh key.
const HOST_KEY: &str = "ssh-guard-key";

fn parse<'a>(hosts: &'a [&str]) -> impl Iterator<Item = Rule> + 'a {
    hosts.iter().filter_map(|host| host.parse().ok())
}

/// What the policy `default` allows.
pub(super) fn default_hosts(home: &Home, record: Option<&Record>) -> Result<Vec<Rule>, Error> {
    let fixed = [&AGENTS[..], &GITHUB, &[GITHUB_SSH], &GITHUB_DOWNLOADS].concat();
    let mut allow: Vec<Rule> = parse(&fixed).collect();
    allow.extend(Registries::of(home)?.rules());
    if let Some(record) = record {
        let remotes = record.remotes.iter().flat_map(|remote| &remote.hosts);
        for rule in
            record.image_hosts.iter().chain(remotes).chain(record.agent_hosts.values().flatten())
        {
            if !allow.contains(rule) {
                allow.push(rule.clone());
            }
        }
    }
    Ok(allow)
}

/// The same hosts, by what the policy `strict` lets them be asked for.
pub(super) fn strict(home: &Home, record: Option<&Record>) -> Result<Strict, Error> {
    let registries = Registries::of(home)?;
    let mut strict = Strict {
        registries: registries.rules().chain(parse(&GITHUB_DOWNLOADS)).collect(),
        npm: registries.npm().map(String::from),
        forges: parse(&GITHUB).collect(),
        models: parse(&AGENTS).collect(),
        repositories: Vec::new(),
    };
    let Some(record) = record else { return Ok(strict) };
    strict.registries.extend_from_slice(&record.image_hosts);
    strict.models.extend(record.agent_hosts.values().flatten().cloned());
    for remote in &record.remotes {
        let Some(repository) = repository(remote) else { continue };
        // The others are for LFS.
        for rule in remote.hosts.iter().skip(1) {
            let is_forge = [Some(GITHUB_LFS), Some(&*repository.host)].contains(&rule.name());
            if is_forge { &mut strict.forges } else { &mut strict.registries }.push(rule.clone());
        }
        strict.repositories.push(repository);
    }
    Ok(strict)
}

/// `None` for an address, and for git's own protocol, which cannot be guarded.
fn repository(remote: &Remote) -> Option<Repository> {
    let server = remote.hosts.first()?;
    let url = crate::address::parse_git_url(&remote.url).filter(|url| url.scheme() != "git")?;
    let ssh = remote.ssh.clone().map(|host| {
        let SshHost { user, key_name, accepts_new, keys, identities, identities_only, .. } = host;
        SshServer { user, key_name, accepts_new, keys, identities, identities_only }
    });
    Some(Repository {
        host: server.name()?.into(),
        port: server.port()?,
        path: url.path().into(),
        ssh,
    })
}

impl Home {
    /// With it, a keeper stands in for the ssh servers of a strict sandbox. It is secret, since a
    /// guest that knows it may later be allowed to reach the real network.
    pub(crate) fn ssh_guard_key(&self) -> Result<HostKey, Error> {
        let path = self.path().join(HOST_KEY);
        let create = || {
            let mut seed = [0; 32];
            File::open("/dev/urandom")?.read_exact(&mut seed)?;
            let mut draft = tempfile::NamedTempFile::new_in(self.path())?;
            draft.write_all(&seed)?;
            draft.as_file().sync_all()?;
            // Of two that race, the first wins.
            let _ = draft.persist_noclobber(&path);
            fs::read(&path)
        };
        let seed = fs::read(&path).or_else(|_| create());
        let seed =
            seed.and_then(|it| it.try_into().map_err(|_| std::io::ErrorKind::InvalidData.into()));
        Ok(HostKey::from_seed(&seed.context(format_args!("read {}", path.display()))?))
    }
}
