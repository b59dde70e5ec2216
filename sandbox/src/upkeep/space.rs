//! Disk space, as `du` counts it: without holes, and a file with several links once.

use std::collections::{HashMap, HashSet};
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use clawk_vmm::Cache;

use crate::{Error, Home, Sandbox, SandboxName};

/// Each with the folder that holds it, in the home or in the cache.
const PARTS: [(&str, &str); 8] = [
    ("images", "images"),
    ("kernels", "kernels"),
    ("layers", "layers"),
    ("templates", "templates"),
    ("runners", "runners"),
    ("conversations", "agents"),
    ("checkpoints", "undo"),
    ("worktrees", "work"),
];

/// The bytes that a home and its cache take. Nothing is counted twice.
#[derive(Debug)]
#[non_exhaustive]
pub struct Usage {
    /// Each sandbox's own disk and logs.
    pub sandboxes: Vec<(SandboxName, u64)>,
    /// What sandboxes share or leave behind, by its kind. The last is `other`.
    pub parts: Vec<(&'static str, u64)>,
}

impl Usage {
    /// All of it.
    pub fn total(&self) -> u64 {
        let sandboxes = self.sandboxes.iter().map(|(_, bytes)| bytes);
        sandboxes.chain(self.parts.iter().map(|(_, bytes)| bytes)).sum()
    }
}

impl Home {
    /// Measures this home and `cache`.
    pub fn usage(&self, cache: &Cache) -> Result<Usage, Error> {
        let mut seen = HashSet::new();
        let mut unseen = |roots: &[PathBuf]| -> u64 {
            walk(roots).filter(|file| seen.insert(identity(file))).map(|file| bytes(&file)).sum()
        };
        let own = |sandbox: Sandbox| (sandbox.name().clone(), unseen(&[sandbox.folder().into()]));
        let sandboxes = self.list()?.into_iter().map(own).collect();
        let parts = PARTS.into_iter().chain([("other", ".")]).map(|(name, folder)| {
            (name, unseen(&[self.path().join(folder), cache.path().join(folder)]))
        });
        Ok(Usage { sandboxes, parts: parts.collect() })
    }
}

pub(super) fn size(folder: &Path) -> u64 {
    walk(&[folder]).map(|file| bytes(&file)).sum()
}

/// What removing `roots` gives back: only the files that have no link elsewhere.
pub(super) fn freed_with(roots: &[impl AsRef<Path>]) -> u64 {
    let mut links = HashMap::<_, u64>::new();
    let is_last = |file: &Metadata| {
        let seen = links.entry(identity(file)).or_default();
        *seen += 1;
        file.is_dir() || *seen == file.nlink()
    };
    walk(roots).filter(is_last).map(|file| bytes(&file)).sum()
}

pub(super) fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

fn bytes(file: &Metadata) -> u64 {
    file.blocks() * 512
}

/// Guests write to some of these folders, so this neither follows symlinks nor recurses. What
/// cannot be read is left out.
fn walk(roots: &[impl AsRef<Path>]) -> impl Iterator<Item = Metadata> {
    let mut pending: Vec<PathBuf> = roots.iter().map(|root| root.as_ref().into()).collect();
    let step = move || {
        let path = pending.pop()?;
        let file = fs::symlink_metadata(&path).ok();
        if file.as_ref().is_some_and(Metadata::is_dir) {
            pending.extend(children(&path));
        }
        Some(file)
    };
    std::iter::from_fn(step).flatten()
}

pub(super) fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
