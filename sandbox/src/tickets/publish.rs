//! Pushing a ticket's branches, with one pull request for each and links between them.

use clawk_api::{Code, Error, PublishOptions, Published};
use clawk_message::sanitize;

use super::github::{PullRequest, Stage, TIMEOUT};
use super::{Branch, Ticket};
use crate::git::{Git, RemoteBranch, local};

/// Enclose the part of a description that is ours to rewrite.
const BEGIN: &str = "<!-- clawk: links -->";
const END: &str = "<!-- clawk: end -->";

impl Ticket {
    /// A failure in one repository does not stop the others, and a second call finishes the job.
    pub fn publish(&mut self, options: &PublishOptions) -> Result<Vec<Published>, Error> {
        let mut results = Vec::new();
        for repo in &mut self.state.repos {
            let name = sanitize(repo.name());
            let git = repo.in_checkout(&self.home);
            let is_dirty = repo.in_worktree(&self.home).uncommitted().is_ok_and(|count| count > 0);
            let count = repo.branches.len();
            for (number, branch) in (1..).zip(&mut repo.branches) {
                results.push(Published {
                    repo: name.clone(),
                    branch: sanitize(&branch.name),
                    outcome: branch.publish(&git, options).map(String::from),
                    url: branch.pull_request.as_ref().map(|found| sanitize(&found.url)),
                    has_uncommitted: is_dirty && number == count,
                });
            }
        }
        self.save()?;
        self.link(&mut results);
        Ok(results)
    }

    fn link(&self, results: &mut [Published]) {
        let repos = self.state.repos.iter();
        let branches =
            repos.flat_map(|repo| repo.branches.iter().map(move |branch| (repo, branch)));
        let live = |branch: &'_ Branch| {
            branch.pull_request.clone().filter(|found| found.state != Stage::Closed)
        };
        let all: Vec<_> =
            branches.clone().filter_map(|(repo, b)| Some((repo.name(), live(b)?.url))).collect();
        // A description is known only if it was read or written just now.
        for ((repo, branch), result) in branches.zip(results).filter(|(_, r)| r.outcome.is_ok()) {
            let Some(own) = live(branch).filter(|found| !found.is_merged()) else { continue };
            let others = all.iter().filter(|(_, url)| *url != own.url);
            let list: String = others.map(|(repo, url)| format!("- {repo}: {url}\n")).collect();
            let body = with_links(&own.body, &format!("Also part of {}:\n{list}", self.title()));
            if !list.is_empty()
                && body != own.body
                && let Err(error) = repo.in_checkout(&self.home).describe(&own, &body)
            {
                result.outcome = Err(error);
            }
        }
    }
}

impl Branch {
    fn publish(&mut self, git: &Git<'_>, options: &PublishOptions) -> Result<&'static str, Error> {
        let tip = git.commit(&local(&self.name));
        if self.merged {
            return Ok("merged");
        }
        if self.pull_request.is_none() && (tip.is_none() || tip == self.start) {
            return Ok("no changes");
        }
        self.pull_request = git.pull_request(&self.name, TIMEOUT)?;
        let is_current = |found: &PullRequest| {
            found.state != Stage::Open && tip.as_ref().is_none_or(|tip| git.is_in(found, tip))
        };
        match self.pull_request.as_ref().map(|found| (found.state, is_current(found))) {
            Some((Stage::Merged, true)) => return Ok("merged"),
            Some((Stage::Merged, false)) => {
                return Ok("merged; `clawk worktree add` starts a follow-up");
            }
            Some((Stage::Closed, true)) => return Ok("closed"),
            Some((Stage::Open, _)) => {
                let is_behind = self.push(git, options)?;
                return Ok(if is_behind {
                    "open; `git pull` gets its newer commits"
                } else {
                    "open"
                });
            }
            Some((Stage::Closed, false)) | None => {}
        }
        let base = git.fetch_base(options.base.as_deref())?;
        if base.name == self.name && base.remote == "origin" {
            let message = "the branch is its own base";
            return Err(Error::new(Code::InvalidArgument, message).hint("name another with --base"));
        }
        if git.count(&[&local(&self.name), "--not", &base.full()])? == 0 {
            return Ok("no changes");
        }
        self.push(git, options)?;
        self.pull_request = Some(git.open_pull_request(&self.name, &base.name, options)?);
        Ok("opened")
    }

    /// Returns whether origin has all of the branch already, and more.
    fn push(&mut self, git: &Git<'_>, options: &PublishOptions) -> Result<bool, Error> {
        if options.skip_push {
            return Ok(false);
        }
        let full = local(&self.name);
        let refspec = format!("{full}:{full}");
        let push = |force: Option<&str>| {
            git.run(
                ["push", "--quiet", "--set-upstream"]
                    .into_iter()
                    .chain(force)
                    .chain(["origin", &refspec]),
            )
        };
        let pushed = push(None).or_else(|error| match &self.replaces {
            Some(old) => push(Some(&format!("--force-with-lease={full}:{old}"))),
            None => Err(error),
        });
        let Err(error) = pushed else {
            self.replaces = None;
            return Ok(false);
        };
        let theirs = RemoteBranch { remote: "origin".into(), name: self.name.clone() };
        match git.fetch(theirs).map(|theirs| theirs.full()) {
            Ok(theirs) if git.is_ancestor(&full, &theirs) => Ok(true),
            Ok(theirs) if !git.is_ancestor(&theirs, &full) => Err(error.hint(
                "origin has commits that the branch lacks; run `git pull --rebase` in its worktree",
            )),
            _ => Err(error),
        }
    }
}

/// `body` with `links` in place of any that it has, and all that people wrote left alone.
fn with_links(body: &str, links: &str) -> String {
    let parts =
        body.rsplit_once(BEGIN).and_then(|(head, rest)| Some((head, rest.split_once(END)?)));
    match parts {
        // GitHub's editor saves CRLF.
        Some((_, (old, _))) if old.trim().lines().eq(links.trim().lines()) => body.into(),
        Some((head, (_, tail))) => format!("{head}{BEGIN}\n{links}{END}{tail}"),
        None if body.is_empty() => format!("{BEGIN}\n{links}{END}"),
        None => format!("{body}\n\n{BEGIN}\n{links}{END}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_are_replaced_and_the_rest_is_kept() {
        let edited = format!("{}\nAfter.", with_links("Before.", "- a\n")).replace('\n', "\r\n");
        assert_eq!(with_links(&edited, "- a\n"), edited);
        let relinked = with_links(&edited, "- b\n").replace('\r', "");
        assert_eq!(relinked, format!("Before.\n\n{BEGIN}\n- b\n{END}\nAfter."));
    }
}
