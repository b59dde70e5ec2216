//! Checking files in the grammar of `clawk.mod`, and storing their policies, namespaces and runners.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use clawk_api::{Answer, CheckedFile, Code, Error, Event, Question};
use clawk_config::FILE_NAME;
use clawk_message::{Context, sanitize};

use super::combine;
use crate::blueprint::ConfigFile;
use crate::store::{Home, NamedStore, Namespace, resolve};

struct Applier<'a> {
    home: &'a Home,
    dry_run: bool,
    has_stored: bool,
}

impl Home {
    pub(super) fn check_config(&self, path: Option<&Path>) -> Result<CheckedFile, Error> {
        let path = match path {
            Some(path) => self.config_file_at(path),
            None => self.workspace()?.root().join(FILE_NAME),
        };
        let ConfigFile { blocks, warnings, .. } = ConfigFile::require(self, &path)?;
        Ok(CheckedFile {
            file: path.display().to_string(),
            blocks: serde_json::json!(blocks),
            warnings,
        })
    }

    /// `path`, or if that is a folder, the `clawk.mod` in it.
    pub(super) fn config_file_at(&self, path: &Path) -> PathBuf {
        let is_folder = self.caller().absolute(path).is_dir() && !path.ends_with(FILE_NAME);
        if is_folder { path.join(FILE_NAME) } else { path.into() }
    }

    pub(super) fn apply_config(&self, path: &Path, dry_run: bool) -> Result<(), Error> {
        let mut applier = Applier { home: self, dry_run, has_stored: false };
        let is_folder = self.caller().absolute(path).is_dir();
        let outcome = if is_folder { applier.folder(path) } else { applier.file(path) };
        let mut failures = Vec::from_iter(outcome.err());
        if applier.has_stored {
            failures.extend(self.write_launchers().err());
            failures.extend(self.reload_all()?);
        }
        combine(failures)
    }
}

impl Applier<'_> {
    /// Takes the files directly in `folder` whose names have no leading dot, in order.
    fn folder(&mut self, folder: &Path) -> Result<(), Error> {
        let home = self.home;
        let shown = sanitize(folder.display());
        let entries = fs::read_dir(home.caller().absolute(folder))
            .and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let mut files = Vec::new();
        for entry in entries.context(format_args!("list {shown}"))? {
            if !entry.file_name().to_string_lossy().starts_with('.') && !entry.path().is_dir() {
                files.push(folder.join(entry.file_name()));
            }
        }
        if files.is_empty() {
            return Err(Error::new(Code::NotFound, format!("{shown} holds no files")));
        }
        files.sort();
        let errors = files.iter().filter_map(|file| self.file(file).err());
        match errors.inspect(|error| home.notice(error)).count() {
            0 => Ok(()),
            failed => Err(Error::new(
                Code::PartialFailure,
                format!("{failed} of {} files could not be applied", files.len()),
            )),
        }
    }

    /// Stores nothing unless the whole file is sound.
    fn file(&mut self, path: &Path) -> Result<(), Error> {
        let home = self.home;
        let shown = sanitize(path.display());
        let file = ConfigFile::require(home, path)?;
        let namespaces = file.namespaces(home)?;
        if file.blocks.policies.is_empty()
            && namespaces.is_empty()
            && file.blocks.runners.is_empty()
        {
            return Err(Error::new(
                Code::InvalidConfig,
                format!("{shown} has no `policy`, `namespace` or `runner` block"),
            ));
        }
        file.warnings.iter().for_each(|warning| home.notice(warning));
        if file.blocks.sandbox.is_some() {
            home.notice(format_args!("{shown}: `apply` passes over the `sandbox` block"));
        }
        self.approve_commands(path, &namespaces)?;
        for (name, policy) in &file.blocks.policies {
            self.put("policy", name, policy)?;
        }
        for (name, namespace) in &namespaces {
            self.put("namespace", name, namespace)?;
        }
        for (name, runner) in &file.blocks.runners {
            self.put("runner", name, runner)?;
        }
        Ok(())
    }

    /// Shows each new `from` command. One in a file that somebody else may have written needs a yes.
    fn approve_commands(
        &self,
        path: &Path,
        namespaces: &BTreeMap<String, Namespace>,
    ) -> Result<(), Error> {
        let home = self.home;
        let mut has_new = false;
        for (name, namespace) in namespaces {
            let stored = home.namespace(name).ok().flatten().unwrap_or_default().secrets;
            for (variable, secret) in &namespace.secrets {
                let Some(line) =
                    secret.from.as_ref().filter(|_| stored.get(variable) != Some(secret))
                else {
                    continue;
                };
                home.notice(format_args!(
                    "namespace {name} runs `{}` on this machine, and sends what that prints to {}",
                    sanitize(line),
                    secret.hosts.join(", ")
                ));
                has_new = true;
            }
        }
        let real = resolve(&home.caller().absolute(path));
        let is_foreign = real.ancestors().any(|folder| folder.join(".git").exists())
            || home.writable_folders().iter().any(|folder| real.starts_with(folder));
        if !has_new || !is_foreign || self.dry_run {
            return Ok(());
        }
        let shown = sanitize(path.display());
        let question =
            format!("{shown} lies in a repository or where a guest can write. Did you write that?");
        match home.call.ask(Question::Confirm(question)) {
            Some(Answer::Yes) => Ok(()),
            _ => Err(Error::new(
                Code::ApprovalRequired,
                format!("{shown} has a `from` command, and lies in a repository or where a guest can write"),
            )
            .hint("keep the file elsewhere, or read the command above and pass --yes")),
        }
    }

    /// What is stored but damaged is replaced.
    fn put<T: NamedStore + PartialEq>(
        &mut self,
        kind: &str,
        name: &str,
        new: &T,
    ) -> Result<(), Error> {
        let change = match T::get(self.home, name) {
            Ok(Some(old)) if old == *new => None,
            Ok(None) => Some("created"),
            _ => Some("updated"),
        };
        let line = match change {
            None => format!("{kind} {name} is unchanged\n"),
            Some(change) if self.dry_run => format!("{kind} {name} would be {change}\n"),
            Some(change) => {
                new.put(self.home, name)?;
                self.has_stored = true;
                format!("{kind} {name} is {change}\n")
            }
        };
        self.home.call.send(Event::Output(line.into()));
        Ok(())
    }
}
