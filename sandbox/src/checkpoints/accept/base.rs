//! The copy as it was when it was made, or last accepted.
//!
//! It is a commit in the merge folder. Its tree has the files, its message has the rest as JSON,
//! and its parent is the base before.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use clawk_api::Error;
use serde::{Deserialize, Serialize};

use super::checkout::Checkout;
use super::listing::Listing;
use crate::git::Git;

pub(super) const BASE: &str = "refs/clawk/base";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct Note {
    version: u32,
    /// The copy's HEAD.
    pub head: Option<String>,
    /// The branch that its work belongs on; `None` for a detached HEAD.
    pub branch: Option<String>,
    /// The permissions that git would not have given a file.
    modes: BTreeMap<String, u32>,
}

pub(in crate::checkpoints) struct Base {
    pub(super) files: Listing,
    /// Release 0986a7e wrote none.
    pub(super) note: Option<Note>,
}

/// Whether git and most tools make files or folders so, which means that nobody chose it.
pub(super) fn is_usual(permissions: u32) -> bool {
    matches!(permissions, 0o644 | 0o755)
}

impl Note {
    /// The permissions of `path`, unless they were usual.
    pub fn mode(&self, path: &Path) -> Option<u32> {
        self.modes.get(&*path.to_string_lossy()).copied()
    }
}

impl Base {
    /// Remembers the new copy that `merger` works on. `original` is its repository, if it has one.
    pub fn remember(merger: &Git<'_>, original: Option<&Git<'_>>) -> Result<(), Error> {
        let original = original.map(Checkout::of).transpose()?.unwrap_or_default();
        let tracked = Listing::of(merger, original.head.as_deref())?;
        let (files, _) = Listing::of_folder(merger, &[&tracked, &original.index], &[])?;
        let base = Self::new(merger.folder(), files, original.head, original.branch);
        merger.run(["update-ref", BASE, &base.commit(merger)?]).map(drop)
    }

    pub(super) fn new(
        copy: &Path,
        files: Listing,
        head: Option<String>,
        branch: Option<String>,
    ) -> Self {
        let mut modes = BTreeMap::new();
        for path in files.0.keys() {
            let Ok(file) = copy.join(path).symlink_metadata() else { continue };
            let mode = file.permissions().mode() & 0o777;
            if file.is_file() && !is_usual(mode) {
                modes.insert(path.to_string_lossy().into(), mode);
            }
        }
        Self { files, note: Some(Note { version: VERSION, head, branch, modes }) }
    }

    pub(super) fn load(merger: &Git<'_>) -> Result<Self, Error> {
        let commit = merger.run(["cat-file", "commit", BASE])?;
        let message = commit.split_once("\n\n").map_or("", |(_, message)| message);
        let note = serde_json::from_str::<Note>(message).ok();
        Ok(Self { files: Listing::of(merger, Some(BASE))?.without_submodules(), note })
    }

    /// The files of the last few bases, as far as git still has them.
    pub(super) fn recent(merger: &Git<'_>) -> Vec<Listing> {
        let commits = merger.run(["rev-list", "--max-count=16", BASE]).unwrap_or_default();
        commits.lines().filter_map(|commit| Listing::of(merger, Some(commit)).ok()).collect()
    }

    /// The copy's HEAD as it was, unless git has pruned that.
    pub(super) fn head(&self, git: &Git<'_>) -> Option<String> {
        git.commit(self.note.as_ref()?.head.as_ref()?)
    }

    /// Returns the commit for [`BASE`] to name.
    pub(super) fn commit(&self, merger: &Git<'_>) -> Result<String, Error> {
        let note = serde_json::json!(self.note).to_string();
        let commit = self.files.commit(merger, merger.commit(BASE).as_deref(), &note)?;
        // The merge folder borrows the repository's objects, and `git gc` prunes those of no commit.
        let range = match self.head(merger) {
            Some(head) => format!("{commit}^{{tree}}\n^{head}^{{tree}}\n"),
            None => format!("{commit}^{{tree}}\n"),
        };
        let packs = merger.run(["rev-parse", "--git-path", "objects/pack/pack"])?;
        let pack = ["pack-objects", "-q", "--revs", "--non-empty", "--window=0", &packs];
        merger.pipe(&pack, range.as_bytes()).map(|_| commit)
    }
}
