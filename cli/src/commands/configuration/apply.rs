//! `clawk apply`.

use std::fs;
use std::path::{Path, PathBuf};

use clawk_sandbox::Error;
use clawk_sandbox::modfile::{ModFile, inert};

use crate::host::Host;
use crate::provision::own_folders;
use crate::{output, start};

struct Applier<'a> {
    host: &'a Host,
    dry_run: bool,
    has_stored: bool,
}

/// One broken file does not stop the others.
pub fn apply(host: &Host, path: &Path, dry_run: bool) -> Result<(), Error> {
    let mut applier = Applier { host, dry_run, has_stored: false };
    let outcome = if path.is_dir() { applier.folder(path) } else { applier.file(path) };
    let reloaded = if applier.has_stored { start::reload_all(host) } else { Ok(()) };
    if let (Err(_), Err(second)) = (&outcome, &reloaded) {
        output::notice(second);
    }
    outcome.and(reloaded)
}

impl Applier<'_> {
    fn folder(&mut self, folder: &Path) -> Result<(), Error> {
        let files = manifests(folder)?;
        let errors = files.iter().filter_map(|file| self.file(file).err());
        match errors.inspect(|error| output::notice(error)).count() {
            0 => Ok(()),
            failed => Err(Error::Invalid(format!(
                "{failed} of {} files could not be applied",
                files.len()
            ))),
        }
    }

    /// Stores nothing unless the whole file is sound.
    fn file(&mut self, path: &Path) -> Result<(), Error> {
        let (host, shown) = (self.host, inert(path.display()));
        let file = ModFile::require(path)?;
        let namespaces = file.namespaces(&own_folders(host))?;
        if file.policies().is_empty() && namespaces.is_empty() {
            return Err(Error::Invalid(format!("{shown} has no `policy` or `namespace` block")));
        }
        file.warnings().iter().for_each(output::notice);
        if file.has_sandbox() {
            output::notice(format_args!("{shown}: `apply` passes over the `sandbox` block"));
        }
        for (name, policy) in file.policies() {
            let store = || host.home.store_policy(name, policy);
            self.put(&format!("policy {name}"), host.home.policy(name), policy, store)?;
        }
        for (name, namespace) in &namespaces {
            let store = || host.home.store_namespace(name, namespace);
            self.put(&format!("namespace {name}"), host.home.namespace(name), namespace, store)?;
        }
        Ok(())
    }

    /// What is stored but damaged is replaced.
    fn put<T: PartialEq>(
        &mut self,
        what: &str,
        old: Result<Option<T>, Error>,
        new: &T,
        store: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let change = match old {
            Ok(Some(old)) if old == *new => {
                return output::line(format_args!("{what} is unchanged"));
            }
            Ok(None) => "created",
            _ => "updated",
        };
        if self.dry_run {
            return output::line(format_args!("{what} would be {change}"));
        }
        store()?;
        self.has_stored = true;
        output::line(format_args!("{what} is {change}"))
    }
}

/// The files directly in `folder` whose names have no leading dot, in order.
fn manifests(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let shown = inert(folder.display());
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries =
        entries.map_err(|cause| Error::Host { action: format!("list {shown}"), cause })?;
    let visible =
        entries.iter().filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
    let mut files: Vec<_> = visible.map(fs::DirEntry::path).filter(|path| !path.is_dir()).collect();
    files.sort();
    if files.is_empty() {
        Err(Error::Invalid(format!("{shown} holds no files")))
    } else {
        Ok(files)
    }
}
