//! What the guest has changed, for a person to read or for git to apply.

mod ignored;
pub(super) mod patch;
mod risk;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use clawk_api::{Code, Error};
use clawk_message::Context;
use clawk_vmm::undo::{Change, Version};

use self::patch::Hash;
use super::{Checkpoint, Timeline};
use crate::error::vm_error;
use crate::git::Git;
use crate::store::Tree;

/// One path that the guest has changed.
#[derive(Clone, Debug)]
pub struct Difference {
    /// From the top of the workspace, or absolute if it is outside.
    pub path: PathBuf,
    /// Where it was, if it has only moved.
    pub moved_from: Option<PathBuf>,
    /// The host has changed it too.
    pub is_conflict: bool,
    /// Why the host is likely to run it, if it is.
    pub risk: Option<&'static str>,
    before: Option<Version>,
    after: Option<Version>,
    /// It moved with its folder, and its contents are not for the guest's eyes.
    is_off_limits: bool,
    /// It is an empty folder, below a path that is a file on the other side.
    is_in_the_way: bool,
    hash: Hash,
}

impl Difference {
    /// `added`, `deleted`, `renamed` or `modified`.
    pub fn status(&self) -> &'static str {
        match (&self.before, &self.after) {
            _ if self.moved_from.is_some() => "renamed",
            (None, _) => "added",
            (_, None) => "deleted",
            _ => "modified",
        }
    }

    /// Its `st_mode` before and after.
    pub fn modes(&self) -> [Option<u32>; 2] {
        [&self.before, &self.after].map(|version| version.as_ref().map(Version::mode))
    }

    /// Whether it is a folder, and was one or nothing before; or the other way round.
    pub fn is_folder(&self) -> bool {
        self.before.iter().chain(&self.after).all(Version::is_folder)
    }

    /// Whether it is part of a git folder.
    pub fn is_in_git(&self) -> bool {
        self.path.iter().any(|name| name.eq_ignore_ascii_case(".git"))
    }
}

impl Timeline {
    /// `path` as the user knows it.
    pub(super) fn shown(&self, path: &Path) -> PathBuf {
        let original =
            |(tree, host): (&Tree, PathBuf)| Some(tree.path.join(path.strip_prefix(host).ok()?));
        let path = self.trees().find_map(original).unwrap_or(path.into());
        match path.strip_prefix(&self.about.workspace) {
            Ok(rest) if rest.as_os_str().is_empty() => ".".into(),
            rest => rest.unwrap_or(&path).into(),
        }
    }

    /// That of the repository in which a patch would be applied.
    pub(super) fn hash(&self) -> Hash {
        let mirror = self.about.trees.first().and_then(|tree| tree.mirror.as_ref());
        let git = Git::new(&self.home, mirror.unwrap_or(&self.about.workspace));
        match git.run(["rev-parse", "--show-object-format"]).as_deref() {
            Ok("sha256") => Hash::Sha256,
            _ => Hash::Sha1,
        }
    }

    /// What the guest has changed since `checkpoint`, in order of path, but for git's new objects.
    pub fn differences(&self, checkpoint: &Checkpoint) -> Result<Vec<Difference>, Error> {
        let mut changes =
            self.history(checkpoint.number)?.changes().context("compare the workspace")?;
        changes.retain(|change| !change.is_git_object() || change.before.is_some());
        let mut off_limits = HashSet::new();
        for (tree, host) in self.trees().filter(|(_, host)| host.exists()) {
            let paths = changes
                .iter()
                .filter_map(|change| Some(change.path.strip_prefix(&host).ok()?.into()));
            off_limits.extend(
                super::off_limits(&tree.share(&host), paths)?
                    .into_iter()
                    .map(|path| host.join(path)),
            );
        }
        let hash = self.hash();
        let in_the_way = folders_in_the_way(&changes);
        let moves = moves(&changes);
        let gone: HashSet<_> = moves.values().map(|change| &change.path).collect();
        let describe = |change: &Change| {
            let path = self.shown(&change.path);
            let origin = moves.get(change.path.as_path());
            let before = origin.unwrap_or(&change).before.clone();
            let after = change.after.clone();
            Difference {
                risk: after.as_ref().and_then(|after| risk::of(&path, before.as_ref(), after)),
                moved_from: origin.map(|origin| self.shown(&origin.path)),
                is_conflict: change.is_conflict,
                is_off_limits: off_limits.contains(&change.path),
                is_in_the_way: in_the_way.contains(change.path.as_path()),
                hash,
                path,
                before,
                after,
            }
        };
        Ok(changes.iter().filter(|change| !gone.contains(&change.path)).map(describe).collect())
    }

    /// What would turn the files of `other` into this one's, as both are now.
    pub fn differences_from(&self, other: &Self) -> Result<Vec<Difference>, Error> {
        if self.about.trees.len() != other.about.trees.len() {
            let message =
                format!("{} and {} have different repositories", self.name(), other.name());
            return Err(
                Error::new(Code::InvalidArgument, message).hint("compare forks of one sandbox")
            );
        }
        let hash = self.hash();
        let mut differences = Vec::new();
        for ((tree, host), (others_tree, others_host)) in self.trees().zip(other.trees()) {
            let ours = tree.share(&host).export("ours").map_err(vm_error)?;
            let theirs = others_tree.share(&others_host).export("theirs").map_err(vm_error)?;
            for (path, before, after) in theirs.compare(&ours).context("compare the workspaces")? {
                let path = self.shown(&host.join(path));
                differences.push(Difference {
                    risk: after.as_ref().and_then(|after| risk::of(&path, before.as_ref(), after)),
                    moved_from: None,
                    is_conflict: false,
                    is_off_limits: false,
                    is_in_the_way: false,
                    hash,
                    path,
                    before,
                    after,
                });
            }
        }
        Ok(differences)
    }
}

/// For each new path that a file has simply moved to, the change at its old one.
fn moves(changes: &[Change]) -> HashMap<&Path, &Change> {
    let is_plain =
        |change: &&Change| !change.path.iter().any(|name| name.eq_ignore_ascii_case(".git"));
    let new = changes.iter().filter(is_plain).filter(|change| change.before.is_none());
    let new: HashSet<_> = new.map(|change| change.path.as_path()).collect();
    let gone = changes.iter().filter(is_plain).filter(|change| change.after.is_none());
    gone.filter_map(|change| Some((*new.get(change.moved_to.as_deref()?)?, change))).collect()
}

/// The empty folders below each path that has turned from a folder into a file, or back.
fn folders_in_the_way(changes: &[Change]) -> HashSet<&Path> {
    let mut turned = HashSet::new();
    let mut empty = HashSet::new();
    // Each folder comes before what is in it.
    for change in changes {
        let path = change.path.as_path();
        path.parent().map(|parent| empty.remove(parent));
        match [&change.before, &change.after].map(|it| it.as_ref().map(Version::is_folder)) {
            [Some(before), Some(after)] if before != after => _ = turned.insert(path),
            [Some(true), None] | [None, Some(true)]
                if path.ancestors().any(|above| turned.contains(above)) =>
            {
                _ = empty.insert(path)
            }
            _ => {}
        }
    }
    empty
}
