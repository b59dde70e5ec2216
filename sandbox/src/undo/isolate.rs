//! Giving a sandbox its own copy of a tree, and remembering how that copy began.

use std::fs;
use std::path::{Path, PathBuf};

use clawk_vmm::Share;

use super::Timeline;
use super::retention::remove_all;
use crate::error::Context;
use crate::ticket::Git;
use crate::{Error, Tree};

/// The files of the copy as they were when it was made, or last accepted.
pub(super) const BASE: &str = "refs/clawk/base";
/// Files are taken byte for byte, and no attribute of the guest's picks a program to run on them.
const ATTRIBUTES: &str = "* -text -filter -ident -working-tree-encoding !merge !eol\n";
pub(super) const AUTHOR: [(&str, &str); 4] = [
    ("GIT_AUTHOR_NAME", "clawk"),
    ("GIT_AUTHOR_EMAIL", "clawk@localhost"),
    ("GIT_COMMITTER_NAME", "clawk"),
    ("GIT_COMMITTER_EMAIL", "clawk@localhost"),
];

pub(super) fn is_repository(folder: &Path) -> bool {
    folder.join(".git").symlink_metadata().is_ok()
}

pub(super) fn copy_folder(share: &Share, to: &Path) -> Result<(), Error> {
    remove_all(to)?;
    fs::create_dir_all(to).context(format_args!("create {}", to.display()))?;
    Ok(share.copy_to(to)?)
}

/// Records the files in the folder of `git` as a commit on `parent`. What is ignored is left out,
/// unless `tracked` has it. The index is left to match the files.
pub(super) fn photograph(
    git: &Git<'_>,
    tracked: Option<&str>,
    parent: Option<&str>,
) -> Result<String, Error> {
    git.run(["read-tree", tracked.unwrap_or("--empty")])?;
    // With status 1 it has passed over something, such as a nested repository with no commit.
    let added = git.command("git").args(["add", "--all", "--ignore-errors"]).output();
    if !added.as_ref().is_ok_and(|output| output.status.code() == Some(1)) {
        git.outcome("git add", added)?;
    }
    let tree = git.run(["write-tree"])?;
    let mut commit = git.command("git");
    commit.envs(AUTHOR).args(["commit-tree", "--no-gpg-sign", "-m", "files", &tree]);
    git.outcome("git commit-tree", commit.args(parent.iter().flat_map(|it| ["-p", it])).output())
}

impl Timeline {
    fn merge_folder(&self, index: usize) -> PathBuf {
        self.folder.join(format!("merge/{index}"))
    }

    /// A git that works on the files in `folder`, but heeds nothing in its `.git`.
    pub(super) fn merger(&self, index: usize, folder: &Path) -> Git<'_> {
        Git::new(&self.home, folder).with_git_folder(Some(&self.merge_folder(index)))
    }

    /// Copies the tree at `index`, as `origin` has it if that is given. The copy appears whole.
    pub(super) fn isolate(
        &self,
        index: usize,
        tree: &Tree,
        origin: Option<&Timeline>,
    ) -> Result<(), Error> {
        let draft = self.folder.join("copy/draft");
        match origin.filter(|origin| origin.is_isolated()) {
            Some(origin) => {
                copy_folder(&Share::new(origin.host_folder(index, tree), "/"), &draft)?;
                copy_folder(
                    &Share::new(origin.merge_folder(index), "/"),
                    &self.merge_folder(index),
                )?;
            }
            None => {
                copy_folder(&tree.share(&tree.path), &draft)?;
                self.detach_git_folder(tree, &draft)?;
                self.remember_base(index, tree, &draft)?;
            }
        }
        fs::rename(draft, self.host_folder(index, tree)).context("put the copy in place")
    }

    /// A linked worktree or a submodule has only a pointer, so its copy gets the real thing.
    fn detach_git_folder(&self, tree: &Tree, copy: &Path) -> Result<(), Error> {
        let folders = tree.share(&tree.path).host_folders()?;
        let Some(common) = folders.get(1) else { return Ok(()) };
        let own = PathBuf::from(
            Git::new(&self.home, &tree.path).run(["rev-parse", "--absolute-git-dir"])?,
        );
        let dot_git = copy.join(".git");
        copy_folder(&Share::new(common, "/").hide("/worktrees").hide("/index"), &dot_git)?;
        for name in ["HEAD", "index"].into_iter().filter(|name| own.join(name).is_file()) {
            remove_all(&dot_git.join(name))?;
            fs::copy(own.join(name), dot_git.join(name)).context("copy the git folder")?;
        }
        for key in ["core.worktree", "core.bare"] {
            let file = dot_git.join("config");
            // It fails if there is no such key.
            let _ = Git::new(&self.home, Path::new("/")).run([
                "config",
                "--file",
                &file.to_string_lossy(),
                "--unset-all",
                key,
            ]);
        }
        Ok(())
    }

    fn remember_base(&self, index: usize, tree: &Tree, copy: &Path) -> Result<(), Error> {
        let (folder, original) = (self.merge_folder(index), Git::new(&self.home, &tree.path));
        let is_repository = is_repository(&tree.path);
        let ask = |args: &[&str]| {
            is_repository.then(|| original.run([&["rev-parse"], args].concat())).transpose()
        };
        let format = ask(&["--show-object-format"])?.unwrap_or("sha1".into());
        remove_all(&folder)?;
        fs::create_dir_all(folder.join("info")).context("create a git folder")?;
        let init = ["init", "--quiet", "--bare", "--template=", "--object-format", &format];
        Git::new(&self.home, &folder).run(init)?;
        let common = ask(&["--path-format=absolute", "--git-common-dir"])?;
        let furnish = || {
            if let Some(common) = &common {
                fs::write(folder.join("objects/info/alternates"), format!("{common}/objects\n"))?;
                for name in ["info/exclude", "shallow"] {
                    let file = Path::new(common).join(name);
                    file.is_file().then(|| fs::copy(file, folder.join(name))).transpose()?;
                }
            }
            fs::write(folder.join("info/attributes"), ATTRIBUTES)
        };
        furnish().context("create a git folder")?;
        let (git, head) = (self.merger(index, copy), common.and_then(|_| original.commit("HEAD")));
        git.run(["update-ref", BASE, &photograph(&git, head.as_deref(), None)?]).map(drop)
    }
}
