//! The user's remotes, and what each may be sent. They are in the home's `remotes.json`.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use clawk_api::{Answer, Call, Code, Error, Question, Result, SandboxName};
use clawk_message::{Context, sanitize};
use serde::{Deserialize, Serialize};

const FILE: &str = "remotes.json";
const VERSION: u32 = 1;
/// What `--to` and `--on` call this machine.
pub(crate) const LOCAL: &str = "local";

/// The remotes of one home.
#[derive(Clone, Debug)]
pub struct Remotes(PathBuf);

/// One of them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RemoteInfo {
    /// An address that was given in place of a name is its own name.
    pub name: String,
    /// `ssh://…` or `k8s://…`.
    pub url: String,
    /// For each secret that the user was asked about, whether it may be sent there.
    pub secrets: BTreeMap<String, bool>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    /// Random. It names this user's folder on each remote.
    owner: SandboxName,
    remotes: Vec<RemoteInfo>,
}

impl Remotes {
    pub(crate) fn of(home: &Path) -> Self {
        Self(home.into())
    }

    /// False until a remote is first used.
    pub(crate) fn exist(&self) -> bool {
        self.0.join(FILE).exists()
    }

    fn load(&self) -> Result<Option<Stored>> {
        let path = self.0.join(FILE);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            outcome => outcome.context(format_args!("read {}", path.display()))?,
        };
        let unreadable = |why: &dyn std::fmt::Display| {
            Error::new(Code::UnreadableData, format!("cannot read {}: {why}", path.display()))
        };
        let value: serde_json::Value =
            serde_json::from_slice(&bytes).map_err(|why| unreadable(&why))?;
        if value["version"] != VERSION {
            return Err(unreadable(&"it is from a newer clawk").hint("upgrade clawk"));
        }
        serde_json::from_value(value).map_err(|why| unreadable(&why))
    }

    fn change<T>(&self, change: impl FnOnce(&mut Stored) -> T) -> Result<T> {
        let action = format!("write {}", self.0.join(FILE).display());
        let lock = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            File::create(self.0.join("remotes.lock")).and_then(|it| it.lock().map(|()| it))
        };
        let _lock = lock().context(&action)?;
        let owner = crate::random::<8>()?.map(|byte| format!("{byte:02x}")).concat().parse()?;
        let mut stored =
            self.load()?.unwrap_or(Stored { version: VERSION, owner, remotes: Vec::new() });
        let outcome = change(&mut stored);
        let write = || -> io::Result<()> {
            let draft = tempfile::NamedTempFile::new_in(&self.0)?;
            serde_json::to_writer_pretty(io::BufWriter::new(&draft), &stored)?;
            draft.as_file().sync_all()?;
            Ok(draft.persist(self.0.join(FILE)).map(drop)?)
        };
        write().context(&action)?;
        Ok(outcome)
    }

    pub(crate) fn owner(&self) -> Result<SandboxName> {
        self.load()?.map_or_else(|| self.change(|it| it.owner.clone()), |it| Ok(it.owner))
    }

    /// By name.
    pub fn list(&self) -> Result<Vec<RemoteInfo>> {
        Ok(self.load()?.map(|it| it.remotes).unwrap_or_default())
    }

    /// `name` may also be an address.
    pub fn get(&self, name: &str) -> Result<RemoteInfo> {
        let all = self.list()?;
        let known = all.iter().find(|it| it.name == name).or(all.iter().find(|it| it.url == name));
        match known {
            Some(remote) => Ok(remote.clone()),
            None if name.contains("://") => {
                Ok(RemoteInfo { name: name.into(), url: name.into(), ..RemoteInfo::default() })
            }
            None => Err(Error::new(
                Code::NotFound,
                sanitize(format_args!("there is no remote named {name}")),
            )
            .hint("`clawk remote list` shows those that exist, and `clawk remote add` adds one")),
        }
    }

    /// Consent was given for an address, so it goes if that changes.
    pub(crate) fn put(&self, name: &str, url: &str) -> Result<()> {
        self.change(|stored| {
            if !stored.remotes.iter().any(|it| it.name == name && it.url == url) {
                stored.remotes.retain(|it| it.name != name);
                stored.remotes.push(RemoteInfo {
                    name: name.into(),
                    url: url.into(),
                    ..RemoteInfo::default()
                });
                stored.remotes.sort_by(|a, b| a.name.cmp(&b.name));
            }
        })
    }

    pub(crate) fn remove(&self, name: &str) -> Result<()> {
        self.change(|stored| stored.remotes.retain(|it| it.name != name))
    }

    /// The user is then asked about each secret again.
    pub fn forget_consent(&self, name: &str) -> Result<()> {
        let name = self.get(name)?.name;
        self.change(|stored| {
            stored
                .remotes
                .iter_mut()
                .filter(|it| it.name == name)
                .for_each(|it| it.secrets.clear());
        })
    }

    /// Whether each of the `secrets` may go to the remote `name`. It asks about those that are new.
    pub(crate) fn consent(&self, call: &Call, name: &str, secrets: &[String]) -> Result<Vec<bool>> {
        if secrets.is_empty() {
            return Ok(Vec::new());
        }
        let mut remote = self.get(name)?;
        let mut new: Vec<_> =
            secrets.iter().filter(|it| !remote.secrets.contains_key(*it)).collect();
        new.dedup();
        if !new.is_empty() {
            let list: String = new.iter().map(|it| format!("\n    {it}")).collect();
            call.notice(format_args!("the sandbox on {name} could use these, and whoever controls {name} could read them:{list}"));
            match call.ask(Question::Confirm(format!("Send them to {name}, from now on?"))) {
                None => call.notice(
                    "there is no terminal to ask on, so they are not sent; --yes sends them",
                ),
                Some(answer) => {
                    if call.caller.approves {
                        call.notice("approved by --yes");
                    }
                    let is_yes = matches!(answer, Answer::Yes | Answer::Always);
                    remote.secrets.extend(new.into_iter().map(|it| (it.clone(), is_yes)));
                    self.put(&remote.name, &remote.url)?;
                    self.change(|stored| {
                        let own = stored.remotes.iter_mut().filter(|it| it.name == remote.name);
                        own.for_each(|it| it.secrets.extend(remote.secrets.clone()));
                    })?;
                    if !is_yes {
                        call.notice(format_args!(
                            "`clawk remote secrets {name} --forget` asks again"
                        ));
                    }
                }
            }
        }
        Ok(secrets.iter().map(|it| remote.secrets.get(it) == Some(&true)).collect())
    }
}

#[cfg(test)]
mod tests {
    use clawk_api::Caller;

    use super::*;

    #[test]
    fn version_1_is_read_and_consent_ends_with_the_address() {
        let home = tempfile::tempdir().unwrap();
        let text = r#"{"version": 1, "owner": "1a", "remotes": [
            {"name": "box", "url": "ssh://a.test", "secrets": {"A, for a.test": true, "B, for b.test": false}}]}"#;
        fs::write(home.path().join(FILE), text).unwrap();
        let remotes = Remotes::of(home.path());
        let nobody = Call::new(Caller::default(), |_| None);
        let secrets = ["A, for a.test", "B, for b.test", "A, for c.test"].map(String::from);
        assert_eq!(remotes.consent(&nobody, "box", &secrets).unwrap(), [true, false, false]);
        remotes.put("box", "ssh://b.test").unwrap();
        assert_eq!(remotes.consent(&nobody, "box", &secrets).unwrap(), [false; 3]);
        assert_eq!(remotes.owner().unwrap().as_str(), "1a");
    }
}
