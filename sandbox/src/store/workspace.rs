//! The host folder that a sandbox works on.

use std::io;
use std::path::{Path, PathBuf};

use clawk_api::{Code, Error};
use clawk_message::Context;
use rustix::io::Errno;

use crate::store::Home;

/// Where the user is, and the folder that a new sandbox would share from there.
#[derive(Clone, Debug)]
pub struct Workspace {
    here: PathBuf,
    repository: Option<PathBuf>,
    /// The folder of worktrees that it lies in.
    ticket: Option<PathBuf>,
}

impl Workspace {
    /// A repository of dotfiles in `user_home` does not make that everybody's workspace.
    fn around(here: PathBuf, user_home: Option<&Path>) -> Self {
        let mut candidates = here
            .ancestors()
            .take_while(|&folder| Some(folder) != user_home && folder.parent().is_some());
        let repository = candidates
            .find(|folder| folder.join(".git").symlink_metadata().is_ok())
            .map(Path::to_owned);
        Self { here, repository, ticket: None }
    }

    /// The current directory.
    pub fn here(&self) -> &Path {
        &self.here
    }

    /// The top of the git repository.
    pub fn repository(&self) -> Option<&Path> {
        self.repository.as_deref()
    }

    /// The top of the git repository, or outside one, the current directory.
    pub fn root(&self) -> &Path {
        self.repository.as_deref().unwrap_or(&self.here)
    }

    /// Whether a sandbox that shares `folder` is the one for here. A repository never falls to the
    /// sandbox of a folder that merely contains it, unless that is its ticket's.
    pub(crate) fn belongs_to(&self, folder: &Path) -> bool {
        self.ticket
            .as_ref()
            .or(self.repository.as_ref())
            .map_or_else(|| self.here.starts_with(folder), |root| root == folder)
    }
}

impl Home {
    /// The workspace of the caller's folder.
    pub fn workspace(&self) -> Result<Workspace, Error> {
        let here = self.caller().folder.clone().ok_or(io::Error::from(Errno::NOENT));
        let here = here.context("find the current directory")?;
        let all = self.worktrees();
        let ticket = here.ancestors().find(|folder| folder.parent() == Some(&all));
        Ok(Workspace { ticket: ticket.map(Path::to_owned), ..self.workspace_at(here) })
    }

    /// The workspace around `folder`, which has no symlink in its path.
    pub fn workspace_at(&self, folder: PathBuf) -> Workspace {
        Workspace::around(folder, self.user_home().as_deref())
    }

    /// Refuses a root that would hand the guest the user's own files, or clawk's.
    pub fn check_shareable(&self, root: &Path) -> Result<(), Error> {
        let refuse = |why: &str, hint: &str| {
            let message = format!("will not share {}: {why}", root.display());
            Err(Error::new(Code::UnsafePath, message).hint(hint))
        };
        if self.holds_user_home(root) {
            return refuse(
                "the guest could change everything in your home, keys and shell profile included",
                "run clawk in a project's folder",
            );
        }
        if let Some(own) = self.own_folders().iter().find(|own| resolve(own).starts_with(root)) {
            return refuse(
                &format!("it contains clawk's own {}", own.display()),
                "set CLAWK_HOME and CLAWK_CACHE to folders outside it",
            );
        }
        if root.to_str().is_none() {
            return refuse("its path is not UTF-8", "rename it");
        }
        Ok(())
    }

    /// Whether `folder` is the user's home, or lies above it.
    pub fn holds_user_home(&self, folder: &Path) -> bool {
        folder.parent().is_none() || self.user_home().is_some_and(|home| home.starts_with(folder))
    }

    /// Holds a folder of worktrees for each ticket.
    pub fn worktrees(&self) -> PathBuf {
        resolve(self.path()).join("work")
    }

    fn user_home(&self) -> Option<PathBuf> {
        self.caller().user_home.as_deref().map(resolve)
    }
}

/// `path` without symlinks, as far as it exists.
pub(crate) fn resolve(path: &Path) -> PathBuf {
    let resolved = |base: &Path| {
        let mut real = base.canonicalize().ok()?;
        real.extend(path.strip_prefix(base).ok()?);
        Some(real)
    };
    path.ancestors().find_map(resolved).unwrap_or(path.into())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_root_is_the_repository_unless_that_is_the_home() {
        let home = tempfile::tempdir().unwrap();
        let at = |path: &str| home.path().join(path);
        [".git", "repo/.git", "repo/src", "notes/old"]
            .into_iter()
            .for_each(|path| fs::create_dir_all(at(path)).unwrap());

        let in_repo = Workspace::around(at("repo/src"), Some(home.path()));
        assert_eq!(in_repo.root(), at("repo"));
        assert!(in_repo.belongs_to(&at("repo")) && !in_repo.belongs_to(home.path()));
        let outside = Workspace::around(at("notes/old"), Some(home.path()));
        assert_eq!(outside.root(), at("notes/old"));
        assert!(outside.belongs_to(&at("notes")));
    }
}
