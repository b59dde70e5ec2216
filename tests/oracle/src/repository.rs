//! The repositories that the steps work on.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Shell;

const CONFIG: &str = r#"[user]
    name = test
    email = test@example.com
[init]
    defaultBranch = main
[core]
    excludesFile = ~/.global-ignore
[alias]
    save = commit -qam save
[filter "lfs"]
    clean = git-lfs clean -- %f
    smudge = git-lfs smudge -- %f
    process = git-lfs filter-process
    required = true
"#;

const FILES: &str = "mkdir -p d/e; seq 20 >a; seq 21 40 >b; seq 5 >d/x; seq 9 >d/e/z; ln -s a link
    echo '/wt/' >.gitignore; echo '*.o' >>.gitignore";
const HISTORY: &str = "git add -A; git commit -qm one; git switch -qc topic
    sed -i 3s/.*/topic/ a; echo y >d/y";
const REST: &str = "git add -A; git commit -qm two; git switch -q main
    echo SECRET=1 >.env; chmod 600 .env; echo built >x.o; echo mine >x.log";

/// What is special about a repository. Each has a global ignore file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Nothing.
    Plain,
    /// The workspace is a linked worktree.
    Linked,
    /// Its hooks are tracked files, and differ between branches.
    Husky,
    /// `*.bin` is in LFS.
    Lfs,
    /// It has the submodule `lib`.
    Submodules,
    /// Its objects are named by SHA-256.
    Sha256,
}

/// Gives the folder `home` the git settings of a user.
pub fn furnish_home(home: &Path) {
    fs::create_dir_all(home).unwrap();
    fs::write(home.join(".gitconfig"), CONFIG).unwrap();
    fs::write(home.join(".global-ignore"), "*.log\n").unwrap();
}

impl Kind {
    /// Each in turn, as the seed goes up.
    pub fn of_seed(seed: u64) -> Self {
        use Kind::{Husky, Lfs, Linked, Plain, Sha256, Submodules};
        [Plain, Linked, Husky, Lfs, Submodules, Sha256][usize::try_from(seed % 6).unwrap()]
    }

    /// Makes one in the folder `top`, for the user of `home`, and returns the workspace.
    pub fn make(self, top: &Path, home: &Path) -> PathBuf {
        let format = if self == Self::Sha256 { "sha256" } else { "sha1" };
        let (first, second) = match self {
            Self::Husky => (
                "mkdir -p .husky/_; echo '*' >.husky/_/.gitignore; echo 'true main' >.husky/pre-commit
                printf '#!/bin/sh\n[ ! -f .husky/pre-commit ] || sh .husky/pre-commit\n' >.husky/_/pre-commit
                chmod +x .husky/_/pre-commit; git config core.hooksPath .husky/_",
                "echo 'true topic' >.husky/pre-commit; echo true >.husky/pre-push",
            ),
            Self::Lfs => (
                "echo '*.bin filter=lfs diff=lfs merge=lfs -text' >.gitattributes; seq 3000 >big.bin",
                "seq 4000 >big.bin",
            ),
            Self::Submodules => (
                "git init -q ../lib; (cd ../lib; seq 3 >l; git add l; git commit -qm lib)
                git clone -q --bare ../lib .git/upstream/lib; git submodule -q add ./.git/upstream/lib lib",
                "",
            ),
            _ => ("", ""),
        };
        let (place, last) = match self {
            Self::Linked => (
                "main",
                "git switch -qc trunk; git worktree add -q ../repo main; mv .env x.* ../repo",
            ),
            _ => ("repo", ""),
        };
        fs::create_dir_all(top).unwrap();
        Shell::new(top, home).sh(&format!(
            "git init -q --object-format={format} {place}; cd {place}
            {FILES}\n{first}\n{HISTORY}\n{second}\n{REST}\n{last}"
        ));
        top.join("repo")
    }
}
