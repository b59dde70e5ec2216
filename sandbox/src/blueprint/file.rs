//! Reading one file in the grammar of `clawk.mod`.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use clawk_api::{Code, Error};
use clawk_config::{Blocks, FILE_NAME};
use clawk_message::{Context, sanitize};

use super::paths::{Resolver, folder_of};
use super::text;
use crate::digest;
use crate::store::{Home, Namespace, Record};

#[derive(Debug)]
pub struct ConfigFile {
    path: PathBuf,
    pub(super) digest: String,
    pub blocks: Blocks,
    /// What is accepted, but does not do what it seems to.
    pub warnings: Vec<String>,
}

impl ConfigFile {
    /// Parses the file at `path`, if there is one, and looks at nothing that it names.
    pub fn read(home: &Home, path: &Path) -> Result<Option<Self>, Error> {
        let Some(text) = contents(home, path)? else { return Ok(None) };
        let (blocks, warnings) = clawk_config::parse(path, &text)?;
        Ok(Some(Self { path: path.into(), digest: digest::short(&text), blocks, warnings }))
    }

    /// Like [`read`](Self::read), for a file that must exist.
    pub fn require(home: &Home, path: &Path) -> Result<Self, Error> {
        Self::read(home, path)?.ok_or_else(|| {
            Error::new(Code::NotFound, format!("there is no file {}", sanitize(path.display())))
        })
    }

    /// Its `namespace` blocks, with the paths that they name resolved and their documents read.
    pub fn namespaces(&self, home: &Home) -> Result<BTreeMap<String, Namespace>, Error> {
        let resolver = Resolver { file: &self.path, home };
        let mut namespaces = BTreeMap::new();
        for (name, block) in &self.blocks.namespaces {
            let mut namespace = Namespace { network: block.network.clone(), ..Default::default() };
            namespace.secrets = block.secrets.clone();
            let mut guest = block.guest.clone();
            resolver.guest(&mut guest)?;
            namespace.guest_config.add(&guest)?;
            namespaces.insert(name.clone(), namespace);
        }
        Ok(namespaces)
    }
}

/// A `clawk.mod` may be a symlink only within its repository, or an error message could quote any
/// file of the host.
fn contents(home: &Home, path: &Path) -> Result<Option<String>, Error> {
    let full = home.caller().absolute(path);
    if full.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
        return Ok(None);
    }
    let shown = sanitize(path.display());
    let real = full.canonicalize().context(format_args!("follow {shown}"))?;
    if path.ends_with(FILE_NAME)
        && !real.starts_with(home.workspace_at(folder_of(home, path)).root())
    {
        let message = format!("{shown} is a symlink that leads out of its repository");
        return Err(Error::new(Code::UnsafePath, message).hint("put a copy in its place"));
    }
    text::read(&real).map(Some)
}

impl Home {
    /// What the files of `record` now hold, as one digest.
    pub fn digest_of_sources(&self, record: &Record) -> String {
        let files = record.sources.keys().chain(record.recipes.keys());
        let texts: Vec<_> = files.map(|path| contents(self, path).ok()).collect();
        digest::short(format!("{texts:?}"))
    }

    /// The files that have been edited, added or deleted since they were applied to `record`.
    pub fn changed_sources(&self, record: &Record) -> Vec<PathBuf> {
        let is_same = |path, known: &Option<String>| {
            contents(self, path).is_ok_and(|text| text.map(digest::short) == *known)
        };
        let changed = record
            .sources
            .iter()
            .chain(&record.recipes)
            .filter(|(path, digest)| !is_same(path, digest));
        changed.map(|(path, _)| path.clone()).collect()
    }
}
