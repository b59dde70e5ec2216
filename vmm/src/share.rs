//! Host folders that the guest sees.

use std::path::{Component, Path, PathBuf};

use clawk_devices::fs::Export;
use clawk_guest::protocol::Mount;

use crate::Error;
use crate::error::Context;

/// A host folder, live in the guest. Whoever writes there, the files belong to you on the host.
#[derive(Clone, Debug)]
pub struct Share {
    host: PathBuf,
    guest: PathBuf,
    read_only: bool,
}

impl Share {
    /// Shares the folder `host`, writable, at the absolute path `guest`.
    pub fn new(host: impl Into<PathBuf>, guest: impl Into<PathBuf>) -> Self {
        Self { host: host.into(), guest: guest.into(), read_only: false }
    }

    /// Refuses every write, on the host's side, so that not even the guest's root can lift it.
    #[must_use]
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.read_only = read_only;
        self
    }

    pub(crate) fn guest_path(&self) -> &Path {
        &self.guest
    }

    /// The share's two halves: what the device serves, and what init mounts.
    pub(crate) fn open(&self, name: String) -> Result<(Export, Mount), Error> {
        let mut parts = self.guest.components();
        if parts.next() != Some(Component::RootDir)
            || self.guest.parent().is_none()
            || parts.any(|part| part == Component::ParentDir)
        {
            let path = self.guest.display();
            return Err(Error::Invalid(format!(
                "cannot share at {path}; give an absolute path below /, such as /src"
            )));
        }
        let export = Export::new(&name, &self.host)
            .context(format_args!("share {}", self.host.display()))?;
        let mount =
            Mount { export: name, path: self.guest.clone().into(), read_only: self.read_only };
        Ok((export.read_only(self.read_only), mount))
    }
}
