//! Moving a worktree's branch onto the newest trunk.

use std::path::Path;

use clawk_api::{Code, Error};
use clawk_message::sanitize;

use super::Ticket;
use super::github::SHORT_TIMEOUT;
use crate::git::{local, remote};

impl Ticket {
    /// Rebases the open branch of `checkout` onto the default one, and says so in a sentence.
    /// A conflict leaves the rebase stopped in the worktree.
    pub fn rebase(&mut self, checkout: &Path) -> Result<String, Error> {
        let index = self.position(checkout);
        let ticket = &self.name;
        let missing = || {
            Error::new(
                Code::NotFound,
                sanitize(format_args!("{} has no worktree", checkout.display())),
            )
        };
        let repo = &mut self.state.repos[index.ok_or_else(missing)?];
        let outer = repo.in_checkout(&self.home);
        let git = repo.in_worktree(&self.home);
        let name = sanitize(repo.name());
        let place = sanitize(repo.worktree.display());
        let branch = repo.branches.last_mut().ok_or_else(missing)?;
        let shown = sanitize(&branch.name);

        if let Ok(Some(found)) = outer.pull_request(&branch.name, SHORT_TIMEOUT) {
            branch.pull_request = Some(found);
        }
        if branch.is_merged() {
            return Err(Error::new(Code::WrongState, format!("{shown} of {name} is merged"))
                .hint(format!("`clawk worktree add {ticket} {name}` starts a follow-up")));
        }
        if git.run(["symbolic-ref", "--quiet", "HEAD"]).ok() != Some(local(&branch.name)) {
            return Err(Error::new(Code::WrongState, format!("{place} is not on {shown}"))
                .hint(format!("finish any rebase there, or run `git switch {shown}`")));
        }
        let trunk = outer.fetch_base(None)?;
        let pushed = git.commit(&remote(&branch.name)).filter(|tip| git.is_ancestor(tip, "HEAD"));
        branch.replaces = pushed.or(branch.replaces.take());
        self.save()?;

        match git.run(["rebase", "--quiet", "--no-autostash", &trunk.full()]) {
            Ok(_) => Ok(sanitize(format_args!("{shown} of {name} is on top of {}/{}", trunk.remote, trunk.name))),
            Err(error) if git.commit("REBASE_HEAD").is_some() => Err(Error::new(Code::Conflict, error).hint(format!("Resolve the conflicts in {place}, on the host or in the sandbox, and run `git rebase --continue`."))),
            Err(error) => Err(error),
        }
    }
}
