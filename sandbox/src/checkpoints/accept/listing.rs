//! A git tree as a flat list of paths, and taking one from the files in a folder.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clawk_api::Error;
use clawk_message::Context;

use crate::git::Git;

pub(super) const EXECUTABLE: u32 = 0o100_755;
pub(super) const SYMLINK: u32 = 0o120_000;
pub(super) const SUBMODULE: u32 = 0o160_000;

pub(super) const AUTHOR: [(&str, &str); 4] = [
    ("GIT_AUTHOR_NAME", "clawk"),
    ("GIT_AUTHOR_EMAIL", "clawk@localhost"),
    ("GIT_COMMITTER_NAME", "clawk"),
    ("GIT_COMMITTER_EMAIL", "clawk@localhost"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub mode: u32,
    pub id: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Listing(pub BTreeMap<PathBuf, Entry>);

/// Splits what git prints with `-z` into each record's words and its path.
pub(super) fn records(output: &[u8]) -> impl Iterator<Item = (Vec<&str>, PathBuf)> {
    output.split(|&byte| byte == 0).filter_map(|record| {
        let (words, path) = record.split_at(record.iter().position(|&byte| byte == b'\t')?);
        let words = str::from_utf8(words).ok()?.split(' ').collect();
        Some((words, OsStr::from_bytes(&path[1..]).into()))
    })
}

impl Entry {
    pub fn parse(mode: &str, id: &str) -> Option<Self> {
        Some(Self { mode: u32::from_str_radix(mode, 8).ok()?, id: id.into() })
    }
}

/// What is at the relative `path`, if only real folders lead there.
pub(super) fn look(top: &Path, path: &Path) -> Option<Metadata> {
    let mut place = top.to_owned();
    let mut found = top.metadata().ok()?;
    for name in path {
        if !found.is_dir() {
            return None;
        }
        place.push(name);
        found = place.symlink_metadata().ok()?;
    }
    Some(found)
}

/// Runs `work` with an empty index, and returns the tree that it leaves there.
fn with_new_index(
    git: &Git<'_>,
    work: impl FnOnce(&Git<'_>) -> Result<(), Error>,
) -> Result<String, Error> {
    let folder = tempfile::tempdir().context("create a temporary folder")?;
    let git = git.clone().with_variable("GIT_INDEX_FILE", folder.path().join("index"));
    work(&git)?;
    git.run(["write-tree", "--missing-ok"])
}

impl Listing {
    /// What the tree or commit `name` holds; nothing for `None`.
    pub fn of(git: &Git<'_>, name: Option<&str>) -> Result<Self, Error> {
        let mut listing = Self::default();
        let Some(name) = name else { return Ok(listing) };
        for (words, path) in records(&git.pipe(&["ls-tree", "-r", "-z", name], b"")?) {
            if let [mode, _, id] = words[..] {
                listing.0.extend(Entry::parse(mode, id).map(|entry| (path, entry)));
            }
        }
        Ok(listing)
    }

    /// The files and links in the folder of `git`, and the repositories that are nested in it, among
    /// them the `worktrees`. What
    /// is ignored is left out unless one of `known` has it, so a new ignore rule deletes nothing.
    pub fn of_folder(
        git: &Git<'_>,
        known: &[&Self],
        worktrees: &[PathBuf],
    ) -> Result<(Self, Vec<PathBuf>), Error> {
        let mut nested = Vec::new();
        let tree = with_new_index(git, |git| {
            let mut paths = BTreeSet::new();
            for path in git.paths(&["ls-files", "-z", "--others", "--exclude-standard"])? {
                let is_top = |folder: &&Path| {
                    let has_git =
                        || git.folder().join(folder).join(".git").symlink_metadata().is_ok();
                    folder.parent().is_some()
                        && (worktrees.iter().any(|it| it == folder) || has_git())
                };
                match path.ancestors().filter(is_top).last() {
                    Some(top) => nested.push(top.components().collect()),
                    None => _ = paths.insert(path),
                }
            }
            let is_file = |found: Metadata| found.is_file() || found.is_symlink();
            for path in known.iter().flat_map(|listing| listing.0.keys()) {
                if !paths.contains(path) && look(git.folder(), path).is_some_and(is_file) {
                    paths.insert(path.clone());
                }
            }
            let mut input = Vec::new();
            for path in paths {
                input.extend(path.as_os_str().as_bytes());
                input.push(0);
            }
            git.pipe(&["update-index", "--add", "--remove", "-z", "--stdin"], &input).map(drop)
        })?;
        nested.dedup();
        Ok((Self::of(git, Some(&tree))?, nested))
    }

    /// Stores it as a commit.
    pub fn commit(&self, git: &Git<'_>, parent: Option<&str>, text: &str) -> Result<String, Error> {
        let mut input = Vec::new();
        for (path, Entry { mode, id }) in &self.0 {
            input.extend(format!("{mode:o} {id}\t").as_bytes());
            input.extend(path.as_os_str().as_bytes());
            input.push(0);
        }
        let fill = ["update-index", "-z", "--index-info"];
        let tree = with_new_index(git, |git| git.pipe(&fill, &input).map(drop))?;
        let mut args = vec!["commit-tree", "--no-gpg-sign", &tree];
        args.extend(parent.into_iter().flat_map(|parent| ["-p", parent]));
        let command = git.command_with_input(&args, text.as_bytes());
        git.outcome("git commit-tree", command.and_then(|mut it| it.envs(AUTHOR).output()))
    }

    pub fn get(&self, path: &Path) -> Option<&Entry> {
        self.0.get(path)
    }

    pub fn set(&mut self, path: &Path, entry: Option<&Entry>) {
        match entry {
            Some(entry) => self.0.insert(path.into(), entry.clone()),
            None => self.0.remove(path),
        };
    }

    pub fn without_submodules(mut self) -> Self {
        self.0.retain(|_, entry| entry.mode != SUBMODULE);
        self
    }

    /// The paths at which `other` has something else, in order.
    pub fn differing(&self, other: &Self) -> Vec<PathBuf> {
        let all = self.0.keys().chain(other.0.keys());
        let paths: BTreeSet<_> = all.filter(|path| self.get(path) != other.get(path)).collect();
        paths.into_iter().cloned().collect()
    }
}
