//! npm packages that a front end serves, such as the console's terminal.

use std::fs;
use std::path::PathBuf;

use clawk_api::{Error, Library};
use clawk_message::Context;
use clawk_vmm::Provider;

use super::npm::{self, Registry};
use crate::policy::Registries;
use crate::store::Home;

impl Home {
    pub(crate) fn library(&self, library: Library, provider: Provider) -> Result<PathBuf, Error> {
        let Library { package, version, integrity } = library;
        let all = self.cache.path().join("libraries");
        let folder = all.join(format!("{}-{version}", package.replace('/', "-")));
        if folder.exists() {
            return Ok(folder);
        }
        let registries = Registries::discover(self, provider, false)?;
        let registry = Registry { cache: &self.cache, url: npm::url_in(&registries)? };
        let mut release = registry.release(package, version)?;
        release.pin(integrity);
        let draft = fs::create_dir_all(&all).and_then(|()| tempfile::tempdir_in(&all));
        let draft = draft.context(format_args!("write to {}", all.display()))?;
        let unpacked = draft.path().join("package");
        registry.unpack(&release, &unpacked)?;
        match fs::rename(unpacked, &folder) {
            // Another process was faster.
            Err(_) if folder.exists() => Ok(folder),
            outcome => Ok(outcome.map(|()| folder).context(format_args!("store {package}"))?),
        }
    }
}
