//! What an accept merges: the workspace, the copy, and what they last had in common.
//!
//! Files and commits are merged apart, so what is uncommitted on either side stays so.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use clawk_api::{Code, Error, SandboxName};
use clawk_message::sanitize;
use clawk_vmm::Share;

use super::base::Base;
use super::checkout::Checkout;
use super::listing::{AUTHOR, Entry, Listing};
use super::merge::{self, Merged};
use super::refuse;
use crate::checkpoints::Timeline;
use crate::checkpoints::isolate::is_repository;
use crate::checkpoints::off_limits;
use crate::git::Git;
use crate::store::Tree;

const THEIR_HEAD: &str = "refs/clawk/head";
const CONFLICT: &str =
    "the changes to these conflict with yours; settle that on either side, and try again";

pub(super) struct Side {
    pub checkout: Checkout,
    /// What its HEAD holds.
    pub committed: Listing,
    pub files: Listing,
}

pub(super) struct Sides<'a> {
    /// Works on the workspace's files.
    pub merger: Git<'a>,
    /// The workspace's own git.
    pub home: Git<'a>,
    pub share: Share,
    pub copy: PathBuf,
    pub base: Base,
    pub ours: Side,
    pub theirs: Side,
    /// The repositories that are nested in the copy.
    pub nested: Vec<PathBuf>,
    /// The newest commit that both sides have.
    shared: Option<String>,
}

impl Timeline {
    /// The git of the copy of a repository, unless the guest has removed that.
    pub(in crate::checkpoints) fn git_of_copy(&self, tree: &Tree, copy: &Path) -> Option<Git<'_>> {
        let dot_git = copy.join(".git");
        let git = Git::new(&self.home, copy).with_git_folder(Some(&dot_git));
        let is_whole = is_repository(tree.original())
            && dot_git.symlink_metadata().is_ok_and(|found| found.is_dir())
            && git.run(["rev-parse", "--git-dir"]).is_ok();
        is_whole.then_some(git)
    }

    /// The copy's guest must stand still, or it could swap a folder for a link while git reads it.
    pub(super) fn sides(&self, index: usize, tree: &Tree) -> Result<Sides<'_>, Error> {
        let copy = self.host_folder(index, tree);
        if !tree.path.is_dir() {
            let [tree, copy] = [&tree.path, &copy].map(|path| sanitize(path.display()));
            return Err(Error::new(
                Code::NotFound,
                format!("nothing was accepted: {tree} is gone"),
            )
            .hint(format!("put it back, or take the work from {copy}")));
        }
        self.prepare_merger(index, tree)?;
        let merger = self.merger(index, &tree.path);
        let home = Git::new(&self.home, &tree.path);
        let base = Base::load(&merger)?;

        let checkout = self.git_of_copy(tree, &copy).as_ref().map(Checkout::of).transpose()?;
        let checkout = checkout.unwrap_or_default();
        if checkout.head.is_some() {
            fetch_head(&merger, &copy)?;
        }
        let committed = Listing::of(&merger, checkout.head.as_deref())?;
        let known = [&base.files, &committed, &checkout.index];
        let (files, nested) =
            Listing::of_folder(&self.merger(index, &copy), &known, &self.guests_worktrees(tree)?)?;
        let theirs = Side { checkout, committed, files };

        let checkout = is_repository(&tree.path).then(|| Checkout::of(&home)).transpose()?;
        let checkout = checkout.unwrap_or_default();
        let committed = Listing::of(&merger, checkout.head.as_deref())?;
        let known = [&base.files, &committed, &checkout.index, &theirs.files];
        let (files, _) = Listing::of_folder(&merger, &known, &[])?;
        let ours = Side { checkout, committed, files };

        let heads = ours.checkout.head.as_ref().zip(theirs.checkout.head.as_ref());
        let shared = heads.and_then(|(ours, theirs)| merger.run(["merge-base", ours, theirs]).ok());
        let share = tree.share(&tree.path);
        Ok(Sides { merger, home, share, copy, base, ours, theirs, nested, shared })
    }
}

fn fetch_head(merger: &Git<'_>, copy: &Path) -> Result<(), Error> {
    // The objects of an earlier one may have been pruned from the repository.
    merger.run(["update-ref", "-d", THEIR_HEAD])?;
    let mut fetch = merger.command("git");
    fetch.args(["-c", "fetch.fsckObjects=true", "fetch", "--quiet", "--no-tags"]);
    fetch.arg(copy.join(".git")).arg(format!("+HEAD:{THEIR_HEAD}"));
    merger.outcome("git fetch", fetch.output()).map(drop)
}

impl Sides<'_> {
    /// Refuses if the work would land on another branch, or in the middle of a git command.
    pub fn check_branch(&self, name: &SandboxName) -> Result<(), Error> {
        let place = sanitize(self.home.folder().display());
        for (side, whose) in [(&self.ours, place.clone()), (&self.theirs, name.to_string())] {
            if let Some(command) = side.checkout.unfinished {
                return Err(Error::new(
                    Code::WrongState,
                    format!("nothing was accepted: a git {command} is under way in {whose}"),
                )
                .hint("finish or abort it, and try again"));
            }
        }
        let here = &self.ours.checkout.branch;
        let there = &self.theirs.checkout.branch;
        let exists = |branch: &String| self.home.commit(&format!("refs/heads/{branch}")).is_some();
        let wanted = match &self.base.note {
            _ if here == there || !is_repository(self.home.folder()) => return Ok(()),
            _ if there.as_ref().is_some_and(exists) => there,
            Some(note) if note.branch != *here => &note.branch,
            _ => return Ok(()),
        };
        let describe = |branch: &Option<String>| match branch {
            Some(branch) => format!("the branch {}", sanitize(branch)),
            None => "a detached HEAD".into(),
        };
        let flags = |branch: &Option<String>| match branch {
            Some(branch) if exists(branch) => quote(branch),
            Some(branch) => format!("-c {}", quote(branch)),
            None => "--detach".into(),
        };
        let follow = here.as_ref().map_or("--detach".into(), |it| format!("-C {}", quote(it)));
        Err(Error::new(Code::WrongState, format!(
            "nothing was accepted: the work of {name} belongs on {}, and {place} is on {}.",
            describe(wanted),
            describe(here),
        )).hint(format!("Run `git switch {}` there first. To take the work where you are, run `git switch {follow}` in the sandbox.", flags(wanted))))
    }

    /// The workspace's tracked paths whose files are as its HEAD has them.
    fn unmodified(&self) -> HashSet<PathBuf> {
        let status = ["status", "--porcelain", "-z", "--no-renames", "-uno", "--ignore-submodules"];
        let Ok(output) = self.home.pipe(&status, b"") else { return HashSet::new() };
        let lines = output.split(|&byte| byte == 0);
        let modified: HashSet<_> = lines.filter_map(|line| line.get(3..)).collect();
        let mut paths: HashSet<_> = self.ours.committed.0.keys().cloned().collect();
        paths.retain(|path| !modified.contains(path.as_os_str().as_encoded_bytes()));
        &paths - &self.ours.checkout.unwatched
    }

    /// Where the workspace's HEAD is to go, if the copy has commits that it lacks.
    pub fn merge_commits(&self, name: &SandboxName) -> Result<Option<String>, Error> {
        let Some(theirs) = &self.theirs.checkout.head else { return Ok(None) };
        let Some(ours) = &self.ours.checkout.head else { return Ok(Some(theirs.clone())) };
        match &self.shared {
            Some(shared) if shared == theirs => return Ok(None),
            Some(shared) if shared == ours => return Ok(Some(theirs.clone())),
            Some(_) => {}
            None => {
                return Err(Error::new(
                    Code::Conflict,
                    format!(
                        "nothing was accepted: the commits of {name} share no history with yours"
                    ),
                )
                .hint(format!(
                    "`git fetch {}` gets them as they are",
                    quote(&self.copy.to_string_lossy())
                )));
            }
        }
        let mut merged = merge::commits(&self.merger, ours, theirs)?;
        if !merged.conflicts.is_empty() {
            // Both sides may have committed work that they shared while it was uncommitted.
            let unmodified = self.unmodified();
            let recent = Base::recent(&self.merger);
            let once_accepted = |path: &Path| once_accepted(&recent, &self.ours.committed, path);
            let shared_work = |path: &Path| self.base.files.get(path).map(Some);
            let committed_as_it_was = |path: &Path| {
                let is_same = self.ours.files.get(path) == self.base.files.get(path);
                (is_same && unmodified.contains(path)).then(|| self.ours.committed.get(path))
            };
            let shared = Listing::of(&self.merger, self.shared.as_deref())?;
            let sides = [&self.ours.committed, &self.theirs.committed];
            let others: [merge::OtherBase<'_>; 3] =
                [&once_accepted, &shared_work, &committed_as_it_was];
            merged = merge::listings(&self.merger, &shared, sides, &others)?;
        }
        refuse(CONFLICT, &merged.conflicts)?;
        let mut commit = self.merger.command("git");
        for (variable, fallback) in AUTHOR {
            let key = if variable.ends_with("NAME") { "user.name" } else { "user.email" };
            let own = self
                .home
                .caller()
                .text(variable)
                .map(String::from)
                .or_else(|| self.home.run(["config", key]).ok());
            commit.env(variable, own.unwrap_or(fallback.into()));
        }
        let message = format!("Merge sandbox {name}");
        commit.args(["commit-tree", "-m", &message, "-p", ours, "-p", theirs, &merged.tree]);
        self.merger.outcome("git commit-tree", commit.output()).map(Some)
    }

    /// The workspace's files, with the copy's changes.
    pub fn merge_files(&self) -> Result<Listing, Error> {
        let base_head = self.base.head(&self.merger);
        let once_committed = Listing::of(&self.merger, base_head.as_deref())?.without_submodules();
        let shared = Listing::of(&self.merger, self.shared.as_deref())?.without_submodules();
        let mut base =
            if self.shared.is_none() || self.shared == base_head || self.base.note.is_none() {
                self.base.files.clone()
            } else {
                self.base_after(&once_committed, &shared)?
            };

        // What a sparse checkout leaves out is not deleted.
        let mut ours = self.ours.files.clone();
        let mut theirs = self.theirs.files.clone();
        let committed = self.theirs.committed.clone().without_submodules();
        for path in &self.theirs.checkout.left_out {
            let is_new = base_head.is_some() && committed.get(path) != once_committed.get(path);
            theirs.set(path, if is_new { committed.get(path) } else { base.get(path) });
        }
        for path in &self.ours.checkout.left_out {
            ours.set(path, base.get(path));
        }
        // Nor is what the guest could not write.
        for path in off_limits(&self.share, ours.differing(&theirs))? {
            if self.theirs.files.get(&path) == self.base.files.get(&path) {
                theirs.set(&path, ours.get(&path));
            }
        }

        let unmodified = LazyCell::new(|| self.unmodified());
        // Where the user has no uncommitted work, a file follows the new commits, even if an
        // earlier accept has brought their changes and the user has discarded those.
        let mut following = HashSet::new();
        for path in self.shared.iter().flat_map(|_| shared.differing(&committed)) {
            let mine = self.ours.committed.get(&path);
            if unmodified.contains(&path) || mine.is_none() && ours.get(&path).is_none() {
                let is_shared = mine == shared.get(&path);
                base.set(&path, if is_shared { ours.get(&path) } else { shared.get(&path) });
                following.insert(path);
            }
        }
        let recent = LazyCell::new(|| Base::recent(&self.merger));
        let once_accepted = |path: &Path| {
            following.contains(path).then(|| once_accepted(&recent, &ours, path)).flatten()
        };
        let as_copied = |path: &Path| Some(self.base.files.get(path));
        let as_both_have_it_committed = |path: &Path| {
            let is_shared = shared.get(path) == self.ours.committed.get(path);
            (is_shared && unmodified.contains(path)).then(|| ours.get(path))
        };
        let others: [merge::OtherBase<'_>; 3] =
            [&once_accepted, &as_copied, &as_both_have_it_committed];
        let merged = merge::listings(&self.merger, &base, [&ours, &theirs], &others)?;
        refuse(CONFLICT, &merged.conflicts)?;
        let mut files = Listing::of(&self.merger, Some(&merged.tree))?;
        for path in &self.ours.checkout.left_out {
            if [ours.get(path), committed.get(path)].contains(&files.get(path)) {
                files.set(path, None);
            }
        }
        Ok(files)
    }

    /// The base's files, with the commits that both sides have taken since.
    fn base_after(&self, from: &Listing, to: &Listing) -> Result<Listing, Error> {
        let mut base = self.base.files.clone();
        let changed = from.differing(to);
        let Merged { tree, conflicts } = merge::listings(&self.merger, from, [&base, to], &[])?;
        let merged = Listing::of(&self.merger, Some(&tree))?;
        let conflicts: HashSet<_> = conflicts.into_iter().collect();
        for path in changed.iter().filter(|path| !conflicts.contains(*path)) {
            base.set(path, merged.get(path));
        }
        Ok(base)
    }
}

/// The workspace's version of `path`, if the copy has had that too, and so has come from it.
fn once_accepted<'a>(
    bases: &[Listing],
    ours: &'a Listing,
    path: &Path,
) -> Option<Option<&'a Entry>> {
    let entry = ours.get(path)?;
    bases.iter().any(|base| base.get(path) == Some(entry)).then_some(Some(entry))
}

/// As one word of a shell command, for a person to copy.
fn quote(word: &str) -> String {
    sanitize(shlex::try_quote(word).unwrap_or_default())
}
