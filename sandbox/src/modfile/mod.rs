//! `clawk.mod`: what a repository asks of its sandbox.
//!
//! A [`ModFile`] is one file, parsed. A [`Blueprint`] is all the files of a workspace, with their
//! paths resolved. The repository is not trusted, so a blueprint becomes a record only after its
//! [`Review`].

mod approval;
mod blueprint;
mod compose;
mod conflicts;
mod demands;
mod layout;
mod lexer;
mod narrowing;
mod parser;
mod part;
mod paths;
mod remark;
mod syntax;
mod text;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;

pub use self::approval::{Approved, Review};
pub use self::blueprint::Blueprint;
pub use self::compose::Base;
pub(crate) use self::narrowing::Limits;
pub use self::remark::inert;
pub(crate) use self::remark::suggest;
use self::syntax::Blocks;
use crate::error::Context;
use crate::{Error, Namespace, Record, RuleSet, Workspace, digest};

/// The name under which a workspace keeps its file.
pub const FILE_NAME: &str = "clawk.mod";

/// One file in the grammar of `clawk.mod`.
#[derive(Debug, Serialize)]
pub struct ModFile {
    #[serde(rename = "file", serialize_with = "lossy")]
    path: PathBuf,
    #[serde(skip)]
    digest: String,
    #[serde(flatten)]
    blocks: Blocks,
    warnings: Vec<String>,
}

fn lossy<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

impl ModFile {
    /// Parses the file at `path`, if there is one, and looks at nothing that it names.
    pub fn read(path: &Path) -> Result<Option<Self>, Error> {
        let Some(text) = contents(path)? else { return Ok(None) };
        let (blocks, warnings) =
            parser::parse(&text).map_err(|remark| Error::Invalid(remark.in_full(path, &text)))?;
        let warnings = warnings.iter().map(|remark| remark.headline(path, &text)).collect();
        Ok(Some(Self { path: path.into(), digest: digest::short(&text), blocks, warnings }))
    }

    /// Like [`read`](Self::read), for a file that must exist.
    pub fn require(path: &Path) -> Result<Self, Error> {
        Self::read(path)?
            .ok_or_else(|| Error::Invalid(format!("there is no file {}", inert(path.display()))))
    }

    /// What is accepted, but does not do what it seems to.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Whether it has a `sandbox` block.
    pub fn has_sandbox(&self) -> bool {
        self.blocks.sandbox.is_some()
    }

    /// Its `policy` blocks.
    pub fn policies(&self) -> &BTreeMap<String, RuleSet> {
        &self.blocks.policies
    }

    /// Its `namespace` blocks, with the paths that they name resolved and their documents read.
    /// None may reach into `own_folders`.
    pub fn namespaces(&self, own_folders: &[&Path]) -> Result<BTreeMap<String, Namespace>, Error> {
        let resolver = paths::Resolver { file: &self.path, own_folders };
        let mut namespaces = BTreeMap::new();
        for (name, block) in &self.blocks.namespaces {
            let mut namespace = Namespace { network: block.network.clone(), ..Default::default() };
            let mut supplies = block.supplies.clone();
            resolver.supplies(&mut supplies)?;
            supplies.add_to(&mut namespace.furnishing)?;
            namespaces.insert(name.clone(), namespace);
        }
        Ok(namespaces)
    }
}

/// A `clawk.mod` may be a symlink only within its repository, or an error message could quote any
/// file of the host.
fn contents(path: &Path) -> Result<Option<String>, Error> {
    if path.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
        return Ok(None);
    }
    let shown = inert(path.display());
    let real = path.canonicalize().context(format_args!("follow {shown}"))?;
    if path.ends_with(FILE_NAME) && !real.starts_with(Workspace::at(paths::folder_of(path)).root())
    {
        return Err(Error::Invalid(format!(
            "{shown} is a symlink that leads out of its repository; put a copy in its place"
        )));
    }
    text::read(&real).map(Some)
}

impl Record {
    /// The `clawk.mod` files that have been edited, added or deleted since the record was made.
    pub fn changed_sources(&self) -> Vec<&Path> {
        let is_same = |path, known: &Option<String>| {
            contents(path).is_ok_and(|text| text.map(digest::short) == *known)
        };
        let changed = self.sources.iter().filter(|(path, digest)| !is_same(path, digest));
        changed.map(|(path, _)| path.as_path()).collect()
    }
}
