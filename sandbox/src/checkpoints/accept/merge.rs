//! Three-way merges of listings, by git's own merge.

use std::path::{Path, PathBuf};

use clawk_api::Error;
use clawk_message::Context;

use super::listing::{Entry, Listing};
use crate::git::{Git, split_paths};

pub(super) struct Merged {
    pub tree: String,
    pub conflicts: Vec<PathBuf>,
}

/// For a path in conflict, another version that both sides have come from, if there is one.
pub(super) type OtherBase<'a> = &'a dyn Fn(&Path) -> Option<Option<&'a Entry>>;

pub(super) fn commits(git: &Git<'_>, ours: &str, theirs: &str) -> Result<Merged, Error> {
    let args = ["merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", ours, theirs];
    let output = git.command("git").args(args).output().context("run git")?;
    let mut fields = split_paths(&output.stdout).into_iter();
    let tree = fields.next().unwrap_or_default().to_string_lossy().into_owned();
    let mut conflicts: Vec<_> = fields.collect();
    if output.status.code() != Some(1) || tree.is_empty() {
        git.outcome("git merge-tree", Ok(output))?;
    } else if conflicts.is_empty() {
        // A conflict over a folder's new name belongs to no file.
        conflicts.push(".".into());
    }
    Ok(Merged { tree, conflicts })
}

/// Where there is a conflict, each of `other_bases` takes the place of `base` in turn.
pub(super) fn listings(
    git: &Git<'_>,
    base: &Listing,
    [ours, theirs]: [&Listing; 2],
    other_bases: &[OtherBase<'_>],
) -> Result<Merged, Error> {
    let merge_from = |base: &Listing| {
        let base = base.commit(git, None, "base")?;
        let ours = ours.commit(git, Some(&base), "ours")?;
        commits(git, &ours, &theirs.commit(git, Some(&base), "theirs")?)
    };
    let mut base = base.clone();
    let mut merged = merge_from(&base)?;
    for other in other_bases {
        let mut is_new = false;
        for path in &merged.conflicts {
            if let Some(entry) = other(path).filter(|&entry| entry != base.get(path)) {
                base.set(path, entry);
                is_new = true;
            }
        }
        if is_new {
            merged = merge_from(&base)?;
        }
    }
    Ok(merged)
}
