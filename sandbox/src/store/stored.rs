//! JSON files that carry their format's version, and are replaced atomically.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use clawk_api::{Code, Error};
use clawk_message::Context;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// A value that is stored as one file in a sandbox's folder.
pub(crate) trait Stored: Serialize + DeserializeOwned {
    const FILE: &str;
    const VERSION: u32;
    const MODE: u32 = 0o666;

    /// Whether the file must survive a power cut, which costs a sync.
    fn is_precious(&self) -> bool;

    fn load(folder: &Path) -> Result<Option<Self>, Error> {
        let path = folder.join(Self::FILE);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            outcome => outcome.context(format_args!("read {}", path.display()))?,
        };
        let name = folder.file_name().unwrap_or_default().display();
        let unreadable = |cause: String| {
            Error::new(Code::UnreadableData, format!("cannot read {}: {cause}", path.display()))
        };
        let damaged = |error: serde_json::Error| {
            unreadable(error.to_string())
                .hint(format!("mend it, or start afresh with `clawk destroy {name}`"))
        };
        match serde_json::from_slice::<Version>(&bytes).map_err(damaged)?.version {
            version if version == Self::VERSION => serde_json::from_slice(&bytes).map_err(damaged),
            version => {
                let cause = format!("it has format version {version}, from a newer clawk");
                Err(unreadable(cause).hint("upgrade clawk"))
            }
        }
    }

    /// The caller makes sure that it is the file's only writer.
    fn store(&self, folder: &Path) -> Result<(), Error> {
        let path = folder.join(Self::FILE);
        let draft = path.with_extension("new");
        let write = || {
            let mut file = File::options()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(Self::MODE)
                .open(&draft)?;
            file.write_all(&serde_json::to_vec_pretty(&Versioned {
                version: Self::VERSION,
                value: self,
            })?)?;
            if self.is_precious() {
                file.sync_all()?;
            }
            fs::rename(&draft, &path)
        };
        Ok(write().context(format_args!("write {}", path.display()))?)
    }
}

#[derive(Deserialize)]
struct Version {
    version: u32,
}

#[derive(Serialize)]
struct Versioned<'a, T> {
    version: u32,
    #[serde(flatten)]
    value: &'a T,
}
