//! Where a repository's HEAD is, and what its index holds.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use clawk_api::Error;

use super::listing::{Entry, Listing, look, records};
use crate::git::Git;

/// The files in a git folder that show a command to be under way, each with that command.
const UNFINISHED: [(&str, &str); 6] = [
    ("MERGE_HEAD", "merge"),
    ("rebase-merge", "rebase"),
    ("rebase-apply", "rebase"),
    ("CHERRY_PICK_HEAD", "cherry-pick"),
    ("REVERT_HEAD", "revert"),
    ("BISECT_LOG", "bisect"),
];

/// The default is a folder that is no repository.
#[derive(Default)]
pub(super) struct Checkout {
    pub head: Option<String>,
    /// `None` if HEAD is detached.
    pub branch: Option<String>,
    pub index: Listing,
    /// The paths that a sparse checkout leaves out.
    pub left_out: HashSet<PathBuf>,
    /// The paths whose files git has been told not to look at.
    pub unwatched: HashSet<PathBuf>,
    /// The git command that waits for the user, if one does.
    pub unfinished: Option<&'static str>,
}

impl Checkout {
    pub fn of(git: &Git<'_>) -> Result<Self, Error> {
        let git_folder = git.run(["rev-parse", "--absolute-git-dir"])?;
        let is_there = |(file, _): &(&str, &str)| Path::new(&git_folder).join(file).exists();
        let branch = git.run(["symbolic-ref", "--quiet", "HEAD"]).ok();
        let mut checkout = Self {
            head: git.commit("HEAD"),
            branch: branch.and_then(|name| name.strip_prefix("refs/heads/").map(Into::into)),
            unfinished: UNFINISHED.into_iter().find(is_there).map(|(_, command)| command),
            ..Self::default()
        };
        for (words, path) in records(&git.pipe(&["ls-files", "-z", "--stage", "-v"], b"")?) {
            let [tag, mode, id, stage] = words[..] else { continue };
            if stage != "0" {
                checkout.unfinished.get_or_insert("merge");
            }
            if tag.eq_ignore_ascii_case("s") && look(git.folder(), &path).is_none() {
                checkout.left_out.insert(path.clone());
            }
            if tag != "H" {
                checkout.unwatched.insert(path.clone());
            }
            checkout.index.set(&path, Entry::parse(mode, id).as_ref());
        }
        Ok(checkout)
    }
}
