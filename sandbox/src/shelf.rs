//! Things that a home keeps by name, each in a folder of its own.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use crate::error::Context;
use crate::stored::Stored;
use crate::{Error, Home, SandboxName};

pub(crate) trait Shelved: Stored {
    /// The folder in the home.
    const SHELF: &str;

    /// Names are spelt as those of sandboxes are, so none leads off the shelf.
    fn place(name: &str) -> Result<PathBuf, Error> {
        Ok([Self::SHELF, name.parse::<SandboxName>()?.as_str()].iter().collect())
    }

    fn get(home: &Home, name: &str) -> Result<Option<Self>, Error> {
        Self::load(&home.path().join(Self::place(name)?))
    }

    fn all(home: &Home) -> Result<BTreeMap<String, Self>, Error> {
        let entries = fs::read_dir(home.path().join(Self::SHELF)).into_iter().flatten().flatten();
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
        let (_lock, folder) = (home.lock()?, home.path().join(Self::place(name)?));
        if !folder.exists() {
            return Ok(false);
        }
        fs::remove_dir_all(&folder).context(format_args!("remove {}", folder.display()))?;
        Ok(true)
    }
}
