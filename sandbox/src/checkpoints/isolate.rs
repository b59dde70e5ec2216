//! Giving a sandbox its own copy of a tree, and remembering how that copy began.

use std::fs;
use std::path::{Path, PathBuf};

use clawk_api::Error;
use clawk_message::Context;
use clawk_vmm::Share;

use super::Timeline;
use super::accept::Base;
use super::retention::remove_all;
use crate::error::vm_error;
use crate::git::Git;
use crate::store::Tree;

/// Files are taken byte for byte, and no attribute of the guest's picks a program to run on them.
const ATTRIBUTES: &str = "* -text -filter -ident -working-tree-encoding !eol\n";
/// What a linked worktree has of its own, in place of the main one's (gitrepository-layout(5)).
const OF_ONE_WORKTREE: [&str; 15] = [
    "HEAD",
    "index",
    "logs/HEAD",
    "config.worktree",
    "info/sparse-checkout",
    "modules",
    "ORIG_HEAD",
    "MERGE_HEAD",
    "MERGE_MSG",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "BISECT_LOG",
    "rebase-merge",
    "rebase-apply",
    "sequencer",
];

pub(super) fn is_repository(folder: &Path) -> bool {
    folder.join(".git").symlink_metadata().is_ok()
}

pub(super) fn copy_folder(share: &Share, to: &Path) -> Result<(), Error> {
    remove_all(to)?;
    fs::create_dir_all(to).context(format_args!("create {}", to.display()))?;
    share.copy_to(to).map_err(vm_error)
}

impl Timeline {
    pub(super) fn merge_folder(&self, index: usize) -> PathBuf {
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
                if tree.mirror.is_none() {
                    let merge = Share::new(origin.merge_folder(index), "/");
                    copy_folder(&merge, &self.merge_folder(index))?;
                }
            }
            None => {
                copy_folder(&tree.share(tree.original()), &draft).map_err(|error| {
                    error.hint("what cannot be read can be left out with `hide` in clawk.mod")
                })?;
                // It is the owner who accepts.
                if tree.mirror.is_none() {
                    self.detach_git_folder(tree, &draft)?;
                    self.take_in_borrowed_objects(tree, &draft)?;
                    self.remember_base(index, tree, &draft)?;
                }
                // Until then, some of git's commands take each file for modified.
                let git = self.git_of_copy(tree, &draft);
                git.map(|git| git.run(["update-index", "-q", "--ignore-submodules", "--refresh"]));
            }
        }
        Ok(fs::rename(draft, self.host_folder(index, tree)).context("put the copy in place")?)
    }

    /// A linked worktree or a submodule has only a pointer, so its copy gets the real thing.
    fn detach_git_folder(&self, tree: &Tree, copy: &Path) -> Result<(), Error> {
        let folders = tree.share(&tree.path).host_folders().map_err(vm_error)?;
        let Some(common) = folders.get(1) else { return Ok(()) };
        let own = PathBuf::from(
            Git::new(&self.home, &tree.path).run(["rev-parse", "--absolute-git-dir"])?,
        );
        let dot_git = copy.join(".git");
        copy_folder(&Share::new(common, "/").hide("/worktrees"), &dot_git)?;
        if own != *common {
            let draft = dot_git.join("clawk-draft");
            copy_folder(&Share::new(own, "/"), &draft)?;
            for name in OF_ONE_WORKTREE {
                remove_all(&dot_git.join(name))?;
                if draft.join(name).symlink_metadata().is_ok() {
                    let place = dot_git.join(name);
                    let made = place.parent().map_or(Ok(()), fs::create_dir_all);
                    made.and_then(|()| fs::rename(draft.join(name), place))
                        .context("copy the git folder")?;
                }
            }
            remove_all(&draft)?;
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

    /// `git clone --shared` or `--reference` leaves objects in a folder that the guest does not get.
    fn take_in_borrowed_objects(&self, tree: &Tree, copy: &Path) -> Result<(), Error> {
        let list = copy.join(".git/objects/info/alternates");
        if !list.is_file() || !is_repository(&tree.path) {
            return Ok(());
        }
        let ask = ["rev-parse", "--path-format=absolute", "--git-path", "objects"];
        let objects = Git::new(&self.home, &tree.path).run(ask)?;
        // The list's own paths may be relative.
        fs::write(&list, objects + "\n").context("copy the git folder")?;
        let git = Git::new(&self.home, copy).with_git_folder(Some(&copy.join(".git")));
        git.run(["repack", "-a", "-d", "-q"])?;
        remove_all(&list)
    }

    fn remember_base(&self, index: usize, tree: &Tree, copy: &Path) -> Result<(), Error> {
        let folder = self.merge_folder(index);
        let original = is_repository(&tree.path).then(|| Git::new(&self.home, &tree.path));
        let format = original.as_ref().map(|git| git.run(["rev-parse", "--show-object-format"]));
        let format = format.transpose()?.unwrap_or("sha1".into());
        remove_all(&folder)?;
        fs::create_dir_all(folder.join("info")).context("create a git folder")?;
        let init = ["init", "--quiet", "--bare", "--template=", "--object-format", &format];
        Git::new(&self.home, &folder).run(init)?;
        self.prepare_merger(index, tree)?;
        let merger = self.merger(index, copy);
        let ask = ["config", "--local", "core.excludesFile"];
        if let Some(file) = original.as_ref().and_then(|git| git.run(ask).ok()) {
            merger.run(["config", "core.excludesFile", &file])?;
        }
        Base::remember(&merger, original.as_ref())
    }

    /// Gives the git folder of [`merger`](Self::merger) the objects and ignores of the tree's own.
    pub(super) fn prepare_merger(&self, index: usize, tree: &Tree) -> Result<(), Error> {
        let folder = self.merge_folder(index);
        let ask = ["rev-parse", "--path-format=absolute", "--git-common-dir"];
        let common = is_repository(&tree.path).then(|| Git::new(&self.home, &tree.path).run(ask));
        let common = common.transpose()?;
        let fill = || {
            if let Some(common) = &common {
                fs::write(folder.join("objects/info/alternates"), format!("{common}/objects\n"))?;
                let file = |name| Some(Path::new(common).join(name)).filter(|file| file.is_file());
                file("shallow").map(|file| fs::copy(file, folder.join("shallow"))).transpose()?;
                // The copy goes on with the ignores that it was made with.
                let exclude =
                    file("info/exclude").filter(|_| !folder.join("info/attributes").exists());
                exclude.map(|file| fs::copy(file, folder.join("info/exclude"))).transpose()?;
            }
            fs::write(folder.join("info/attributes"), ATTRIBUTES)
        };
        Ok(fill().context("create a git folder")?)
    }
}
