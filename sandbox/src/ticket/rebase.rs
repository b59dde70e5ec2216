//! Moving a worktree's branch onto the newest trunk.

use std::path::Path;

use super::Ticket;
use super::git::{local, remote};
use super::github::GLANCE;
use crate::Error;
use crate::modfile::inert;

impl Ticket {
    /// Rebases the open branch of `checkout` onto origin's default one, and says so in a sentence.
    /// A conflict leaves the rebase stopped in the worktree.
    pub fn rebase(&mut self, checkout: &Path) -> Result<String, Error> {
        let (index, ticket) = (self.position(checkout), &self.name);
        let missing =
            || Error::Invalid(inert(format_args!("{} has no worktree", checkout.display())));
        let repo = &mut self.state.repos[index.ok_or_else(missing)?];
        let (outer, git) = (repo.in_checkout(&self.home), repo.in_worktree(&self.home));
        let (name, place) = (inert(repo.name()), inert(repo.worktree.display()));
        let branch = repo.branches.last_mut().ok_or_else(missing)?;
        let shown = inert(&branch.name);

        if let Ok(Some(found)) = outer.pull_request(&branch.name, GLANCE) {
            branch.pull_request = Some(found);
        }
        if branch.is_merged() {
            return Err(Error::Invalid(format!(
                "{shown} of {name} is merged; `clawk worktree add {ticket} {name}` starts a follow-up"
            )));
        }
        if git.run(["symbolic-ref", "--quiet", "HEAD"]).ok() != Some(local(&branch.name)) {
            return Err(Error::Invalid(format!(
                "{place} is not on {shown}; finish any rebase there, or run `git switch {shown}`"
            )));
        }
        let trunk = outer.fetch_base(None)?;
        let pushed = git.commit(&remote(&branch.name)).filter(|tip| git.is_ancestor(tip, "HEAD"));
        branch.replaces = pushed.or(branch.replaces.take());
        self.save()?;

        match git.run(["rebase", "--quiet", "--no-autostash", &remote(&trunk)]) {
            Ok(_) => Ok(format!("{shown} of {name} is on top of origin/{}", inert(trunk))),
            Err(error) if git.commit("REBASE_HEAD").is_some() => Err(Error::Invalid(format!(
                "{error}\nResolve the conflicts in {place}, on the host or in the sandbox, and run `git rebase --continue`."
            ))),
            Err(error) => Err(error),
        }
    }
}
