//! Removing a ticket's worktrees, and knowing beforehand what would go with them.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use clawk_api::Error;
use clawk_message::{Context, sanitize};

use super::{Branch, Repo, State, Ticket};
use crate::git::{Git, local};
use crate::store::{Home, NamedStore};

/// The mode of a submodule's entry in the index.
const GITLINK: &str = "160000 ";

impl Ticket {
    /// A line for each piece of work that exists only here, or that cannot be checked.
    pub fn unsaved_work(&mut self) -> Vec<String> {
        let survey = |state: &State| {
            let lines = state.repos.iter().flat_map(|repo| {
                let found = repo.unsaved_work(&self.home);
                let found =
                    found.unwrap_or_else(|error| vec![format!("cannot be checked: {error}")]);
                found.into_iter().map(|line| format!("{}: {line}", sanitize(repo.name())))
            });
            lines.collect::<Vec<_>>()
        };
        if survey(&self.state).is_empty() {
            return Vec::new();
        }
        // Commits that were squashed into the trunk are on no remote branch, but are safe.
        self.state.refresh(&self.home);
        survey(&self.state)
    }

    /// Deletes the worktrees, whatever is in them. The branches stay in their repositories.
    pub fn remove(mut self) -> Result<(), Error> {
        self.state.repos.iter().try_for_each(|repo| repo.remove_worktree(&self.home))?;
        self.state.repos.clear();
        self.save_or_forget()
    }

    /// Takes back the worktrees from `index` on, which no guest has had, and their new branches.
    pub(super) fn undo_from(&mut self, index: usize) -> Result<(), Error> {
        for repo in &self.state.repos[index..] {
            repo.remove_worktree(&self.home)?;
            let git = repo.in_checkout(&self.home);
            repo.branches.iter().for_each(|branch| branch.discard_if_unused(&git));
        }
        self.state.repos.truncate(index);
        self.save_or_forget()
    }

    fn save_or_forget(&self) -> Result<(), Error> {
        if !self.state.repos.is_empty() {
            return self.save();
        }
        // Anything else that is in the folder is the user's, and keeps it.
        let _ = fs::remove_dir(Self::folder(&self.home, &self.name));
        State::remove(&self.home, self.name.as_str()).map(drop)
    }
}

impl Branch {
    pub(super) fn discard_if_unused(&self, git: &Git<'_>) {
        if self.start.is_some() && self.start == git.commit(&local(&self.name)) {
            let _ = git.run(["branch", "--quiet", "-D", &self.name]);
        }
    }
}

impl Repo {
    fn unsaved_work(&self, home: &Home) -> Result<Vec<String>, Error> {
        if self.git_folder.is_none() || !self.worktree.exists() {
            return Ok(Vec::new());
        }
        let git = self.in_worktree(home);
        let tips: Vec<_> = self.branches.iter().map(|branch| local(&branch.name)).collect();
        let mut range: Vec<&str> = tips.iter().map(String::as_str).collect();
        range.extend(["HEAD", "--not", "--remotes"]);
        // What is on the user's own trunk is no more at risk than it was before.
        let trunks = ["main", "master"].map(local);
        range.extend(trunks.iter().filter(|trunk| !tips.contains(trunk)).map(String::as_str));
        for branch in &self.branches {
            let pushed = branch.pull_request.as_ref().map(|found| found.head.as_str());
            let is_id = |id: &&str| !id.is_empty() && id.chars().all(|c| c.is_ascii_hexdigit());
            range.extend(branch.start.as_deref().into_iter().chain(pushed).filter(is_id));
        }

        let index = git.run(["ls-files", "-z", "--stage"])?;
        let entries =
            index.split('\0').filter_map(|entry| entry.strip_prefix(GITLINK)?.split_once('\t'));
        let submodules = entries.filter(|(_, path)| self.worktree.join(path).join(".git").exists());
        let counts = [
            (git.uncommitted()?, "uncommitted change"),
            (git.count(&range)?, "unpushed commit"),
            (submodules.count(), "unchecked submodule"),
        ];
        let line = |(count, what)| format!("{count} {what}{}", if count == 1 { "" } else { "s" });
        Ok(counts.into_iter().filter(|&(count, _)| count > 0).map(line).collect())
    }

    /// Git is told only afterwards, so that it need not look at what the guest left.
    fn remove_worktree(&self, home: &Home) -> Result<(), Error> {
        let removed = fs::remove_dir_all(&self.worktree).or_else(|error| match error.kind() {
            io::ErrorKind::NotFound => Ok(()),
            _ => open_up(&self.worktree).and_then(|()| fs::remove_dir_all(&self.worktree)),
        });
        removed.context(format_args!("remove {}", sanitize(self.worktree.display())))?;
        // This fails if git never had it, or if the repository is gone.
        let verb = ["worktree", "remove", "--force", "--force"].map(Path::new);
        let _ = self.in_checkout(home).run(verb.into_iter().chain([&*self.worktree]));
        Ok(())
    }
}

/// Makes every folder writable. Go, for one, leaves its module cache read-only.
fn open_up(top: &Path) -> io::Result<()> {
    let mut paths = vec![top.to_owned()];
    while let Some(path) = paths.pop() {
        if path.symlink_metadata()?.is_dir() {
            fs::set_permissions(&path, Permissions::from_mode(0o700))?;
            paths.extend(path.read_dir()?.flatten().map(|entry| entry.path()));
        }
    }
    Ok(())
}
