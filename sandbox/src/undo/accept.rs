//! Bringing an isolated copy's commits and changes home.
//!
//! Files and commits are merged apart, each three-way, in a git folder of ours. So what is
//! uncommitted on either side stays so. Nothing is written before every tree is known to merge.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clawk_vmm::internal::off_limits;

use super::Timeline;
use super::isolate::{AUTHOR, BASE, is_repository, photograph};
use crate::error::Context;
use crate::modfile::inert;
use crate::ticket::Git;
use crate::{Error, Tree};

const THEIR_HEAD: &str = "refs/clawk/head";

/// What came home.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Accepted {
    /// How many commits.
    pub commits: usize,
    /// The files that have changed, from the top of the workspace.
    pub files: Vec<PathBuf>,
}

/// How to bring one tree home.
struct Plan<'a> {
    merger: Git<'a>,
    home: Git<'a>,
    /// The files at home, in the copy, and merged.
    files: [String; 3],
    /// Where HEAD is at home, and where it is to go.
    head: Option<(Option<String>, String)>,
    accepted: Accepted,
}

fn refuse(why: &str, paths: &[PathBuf]) -> Result<(), Error> {
    let list: String = paths.iter().map(|path| format!("\n  {}", inert(path.display()))).collect();
    if paths.is_empty() {
        Ok(())
    } else {
        Err(Error::Invalid(format!("nothing was accepted: {why}:{list}")))
    }
}

fn split_paths(bytes: &[u8]) -> Vec<PathBuf> {
    let paths = bytes.split(|&byte| byte == 0).filter(|path| !path.is_empty());
    paths.map(|path| OsStr::from_bytes(path).into()).collect()
}

/// The paths that differ in one of the `ways`, which are letters of `--diff-filter`.
fn differing(git: &Git<'_>, from: &str, to: &str, ways: &str) -> Result<Vec<PathBuf>, Error> {
    let args = ["diff-tree", "-r", "-z", "--name-only", &format!("--diff-filter={ways}"), from, to];
    let output = git.command("git").args(args).output().context("run git")?;
    let paths = split_paths(&output.stdout);
    git.outcome("git diff-tree", Ok(output)).map(|_| paths)
}

/// The tree that merges two commits.
fn merge(git: &Git<'_>, ours: &str, theirs: &str) -> Result<String, Error> {
    let args = ["merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", ours, theirs];
    let output = git.command("git").args(args).output().context("run git")?;
    if output.status.code() == Some(1) {
        let why =
            "the changes to these conflict with yours; settle that on either side, and try again";
        refuse(why, split_paths(&output.stdout).get(1..).unwrap_or_default())?;
    }
    Ok(git.outcome("git merge-tree", Ok(output))?.trim_end_matches('\0').into())
}

/// Of the new paths, those that would replace, or pass through, something that git does not know.
fn obstructed(top: &Path, added: Vec<PathBuf>, deleted: &[PathBuf]) -> Vec<PathBuf> {
    let emptied: HashSet<_> = deleted.iter().flat_map(|path| path.ancestors()).collect();
    let is_in_the_way = |path: &Path, is_last: bool| {
        let found = top.join(path).symlink_metadata();
        found.is_ok_and(|found| is_last || !found.is_dir()) && !emptied.contains(path)
    };
    let is_obstructed =
        |new: &PathBuf| new.ancestors().any(|path| is_in_the_way(path, path == new));
    added.into_iter().filter(is_obstructed).collect()
}

impl Timeline {
    /// Merges the copy's HEAD into the current branch, and its files into the workspace's.
    pub fn accept(&self) -> Result<Accepted, Error> {
        if !self.is_isolated() {
            return Err(Error::Invalid(format!(
                "{} works on the workspace itself, so there is nothing to bring home; `--isolated` makes a sandbox that works on a copy",
                self.name()
            )));
        }
        let _lock = self.lock()?;
        let plan = |(index, (tree, copy)): (_, (_, PathBuf))| self.plan(index, tree, &copy);
        let plan_all = || self.trees().enumerate().map(plan).collect::<Result<Vec<_>, _>>();
        // A guest that ran on could swap a folder for a link while git reads it.
        let plans =
            self.sandbox().map_or_else(plan_all, |sandbox| sandbox.while_still(plan_all))?;
        for (index, plan) in plans.iter().enumerate() {
            plan.apply().inspect_err(|_| plans.iter().take(index + 1).for_each(Plan::revert))?;
        }
        plans.into_iter().try_fold(Accepted::default(), |mut all, plan| {
            plan.merger.run(["update-ref", BASE, &plan.files[1]])?;
            all.commits += plan.accepted.commits;
            all.files.extend(plan.accepted.files);
            Ok(all)
        })
    }

    fn plan(&self, index: usize, tree: &Tree, copy: &Path) -> Result<Plan<'_>, Error> {
        let (merger, home) = (self.merger(index, &tree.path), Git::new(&self.home, &tree.path));
        let has_commits = is_repository(&tree.path)
            && copy.join(".git").symlink_metadata().is_ok_and(|it| it.is_dir());
        let head = if has_commits { self.merge_commits(&merger, &home, copy)? } else { None };

        let tracked = head.as_ref().map_or(BASE, |_| THEIR_HEAD);
        let theirs = photograph(&self.merger(index, copy), Some(tracked), Some(BASE))?;
        let ours = photograph(&merger, Some(BASE), Some(BASE))?;
        let merged = merge(&merger, &ours, &theirs)?;

        let changed = differing(&merger, &ours, &merged, "ADMT")?;
        let (mut written, mut commits) = (changed.clone(), 0);
        if let Some((old, new)) = &head {
            // What only the commits hold would be written by the next checkout.
            written.extend(differing(&merger, old.as_ref().unwrap_or(&ours), new, "AMT")?);
            let range =
                old.as_ref().map_or(THEIR_HEAD.into(), |old| format!("{old}..{THEIR_HEAD}"));
            commits = merger.count(&[&range])?;
        }
        written.sort();
        written.dedup();
        let why = "these are hidden from the sandbox, or git would run them; take them out of the copy and its commits";
        refuse(why, &off_limits(&tree.share(&tree.path), written)?)?;
        let (added, deleted) =
            (differing(&merger, &ours, &merged, "A")?, differing(&merger, &ours, &merged, "D")?);
        refuse(
            "an ignored file or link of yours is in the way of these; move it",
            &obstructed(&tree.path, added, &deleted),
        )?;

        let files = changed.iter().map(|path| self.shown(&copy.join(path))).collect();
        let plan = Plan {
            merger,
            home,
            files: [ours, theirs, merged],
            head,
            accepted: Accepted { commits, files },
        };
        if let Some((old, new)) = &plan.head {
            plan.merger.run(["update-ref", "refs/clawk/merged", new])?;
            let from = plan.merger.run(["rev-parse", "--absolute-git-dir"])?;
            plan.home.run([
                "fetch",
                "--quiet",
                "--no-tags",
                "--no-write-fetch-head",
                &from,
                "refs/clawk/merged",
            ])?;
            plan.move_index(&["--dry-run"], old.as_deref(), new)?;
        }
        Ok(plan)
    }

    /// Where HEAD is at home and where it is to go, if the copy has commits that home lacks.
    fn merge_commits(
        &self,
        merger: &Git<'_>,
        home: &Git<'_>,
        copy: &Path,
    ) -> Result<Option<(Option<String>, String)>, Error> {
        let dot_git = copy.join(".git");
        if Git::new(&self.home, copy).with_git_folder(Some(&dot_git)).commit("HEAD").is_none() {
            return Ok(None);
        }
        let (from, refspec) = (dot_git.to_string_lossy(), format!("+HEAD:{THEIR_HEAD}"));
        merger.run([
            "-c",
            "fetch.fsckObjects=true",
            "fetch",
            "--quiet",
            "--no-tags",
            &from,
            &refspec,
        ])?;
        let (ours, theirs) = (home.commit("HEAD"), merger.run(["rev-parse", THEIR_HEAD])?);
        let new = match &ours {
            Some(ours) if merger.is_ancestor(&theirs, ours) => return Ok(None),
            Some(ours) if !merger.is_ancestor(ours, &theirs) => {
                let (tree, message) =
                    (merge(merger, ours, &theirs)?, format!("Merge sandbox {}", self.name()));
                let mut commit = merger.command("git");
                for (variable, fallback) in AUTHOR {
                    let key = if variable.ends_with("NAME") { "user.name" } else { "user.email" };
                    let own =
                        std::env::var(variable).ok().or_else(|| home.run(["config", key]).ok());
                    commit.env(variable, own.unwrap_or(fallback.into()));
                }
                commit.args(["commit-tree", "-m", &message, "-p", ours, "-p", &theirs, &tree]);
                merger.outcome("git commit-tree", commit.output())?
            }
            _ => theirs,
        };
        Ok(Some((ours, new)))
    }
}

impl Plan<'_> {
    /// What the user has staged stays staged.
    fn move_index(&self, flags: &[&str], from: Option<&str>, to: &str) -> Result<(), Error> {
        self.home
            .run([&["read-tree", "-m", "-i"], flags, from.as_slice(), &[to]].concat())
            .map(drop)
    }

    fn apply(&self) -> Result<(), Error> {
        self.merger.run(["read-tree", "-m", "-u", &self.files[0], &self.files[2]])?;
        let Some((old, new)) = &self.head else { return Ok(()) };
        self.move_index(&[], old.as_deref(), new)?;
        self.home
            .run(["update-ref", "-m", "clawk accept", "HEAD", new, old.as_deref().unwrap_or("")])
            .map(drop)
    }

    /// Each step fails, and changes nothing, if what it takes back was not done.
    fn revert(&self) {
        if let Some((Some(old), new)) = &self.head {
            let _ = self.home.run(["update-ref", "-m", "clawk accept failed", "HEAD", old, new]);
            let _ = self.move_index(&[], Some(new), old);
        }
        let _ = self.merger.run(["read-tree", "-m", "-u", &self.files[2], &self.files[0]]);
    }
}
