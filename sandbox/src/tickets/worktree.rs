//! Giving a repository a worktree, on a branch that is still open for work.

use std::fs;
use std::path::Path;

use clawk_api::{Code, Error};
use clawk_message::{Context, sanitize};

use super::github::{PullRequest, SHORT_TIMEOUT};
use super::{Branch, Repo, Ticket};
use crate::git::{Git, RemoteBranch, local, remote};
use crate::store::Home;

const MAX_FOLLOW_UPS: usize = 100;

/// The branch to work on.
struct Choice {
    branch: Branch,
    /// What to make it from, unless it exists.
    from: Option<String>,
    /// The merged ones that were passed over.
    passed: Vec<(String, Option<PullRequest>)>,
}

impl Choice {
    fn sentence(&self, repo: &Repo) -> String {
        let repo = repo.name();
        let branch = &self.branch.name;
        let age = if self.branch.start.is_some() { "new" } else { "existing" };
        let merged = self.passed.last().map(|(name, _)| format!("; {name} is merged"));
        sanitize(format_args!(
            "{repo} is on the {age} branch {branch}{}",
            merged.unwrap_or_default()
        ))
    }
}

impl Ticket {
    /// Fails if `checkout` can have no worktree on `branch`, as far as that shows without trying.
    pub fn check(home: &Home, checkout: &Path, branch: &str) -> Result<(), Error> {
        let git = Git::new(home, checkout);
        let why = if checkout.starts_with(home.worktrees()) {
            "it belongs to a ticket; start from your own checkout".into()
        } else if !checkout.join(".git").exists() {
            "it is not the top of a git repository; run this in one, or under a clawk.mod with `includes`".into()
        } else if checkout.to_str().is_none() {
            "its path is not UTF-8; rename it".into()
        } else {
            git.run(["rev-parse", "--git-dir"])?;
            if git.run(["check-ref-format", "--branch", branch]).is_ok_and(|name| name == branch) {
                return Ok(());
            }
            format!("\"{branch}\" cannot name a git branch; use letters, digits, `-`, `_` and `/`")
        };
        let place = checkout.display();
        Err(Error::new(
            Code::InvalidArgument,
            sanitize(format_args!("cannot make a worktree of {place}: {why}")),
        ))
    }

    /// Gives each of `checkouts` a worktree and then calls `finish`. If anything fails, the new
    /// worktrees go again. The caller gets a sentence about each.
    ///
    /// The branch is `wanted`, or by default the ticket's; once that is merged it gets a number.
    pub fn add(
        &mut self,
        checkouts: &[&Path],
        wanted: Option<&str>,
        finish: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let wanted = wanted.unwrap_or(self.title()).to_owned();
        checkouts.iter().try_for_each(|checkout| Self::check(&self.home, checkout, &wanted))?;
        let unfinished = self.state.repos.iter().position(|repo| repo.git_folder.is_none());
        self.undo_from(unfinished.unwrap_or(self.state.repos.len()))?;
        let before = self.state.repos.len();
        let each = checkouts.iter().map(|checkout| match self.position(checkout) {
            Some(index) => self.follow_up(index, &wanted),
            None => self.create(checkout, &wanted),
        });
        let outcome = each.collect::<Result<Vec<_>, _>>().and_then(|said| finish().map(|()| said));
        if outcome.is_err() {
            // The first error is the one to report.
            let _ = self.undo_from(before);
        }
        outcome?.iter().for_each(|sentence| self.home.notice(sentence));
        Ok(())
    }

    fn create(&mut self, checkout: &Path, wanted: &str) -> Result<String, Error> {
        let git = Git::new(&self.home, checkout);
        let choice = choose(&git, wanted, &[])?;
        let folder = Self::folder(&self.home, &self.name);
        let worktree = folder.join(checkout.file_name().unwrap_or_default());
        if worktree.symlink_metadata().is_ok() {
            let shown = sanitize(worktree.display());
            return Err(Error::new(
                Code::AlreadyExists,
                format!("{shown} is in the way of a new worktree"),
            )
            .hint("move it"));
        }
        self.home.private_folder("work")?;
        fs::create_dir_all(&folder).context(format_args!("create {}", folder.display()))?;

        let mut repo =
            Repo { checkout: checkout.into(), worktree, git_folder: None, branches: Vec::new() };
        let said = choice.sentence(&repo);
        let name = choice.branch.name.clone();
        let worktree = repo.worktree.clone();
        let index = self.state.repos.len();
        repo.branches.push(choice.branch);
        self.state.repos.push(repo);
        self.save()?;
        make_branch(&git, &name, choice.from.as_deref())?;
        let verb = ["worktree", "add", "--quiet"].map(Path::new);
        git.run(verb.into_iter().chain([&*worktree, Path::new(&name)]))?;
        let git_folder =
            Git::new(&self.home, &worktree).run(["rev-parse", "--absolute-git-dir"])?;
        self.state.repos[index].git_folder = Some(git_folder.into());
        self.save().map(|()| said)
    }

    /// The worktree stays where it is, so that a running guest keeps it.
    fn follow_up(&mut self, index: usize, wanted: &str) -> Result<String, Error> {
        let repo = &mut self.state.repos[index];
        let git = repo.in_checkout(&self.home);
        let choice = choose(&git, wanted, &repo.branches)?;
        let said = choice.sentence(repo);
        let name = choice.branch.name.clone();
        make_branch(&git, &name, choice.from.as_deref())?;
        if let Err(error) = repo.in_worktree(&self.home).run(["switch", "--quiet", &name]) {
            choice.branch.discard_if_unused(&git);
            return Err(error);
        }
        for (name, pull_request) in choice.passed {
            if let Some(branch) = repo.branches.iter_mut().find(|branch| branch.name == name) {
                branch.merged = true;
                branch.pull_request = pull_request.or(branch.pull_request.take());
            }
        }
        let known = repo.branches.extract_if(.., |branch| branch.name == name).next();
        repo.branches.push(known.unwrap_or(choice.branch));
        self.save().map(|()| said)
    }
}

/// Only a branch's own copy on origin becomes its upstream.
fn make_branch(git: &Git<'_>, name: &str, from: Option<&str>) -> Result<(), Error> {
    let Some(from) = from else { return Ok(()) };
    let tracking = if from == remote(name) { "--track" } else { "--no-track" };
    git.run(["branch", "--quiet", tracking, name, from]).map(drop)
}

/// The first of `wanted`, `wanted-2`, `wanted-3`… that is not merged.
fn choose(git: &Git<'_>, wanted: &str, known: &[Branch]) -> Result<Choice, Error> {
    let mut passed = Vec::new();
    let mut trunks = None;
    let mut trunks = || trunks.get_or_insert_with(|| find_trunks(git, wanted)).clone();
    let mut from = "HEAD".to_owned();
    for number in 1..=MAX_FOLLOW_UPS {
        let name = if number == 1 { wanted.into() } else { format!("{wanted}-{number}") };
        // With no gh, no login or no network, git alone must tell.
        let pull_request = git.pull_request(&name, SHORT_TIMEOUT).ok().flatten();
        let holds = |trunk: &String| git.is_ancestor(&local(&name), trunk);
        let is_merged = pull_request.as_ref().is_some_and(PullRequest::is_merged)
            || known.iter().any(|branch| branch.name == name && branch.is_merged());
        let merged_into = if is_merged {
            trunks().into_iter().next().or(Some(from.clone()))
        } else if pull_request.is_none() && has_had_commits(git, &name) {
            trunks().into_iter().find(holds)
        } else {
            None
        };
        let Some(trunk) = merged_into else {
            let (from, start) = origin_of(git, &name, &from)?;
            let branch = Branch { name, start, pull_request, merged: false, replaces: None };
            return Ok(Choice { branch, from, passed });
        };
        from = trunk;
        passed.push((name, pull_request));
    }
    Err(Error::new(Code::LimitExceeded, format!("{wanted} has had {MAX_FOLLOW_UPS} branches"))
        .hint("pick another name"))
}

/// What to make the branch `name` from, and the commit at which it starts if it is wholly new.
fn origin_of(
    git: &Git<'_>,
    name: &str,
    fallback: &str,
) -> Result<(Option<String>, Option<String>), Error> {
    if git.commit(&local(name)).is_some() {
        return Ok((None, None));
    }
    if git.commit(&remote(name)).is_some() {
        return Ok((Some(remote(name)), None));
    }
    let start = git.commit(fallback).ok_or_else(|| {
        let place = sanitize(git.folder().display());
        Error::new(Code::WrongState, format!("{place} has no commit to start a branch from"))
            .hint("make one")
    })?;
    Ok((Some(start.clone()), Some(start)))
}

/// An untouched branch is contained in the trunk too, but is not merged.
fn has_had_commits(git: &Git<'_>, branch: &str) -> bool {
    let log = git.run(["reflog", "show", "--format=%gs", &local(branch), "--"]);
    log.is_ok_and(|log| log.lines().any(|entry| entry.starts_with("commit")))
}

/// The refs that `branch` would be merged into: the remote's, freshly fetched, before the local one.
fn find_trunks(git: &Git<'_>, branch: &str) -> Vec<String> {
    let trunks = git.fetch_base(None).map(|trunk| vec![trunk]).unwrap_or_else(|_| {
        let guess = |name: &str| RemoteBranch { remote: git.base_remote(), name: name.into() };
        ["main", "master"].map(guess).into()
    });
    let others = trunks.iter().filter(|trunk| trunk.name != branch);
    let refs = others.flat_map(|trunk| [trunk.full(), local(&trunk.name)]);
    refs.filter(|name| git.commit(name).is_some()).collect()
}
