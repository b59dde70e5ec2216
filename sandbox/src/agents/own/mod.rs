//! The user's own set-up of an agent: finding it on the host, and what of it a guest may have.

mod commands;
pub(super) mod scrub;
mod settings;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use clawk_broker::Secret;
use clawk_config::Carried;
use clawk_message::sanitize;
use clawk_vmm::Rule;
use serde_json::json;

use super::sync::Wanted;
use super::{Definition, document};
use crate::digest;
use crate::store::{GUEST_HOME, Home, Place, Record, follow};

const MAX_FILE: u64 = 16 << 20;
const MAX_FILES: usize = 20_000;
const MAX_BYTES: u64 = 512 << 20;
const MAX_DEPTH: usize = 24;
const MARKETPLACE: &str = ".claude-plugin/marketplace.json";
/// Neither an agent nor its guest has a use for these. Codex makes `.system` itself.
const SKIPPED: [&str; 7] =
    [".git", ".venv", "__pycache__", ".DS_Store", ".system", ".in_use", ".orphaned_at"];

/// A file that is copied as it is, but for any token in it.
#[derive(serde::Serialize, serde::Deserialize)]
pub(super) struct OwnFile {
    #[serde(skip)]
    pub host: PathBuf,
    /// What a remote gets in place of that path, unless it has this version.
    pub sent: Option<super::sync::Scrubbed>,
    /// It changes when the file does.
    pub stamp: String,
}

/// What one runner's settings have held back from the guest, or need from outside it.
#[derive(Default)]
pub(super) struct Findings {
    /// The runner's own variables, where the settings give them a value.
    pub variables: BTreeMap<String, String>,
    /// In the settings, each has become `${NAME}`.
    pub secrets: Vec<(Secret, String)>,
    /// Those of its MCP servers and providers.
    pub hosts: Vec<Rule>,
}

/// Reads the set-up of one runner.
pub(super) struct Reader<'a> {
    home: &'a Home,
    record: &'a Record,
    runner: &'a Definition,
    writable: &'a [PathBuf],
    wanted: &'a mut Wanted,
    findings: Findings,
    bytes: u64,
}

impl Definition {
    /// Where the user has what is at `path` in a usual home.
    fn on_host(&self, home: &Home, path: &Path) -> Option<PathBuf> {
        let caller = home.caller();
        let moved = self.block.moved.iter().find_map(|(folder, variable)| {
            Some(caller.absolute(caller.variable(variable)?).join(path.strip_prefix(folder).ok()?))
        });
        moved.or_else(|| Some(caller.user_home.as_ref()?.join(path)))
    }

    /// `~/.agents` does not count, since several share it.
    pub(crate) fn has_own_settings(&self, home: &Home) -> bool {
        let paths = self.block.carry.iter().filter(|it| !it.host.starts_with(".agents"));
        paths.filter_map(|it| self.on_host(home, &it.host)).any(|path| path.exists())
    }
}

impl<'a> Reader<'a> {
    /// Guests can write to the `writable` folders.
    pub(super) fn read(
        home: &'a Home,
        record: &'a Record,
        runner: &'a Definition,
        writable: &'a [PathBuf],
        wanted: &'a mut Wanted,
    ) -> Findings {
        let findings = Findings::default();
        let mut reader = Self { home, record, runner, writable, wanted, findings, bytes: 0 };
        for entry in runner.block.carry.iter().filter(|it| runner.keeps(&it.guest)) {
            let Some(host) = runner.on_host(home, &entry.host) else { continue };
            if document::is_settings(&entry.guest) {
                reader.add_settings(&host, entry);
            } else {
                reader.add_tree(&host, &entry.guest, &mut Vec::new());
            }
        }
        reader.findings
    }

    fn leave_out(&mut self, what: impl std::fmt::Display, why: impl std::fmt::Display) {
        self.wanted.notices.insert(sanitize(format_args!("{what} is left out: {why}")));
    }

    /// Where `path` leads, and what is there. A guest could make a link of its own lead to any file.
    fn find(&mut self, path: &Path) -> Option<(PathBuf, fs::Metadata)> {
        path.symlink_metadata().ok()?;
        match follow(path, self.writable)? {
            Place::Host(real) => real.metadata().ok().map(|found| (real, found)),
            Place::Writable(real) => {
                let why = format!("a sandbox can write to {}", real.display());
                self.leave_out(path.display(), why);
                None
            }
        }
    }

    fn add_settings(&mut self, host: &Path, entry: &Carried) {
        let Some((real, _)) = self.find(host).filter(|(_, found)| found.is_file()) else { return };
        let read = fs::read(real).map_err(|error| error.to_string());
        let mut settings = match read.and_then(|bytes| document::parse(&entry.guest, &bytes)) {
            Ok(settings) => settings,
            Err(why) => {
                self.wanted.frozen.insert(entry.guest.clone());
                let file = host.display();
                return self.home.notice(sanitize(format_args!(
                    "{file} cannot be read, so the guest keeps what it had of it: {why}"
                )));
            }
        };
        if !entry.only.is_empty() {
            let whole = std::mem::replace(&mut settings, json!({}));
            let workspace = self.record.workspace.to_string_lossy();
            for keys in &entry.only {
                let keys: Vec<_> =
                    keys.iter().map(|it| it.replace("${WORKSPACE}", &workspace)).collect();
                let part = document::get(&whole, &keys).cloned();
                part.into_iter()
                    .for_each(|it| document::merge(&mut settings, &document::nested(&keys, it)));
            }
        }
        for key in &self.runner.block.leave_out {
            if settings.as_object_mut().and_then(|all| all.remove(key)).is_some() {
                self.leave_out(
                    format_args!("{key} in {}", host.display()),
                    "it is for the host alone",
                );
            }
        }
        self.filter(host, &mut settings);
        self.wanted.add_document(&entry.guest, &settings);
    }

    /// If `path` is a folder of plugins that the agent reads in place, those come along, and `path`
    /// becomes that of their copy. The rest of the folder may be a whole project, and stays out.
    fn add_marketplace(&mut self, path: &mut String) {
        let host = PathBuf::from(&*path);
        let Some(own) = self.runner.block.state.first() else { return };
        if !host.is_absolute() || host.starts_with(&self.record.workspace) {
            return;
        }
        let Some((real, _)) = self.find(&host.join(MARKETPLACE)).filter(|it| it.1.is_file()) else {
            return;
        };
        let list = fs::read(&real)
            .ok()
            .and_then(|bytes| document::parse(&real, &bytes).ok())
            .unwrap_or_default();
        let guest = own.join("plugins/from-host").join(&digest::short(&*path)[..12]);
        let plugins =
            list["plugins"].as_array().into_iter().flatten().filter_map(|it| it["source"].as_str());
        for part in plugins.chain([MARKETPLACE]).map(Path::new) {
            if part.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir)) {
                self.add_tree(
                    &host.join(part),
                    &guest.join(part).components().collect::<PathBuf>(),
                    &mut Vec::new(),
                );
            }
        }
        *path = format!("{GUEST_HOME}/{}", guest.display());
    }

    /// `above` are the real folders that have led here.
    fn add_tree(&mut self, host: &Path, guest: &Path, above: &mut Vec<PathBuf>) {
        let Some((real, found)) = self.find(host) else { return };
        let name = guest.file_name().unwrap_or_default().to_string_lossy();
        if found.is_dir()
            && above.len() < MAX_DEPTH
            && !above.iter().any(|it| it.starts_with(&real))
        {
            let mut names: Vec<_> = fs::read_dir(&real)
                .into_iter()
                .flatten()
                .flatten()
                .map(|it| it.file_name())
                .collect();
            names.sort();
            above.push(real.clone());
            for name in names.iter().filter(|name| !SKIPPED.iter().any(|it| it == name)) {
                if name.to_str().is_some() {
                    self.add_tree(&real.join(name), &guest.join(name), above);
                }
            }
            above.pop();
        } else if !found.is_file() {
        } else if scrub::is_credential_file(&name) {
            self.leave_out(host.display(), "such a file holds credentials");
        } else if found.len() > MAX_FILE {
            self.leave_out(host.display(), "it has over 16 MiB");
        } else if self.wanted.files.len() >= MAX_FILES || self.bytes + found.len() > MAX_BYTES {
            let what = format!("part of your set-up of {}", self.runner.name);
            self.leave_out(what, "only 20,000 files and 512 MiB are carried");
        } else {
            self.bytes += found.len();
            let stamp =
                format!("{} {} {}.{}", found.ino(), found.len(), found.ctime(), found.ctime_nsec());
            self.wanted.files.insert(guest.into(), OwnFile { host: real, sent: None, stamp });
        }
    }
}
