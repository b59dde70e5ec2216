//! Bringing an agent's state up to date with what the host gives it, and nothing the other way.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clawk_api::Error;
use clawk_config::Setting;
use clawk_message::{Context, sanitize};
use rustix::fs::Mode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::own::{OwnFile, scrub};
use super::{StateFiles, document};
use crate::digest;
use crate::store::{Home, Stored};

const MAX_NOTICES: usize = 20;

/// What the state is to have. Paths are relative to the guest's home.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Wanted {
    pub files: BTreeMap<PathBuf, OwnFile>,
    /// These win over what the guest has put in the same places.
    pub documents: BTreeMap<PathBuf, Value>,
    /// These do not.
    pub defaults: Vec<Setting>,
    /// Their originals are broken for now, so they stay as they are.
    pub frozen: BTreeSet<PathBuf>,
    /// What was left out, and why.
    pub notices: BTreeSet<String>,
}

/// What a state was last given. It lies where no guest sees it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Given {
    /// The stamp of each original, and the digest of its copy if one was made.
    files: BTreeMap<PathBuf, (String, Option<String>)>,
    documents: BTreeMap<PathBuf, Value>,
    notices: BTreeSet<String>,
}

impl Stored for Given {
    const FILE: &str = "given.json";
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        false
    }
}

/// One of the user's files, without what looks like a credential.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Scrubbed {
    #[serde(with = "crate::encoded")]
    bytes: Vec<u8>,
    is_program: bool,
    is_left_out: bool,
    notice: Option<String>,
}

impl Scrubbed {
    /// `path` is its place in the guest's home.
    fn read(host: &Path, path: &Path) -> io::Result<Self> {
        let shown = sanitize(path.display());
        let original = fs::read(host)?;
        let is_program = fs::metadata(host)?.permissions().mode() & 0o100 != 0;
        let scrubbed = scrub::file(&original);
        let notice = match &scrubbed {
            Err(why) => Some(format!("~/{shown} is left out: {why}")),
            Ok(bytes) if *bytes == original => None,
            Ok(_) => Some(format!("what looks like a credential in ~/{shown} is left out")),
        };
        let is_left_out = scrubbed.is_err();
        Ok(Self { bytes: scrubbed.unwrap_or_default(), is_program, is_left_out, notice })
    }
}

impl StateFiles {
    /// The stamp of each of the user's files that it has as it was given.
    pub(crate) fn known(&self) -> BTreeMap<PathBuf, String> {
        let given = Given::load(&self.0).ok().flatten().unwrap_or_default().files.into_iter();
        let whole = given.filter(|(path, (_, copy))| copy.is_none() || self.exists(path));
        whole.map(|(path, (stamp, _))| (path, stamp)).collect()
    }
}

impl Wanted {
    /// Reads the files for a remote, but for those that are `known` there.
    pub(super) fn read_files(&mut self, known: &BTreeMap<PathBuf, String>) {
        for (path, file) in &mut self.files {
            if known.get(path) != Some(&file.stamp) {
                file.sent = Scrubbed::read(&file.host, path).ok();
            }
        }
    }

    pub(super) fn add_document(&mut self, path: &Path, value: &Value) {
        document::merge(self.documents.entry(path.into()).or_default(), value);
    }

    /// What was given before goes if it is no longer wanted, as far as it `is_ours`. The caller
    /// hears of each notice once.
    pub(super) fn apply(
        mut self,
        home: &Home,
        state: &StateFiles,
        is_ours: impl Fn(&Path) -> bool,
    ) -> Result<(), Error> {
        let folder = home.private_folder(&state.0)?;
        let _lock = File::open(&folder)
            .and_then(|it| it.lock().map(|()| it))
            .context("lock the agents' state")?;
        let before = Given::load(&folder).ok().flatten().unwrap_or_default();
        let mut given = before.clone();
        let mut failures = Vec::new();

        for (path, (_, copy)) in &before.files {
            if is_ours(path) && !self.files.contains_key(path) {
                if digest_of(state, path) == *copy {
                    state.remove(path);
                }
                given.files.remove(path);
            }
        }
        for (path, file) in &self.files {
            let (stamp, copy) = before.files.get(path).cloned().unwrap_or_default();
            if stamp != file.stamp || (copy.is_some() && !state.exists(path)) {
                match copy_file(state, path, file, copy, &mut self.notices) {
                    Ok(copy) => _ = given.files.insert(path.clone(), (file.stamp.clone(), copy)),
                    Err(error) => failures.push((path.clone(), error.to_string())),
                }
            }
        }

        let old = before.documents.keys().filter(|path| is_ours(path));
        let defaults = self.defaults.iter().map(|setting| &setting.file);
        for path in BTreeSet::from_iter(old.chain(self.documents.keys()).chain(defaults)) {
            if self.frozen.contains(path) && before.documents.contains_key(path) {
                continue;
            }
            match self.update_document(state, path, before.documents.get(path)) {
                Ok(now) => _ = given.documents.insert(path.clone(), now),
                Err(why) => failures.push((path.clone(), why)),
            }
        }

        let failed = |(path, why): &(PathBuf, String)| {
            sanitize(format_args!("cannot update ~/{} in the guest: {why}", path.display()))
        };
        self.notices.extend(failures.iter().map(failed));
        let new: Vec<_> = self.notices.difference(&before.notices).collect();
        new.iter().take(MAX_NOTICES).for_each(|notice| home.notice(notice));
        if new.len() > MAX_NOTICES {
            let file = folder.join(Given::FILE);
            home.notice(format_args!("{} lists {} more", file.display(), new.len() - MAX_NOTICES));
        }
        given.notices = self.notices;
        if given == before { Ok(()) } else { given.store(&folder) }
    }

    /// Returns what the file now has of ours.
    fn update_document(
        &self,
        state: &StateFiles,
        path: &Path,
        old: Option<&Value>,
    ) -> Result<Value, String> {
        let bytes = state.read(path).map_err(|error| error.to_string())?.unwrap_or_default();
        let found = document::parse(path, &bytes)?;
        let mut file = found.clone();
        old.iter().for_each(|old| document::withdraw(&mut file, old));
        let mut ours = self.documents.get(path).cloned().unwrap_or(json!({}));
        document::merge(&mut file, &ours);

        for Setting { keys, value, .. } in self.defaults.iter().filter(|it| it.file == path) {
            if let [keys @ .., last] = &keys[..]
                && last == "-"
            {
                let mut list = document::get(&file, keys)
                    .and_then(Value::as_array)
                    .cloned()
                    .unwrap_or_default();
                list.extend((!list.contains(value)).then(|| value.clone()));
                document::merge(&mut file, &document::nested(keys, list.into()));
            } else if document::get(&file, keys).is_none() {
                let setting = document::nested(keys, value.clone());
                document::merge(&mut file, &setting);
                document::merge(&mut ours, &setting);
            }
        }
        // An agent takes an empty file of credentials for a broken login.
        if file != found && file == json!({}) {
            state.remove(path);
        } else if file != found {
            let text = document::print(path, &file)?;
            state
                .write(path, text.as_bytes(), Mode::RUSR | Mode::WUSR)
                .map_err(|it| it.to_string())?;
        }
        Ok(ours)
    }
}

fn digest_of(state: &StateFiles, path: &Path) -> Option<String> {
    state.read(path).ok().flatten().map(digest::short)
}

/// Returns the digest of the new copy, unless the file must stay out. `last` is that of the old one.
fn copy_file(
    state: &StateFiles,
    path: &Path,
    file: &OwnFile,
    last: Option<String>,
    notices: &mut BTreeSet<String>,
) -> io::Result<Option<String>> {
    let shown = sanitize(path.display());
    let Scrubbed { bytes, is_program, is_left_out, notice } =
        file.sent.clone().map_or_else(|| Scrubbed::read(&file.host, path), Ok)?;
    notices.extend(notice);
    if is_left_out {
        return Ok(None);
    }
    if let Some(theirs) = state.read(path).ok().flatten()
        && theirs != bytes
        && Some(digest::short(&theirs)) != last
    {
        state.write(&path.with_added_extension("guest"), &theirs, Mode::RUSR | Mode::WUSR)?;
        notices.insert(format!(
            "yours replaces the guest's own ~/{shown}, which is now {shown}.guest"
        ));
    }
    state.write(path, &bytes, Mode::from_raw_mode(if is_program { 0o755 } else { 0o644 }))?;
    Ok(Some(digest::short(bytes)))
}
