//! Things that a home keeps by name, each in a folder of its own.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use clawk_api::{Error, SandboxName};
use clawk_message::Context;

use crate::store::{Home, Stored};

pub(crate) trait NamedStore: Stored {
    /// The folder in the home.
    const FOLDER: &str;

    /// Names are spelt as those of sandboxes are, so none leads out of the folder.
    fn place(name: &str) -> Result<PathBuf, Error> {
        Ok([Self::FOLDER, name.parse::<SandboxName>()?.as_str()].iter().collect())
    }

    fn get(home: &Home, name: &str) -> Result<Option<Self>, Error> {
        Self::load(&home.path().join(Self::place(name)?))
    }

    fn all(home: &Home) -> Result<BTreeMap<String, Self>, Error> {
        let entries = fs::read_dir(home.path().join(Self::FOLDER)).into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.path().is_dir());
        let loaded = folders.filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            Some(Self::load(&entry.path()).transpose()?.map(|value| (name, value)))
        });
        loaded.collect()
    }

    fn put(&self, home: &Home, name: &str) -> Result<(), Error> {
        let _lock = home.lock()?;
        self.store(&home.private_folder(Self::place(name)?)?)
    }

    /// Says whether it was there.
    fn remove(home: &Home, name: &str) -> Result<bool, Error> {
        let _lock = home.lock()?;
        let folder = home.path().join(Self::place(name)?);
        if !folder.exists() {
            return Ok(false);
        }
        fs::remove_dir_all(&folder).context(format_args!("remove {}", folder.display()))?;
        Ok(true)
    }
}
