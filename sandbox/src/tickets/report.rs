//! A ticket's branches and pull requests, for those who only look.

use std::thread;

use clawk_api::{Error, SandboxName};

use super::github::{SHORT_TIMEOUT, Stage};
use super::{Branch, Repo, State};
use crate::store::{Home, NamedStore};

impl Home {
    /// None for a sandbox that is no ticket. This takes no lock and stores nothing. With
    /// `ask_github`, it takes up to ten seconds a branch.
    pub fn branches(
        &self,
        name: &SandboxName,
        ask_github: bool,
    ) -> Result<Vec<clawk_api::Branch>, Error> {
        let mut branches = Vec::new();
        let Some(mut state) = State::get(self, name.as_str())? else { return Ok(branches) };
        if ask_github && let Some(error) = state.refresh(self) {
            self.notice(format_args!("pull requests are shown as last seen, because {error}"));
        }
        for repo in &state.repos {
            for (number, branch) in (1..).zip(&repo.branches) {
                branches.push(clawk_api::Branch {
                    index: branches.len(),
                    name: repo.name(),
                    repo: repo.checkout.clone(),
                    branch: branch.name.clone(),
                    status: branch.status().into(),
                    worktree: (number == repo.branches.len()).then(|| repo.worktree.clone()),
                    pr_url: branch.pull_request.as_ref().map(|found| found.url.clone()),
                });
            }
        }
        Ok(branches)
    }
}

impl Branch {
    fn status(&self) -> &'static str {
        match self.pull_request.as_ref().map(|found| found.state) {
            _ if self.is_merged() => "merged",
            Some(Stage::Open) => "active",
            Some(_) => "closed",
            None => "pending",
        }
    }
}

impl State {
    /// Asks about all repositories at once. A failure counts only where a pull request is known,
    /// since many repositories are not on GitHub at all.
    pub(super) fn refresh(&mut self, home: &Home) -> Option<Error> {
        let refresh = |repo: &mut Repo| {
            let git = repo.in_checkout(home);
            for branch in repo.branches.iter_mut().filter(|branch| !branch.is_merged()) {
                match git.pull_request(&branch.name, SHORT_TIMEOUT) {
                    Ok(found) => branch.pull_request = found,
                    Err(error) => return branch.pull_request.as_ref().map(|_| error),
                }
            }
            None
        };
        thread::scope(|scope| {
            let askers: Vec<_> =
                self.repos.iter_mut().map(|r| scope.spawn(|| refresh(r))).collect();
            askers.into_iter().find_map(|asker| asker.join().ok()?)
        })
    }
}
