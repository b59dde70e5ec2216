//! Where a workspace's repositories lie for the guest, and what it does not see of each.

use std::path::{Path, PathBuf};

use super::source::Source;
use super::{Approved, Blueprint};
use crate::store::{GUEST_HOME, Tree};

impl Blueprint {
    pub(super) fn workspace(&self, worktrees: Option<&Path>) -> PathBuf {
        let own = self.parts().last().map(|source| source.folder.as_path());
        worktrees.or(own).unwrap_or(Path::new(GUEST_HOME)).into()
    }

    /// The folder that stands for `source`'s.
    pub(super) fn place_of(&self, source: &Source, worktrees: Option<&Path>) -> PathBuf {
        match worktrees {
            None => source.folder.clone(),
            Some(folder) if self.root_file() == Some(&source.file) => folder.into(),
            Some(folder) => folder.join(source.name()),
        }
    }
}

/// What `path`, from a root's `hide` or `private`, means in `repo`. One that leads through a
/// repository holds there alone, and any other holds in all.
fn inherit(root: &Source, repo: &Source, path: &Path) -> Option<PathBuf> {
    let full = root.folder.join(path.strip_prefix("/").unwrap_or(path));
    let leads_into =
        |folder: &PathBuf| *folder != root.folder && *folder != full && full.starts_with(folder);
    if leads_into(&repo.folder) {
        full.strip_prefix(&repo.folder).ok().map(|rest| Path::new("./").join(rest))
    } else {
        (!root.block.includes.iter().any(leads_into)).then(|| path.into())
    }
}

impl Approved {
    /// The folders that the guest works on: the workspace and its repositories, or else their
    /// worktrees in the folder `worktrees`.
    pub fn trees(&self, worktrees: Option<&Path>) -> Vec<Tree> {
        self.0.trees(worktrees)
    }
}

impl Blueprint {
    pub(super) fn trees(&self, worktrees: Option<&Path>) -> Vec<Tree> {
        let tree = |source: &Source| Tree {
            mirror: None,
            path: self.place_of(source, worktrees),
            hide: source.block.hide.clone(),
            private: source.block.private.clone(),
        };
        let mut trees: Vec<Tree> = self.repos.iter().map(tree).collect();
        let Some(root) = &self.root else { return trees };
        for (repo, tree) in self.repos.iter().zip(&mut trees) {
            let inherit = |path: &Path| inherit(root, repo, path);
            let hidden = root.block.hide.iter().filter_map(|text| inherit(text.as_ref()));
            tree.hide.extend(hidden.map(|pattern| pattern.display().to_string()));
            for path in root.block.private.iter().filter_map(|path| inherit(path)) {
                let path = path.strip_prefix(".").unwrap_or(&path).to_owned();
                if !tree.private.contains(&path) {
                    tree.private.push(path);
                }
            }
        }
        if worktrees.is_none() && trees.iter().all(|tree| tree.path != root.folder) {
            trees.insert(0, Tree { private: Vec::new(), ..tree(root) });
        }
        trees
    }
}
