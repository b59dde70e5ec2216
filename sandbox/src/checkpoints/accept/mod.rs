//! Bringing an isolated copy's commits and changes home.
//!
//! They are merged in a git folder of ours, and nothing is written before every tree is known to
//! merge. What is written then goes into the journal of accepts, so a rollback can take it back.

mod apply;
mod base;
mod checkout;
mod lfs;
mod listing;
mod merge;
mod plan;
mod sides;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use clawk_api::{Cause, Code, Error};
use clawk_fs::{Editor, Export};
use clawk_message::{Context, sanitize};

pub(super) use self::base::Base;
use self::checkout::Checkout;
use self::listing::Listing;
use self::plan::{Plan, Step};
use super::{Checkpoint, Timeline};
use crate::digest;
use crate::git::Git;
use crate::store::Tree;

/// What has come home, or would.
#[derive(Debug, Default)]
pub struct AcceptOutcome {
    /// How many commits.
    pub commits: usize,
    /// The workspace's files that change.
    pub files: Vec<AcceptedFile>,
    /// The submodules and nested repositories that the guest has changed, by their places in the
    /// copy. What is in them stays there.
    pub left_behind: Vec<PathBuf>,
    /// These stay there too.
    pub side_refs: Vec<SideRef>,
    /// Rolling back to this one undoes it. There is none if nothing was written.
    pub undo: Option<Checkpoint>,
    /// It changes with the commits, and with what would be written.
    pub digest: String,
}

/// One file that an accept changes.
#[derive(Debug)]
pub struct AcceptedFile {
    /// From the top of the workspace.
    pub path: PathBuf,
    /// `added`, `deleted` or `modified`.
    pub status: &'static str,
}

/// The work that only an isolated copy has.
#[derive(Debug, Default)]
pub struct Unaccepted {
    /// How many commits are on its HEAD.
    pub commits: usize,
    /// How many files have changed.
    pub files: usize,
    /// What an accept does not bring.
    pub side_refs: Vec<SideRef>,
    /// Likewise, the nested repositories that the guest has changed.
    pub left_behind: Vec<PathBuf>,
}

/// Another branch of a copy, or its stash, with commits that are nowhere else.
#[derive(Debug)]
pub struct SideRef {
    /// The copy.
    pub repository: PathBuf,
    /// Such as `side` or `stash`.
    pub name: String,
}

fn refuse(why: &str, paths: &[PathBuf]) -> Result<(), Error> {
    if paths.is_empty() {
        return Ok(());
    }
    let list: String =
        paths.iter().map(|path| format!("\n  {}", sanitize(path.display()))).collect();
    Err(Error::new(Code::Conflict, format!("nothing was accepted: {why}:{list}")))
}

impl Timeline {
    /// Merges the copy's HEAD into the current branch, and its files into the workspace's. With
    /// `is_dry_run` it only says what that would do. With the `digest` of a dry run, it writes
    /// nothing but what that has found.
    pub fn accept(&self, is_dry_run: bool, digest: Option<&str>) -> Result<AcceptOutcome, Error> {
        if !self.is_isolated() {
            let message = format!(
                "{} works on the workspace itself, so there is nothing to bring home",
                self.name()
            );
            return Err(Error::new(Code::WrongState, message)
                .hint("`--isolated` makes a sandbox that works on a copy"));
        }
        let _lock = self.lock()?;
        self.check_not_rolling_back()?;
        self.while_still(|| {
            let mut plans = Vec::new();
            let mut accepted = AcceptOutcome::default();
            for (index, tree) in self.about.trees.iter().enumerate() {
                let plan = Plan::new(self.sides(index, tree)?, self.name())?;
                self.describe(&plan, &mut accepted)?;
                if let Some(git) = self.git_of_copy(tree, &plan.sides.copy) {
                    let known = self.known_commits(tree, &plan.sides.base, &git)?;
                    accepted.side_refs.extend(side_refs(&git, &known)?);
                }
                plans.push(plan);
            }
            accepted.digest = digest::short(plans.iter().map(Plan::summary).collect::<String>());
            if digest.is_some_and(|shown| shown != accepted.digest) {
                let message = format!(
                    "nothing was accepted: the work of {} has changed since it was shown",
                    self.name()
                );
                return Err(Error::new(Code::Conflict, message).hint("review it again"));
            }
            let is_idle = accepted.files.is_empty() && plans.iter().all(|it| it.head.is_none());
            if is_dry_run || is_idle {
                return Ok(accepted);
            }
            plans.iter().try_for_each(Plan::bring_objects)?;
            let undo =
                self.edit_workspace(|editor| plans.iter().try_for_each(|it| it.apply(editor)))?;
            Ok(AcceptOutcome { undo: Some(undo), ..accepted })
        })
    }

    fn describe(&self, plan: &Plan<'_>, accepted: &mut AcceptOutcome) -> Result<(), Error> {
        let copy = &plan.sides.copy;
        accepted.commits += plan.commits;
        for (path, step) in &plan.steps {
            let status = match step {
                Step::Remove => "deleted",
                Step::Write { is_new: true, .. } => "added",
                _ => "modified",
            };
            accepted.files.push(AcceptedFile { path: self.shown(&copy.join(path)), status });
        }
        accepted.left_behind.extend(self.changed_among(copy, &plan.sides.nested)?);
        Ok(())
    }

    /// The places of those `nested` repositories of `copy` that the guest has changed.
    fn changed_among(&self, copy: &Path, nested: &[PathBuf]) -> Result<Vec<PathBuf>, Error> {
        if nested.is_empty() {
            return Ok(Vec::new());
        }
        let first = self.numbers()?.first().copied().unwrap_or(1);
        let changes = self.history(first)?.changes().context("compare the workspace")?;
        let is_changed = |top: &PathBuf| changes.iter().any(|it| it.path.starts_with(top));
        Ok(nested.iter().map(|path| copy.join(path)).filter(is_changed).collect())
    }

    /// Lets `work` write to the real workspace between two checkpoints, and returns the first. If
    /// it fails, its writes are taken back. The caller holds the lock, and keeps the guest still.
    pub(super) fn edit_workspace(
        &self,
        work: impl FnOnce(&mut Editor) -> Result<(), Error>,
    ) -> Result<Checkpoint, Error> {
        self.home.private_folder(self.accepts.path())?;
        let before = self.mark(Cause::BeforeAccept, None)?;
        let exports =
            Export::of_real_folders(&self.real_folders()).context("open the workspace")?;
        let mut outcome = work(&mut Editor::new(&self.accepts, exports));
        if let Err(error) = outcome {
            let take_back = || {
                self.accepts.checkpoint().ok()?;
                self.history_of_accepts(&before).ok()??.roll_back(true).ok().filter(Vec::is_empty)
            };
            let fate = match take_back() {
                Some(_) => "The workspace is as it was.".into(),
                None => format!(
                    "`clawk rollback {} --to {}` takes back what was written.",
                    self.handle(),
                    before.number
                ),
            };
            outcome = Err(Error::new(error.code, format!("{error}\n{fate}")));
        }
        let after = self.mark(Cause::AfterAccept, None);
        outcome.and(after).map(|_| before)
    }

    /// What would be lost with its copy, if anything. No guest may run on that.
    pub fn unaccepted(&self) -> Result<Option<Unaccepted>, Error> {
        let mut work = Unaccepted::default();
        for (index, (tree, copy)) in self.trees().enumerate() {
            if !self.is_isolated() || !copy.exists() {
                continue;
            }
            let merger = self.merger(index, &copy);
            let base = Base::load(&merger)?;
            let git = self.git_of_copy(tree, &copy);
            let checkout = git.as_ref().map(Checkout::of).transpose()?.unwrap_or_default();
            let (files, nested) =
                Listing::of_folder(&merger, &[&base.files, &checkout.index], &[])?;
            work.left_behind.extend(self.changed_among(&copy, &nested)?);
            let changed = files.differing(&base.files);
            work.files += changed.iter().filter(|path| !checkout.left_out.contains(*path)).count();
            let Some(git) = git else { continue };
            let known = self.known_commits(tree, &base, &git)?;
            work.commits += count_new(&git, "HEAD", &known)?;
            work.side_refs.extend(side_refs(&git, &known)?);
        }
        let count = work.commits + work.files + work.side_refs.len() + work.left_behind.len();
        Ok((count > 0).then_some(work))
    }

    /// Lines for `git rev-list --stdin` that leave out what the workspace has, or has had.
    fn known_commits(&self, tree: &Tree, base: &Base, copy: &Git<'_>) -> Result<String, Error> {
        let tips = Git::new(&self.home, &tree.path).run(["rev-list", "--no-walk", "--all"])?;
        let accepted = base.head(copy);
        Ok(tips.lines().chain(accepted.as_deref()).map(|commit| format!("^{commit}\n")).collect())
    }
}

fn count_new(git: &Git<'_>, tip: &str, known: &str) -> Result<usize, Error> {
    let list = ["rev-list", "--ignore-missing", tip, "--stdin", "--"];
    Ok(git.pipe(&list, known.as_bytes())?.split(|&byte| byte == b'\n').count() - 1)
}

fn side_refs(copy: &Git<'_>, known: &str) -> Result<Vec<SideRef>, Error> {
    let list = ["rev-list", "--ignore-missing", "--branches", "refs/stash", "--stdin", "--"];
    let commits = copy.pipe(&list, format!("{known}^HEAD\n").as_bytes())?;
    let commits: HashSet<_> = commits.split(|&byte| byte == b'\n').collect();
    let format = "--format=%(objectname) %(refname:short)";
    let mut refs = Vec::new();
    for line in copy.run(["for-each-ref", format, "refs/heads", "refs/stash"])?.lines() {
        if let Some((commit, name)) = line.split_once(' ')
            && commits.contains(commit.as_bytes())
        {
            refs.push(SideRef { repository: copy.folder().into(), name: name.into() });
        }
    }
    Ok(refs)
}
