//! A ticket's branches and pull requests, for those who only look.

use std::path::PathBuf;
use std::thread;

use serde::Serialize;

use super::github::{GLANCE, Stage};
use super::{Branch, Repo, State};
use crate::shelf::Shelved;
use crate::{Error, Home, SandboxName};

/// One branch of a ticket.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct BranchReport {
    /// Its place among the ticket's branches.
    pub index: usize,
    /// Its repository's name.
    pub name: String,
    /// The user's own checkout.
    pub repo: PathBuf,
    /// Its name.
    pub branch: String,
    /// `pending`, `active` while its pull request is open, `closed` or `merged`.
    pub status: &'static str,
    /// Where it is checked out, unless a follow-up has taken its place.
    pub worktree: Option<PathBuf>,
    /// Its pull request.
    pub pr_url: Option<String>,
}

/// What is known of a ticket's branches.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// Empty for a sandbox that is no ticket.
    pub branches: Vec<BranchReport>,
    /// Why a pull request's state is only the last that was seen.
    pub stale: Option<Error>,
}

impl Report {
    /// Takes no lock and stores nothing. With `ask_github`, it takes up to ten seconds a branch.
    pub fn of(home: &Home, name: &SandboxName, ask_github: bool) -> Result<Self, Error> {
        let mut report = Self::default();
        let Some(mut state) = State::get(home, name.as_str())? else { return Ok(report) };
        if ask_github {
            report.stale = state.refresh(home);
        }
        for repo in &state.repos {
            for (number, branch) in (1..).zip(&repo.branches) {
                report.branches.push(BranchReport {
                    index: report.branches.len(),
                    name: repo.name(),
                    repo: repo.checkout.clone(),
                    branch: branch.name.clone(),
                    status: branch.status(),
                    worktree: (number == repo.branches.len()).then(|| repo.worktree.clone()),
                    pr_url: branch.pull_request.as_ref().map(|found| found.url.clone()),
                });
            }
        }
        Ok(report)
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
                match git.pull_request(&branch.name, GLANCE) {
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
