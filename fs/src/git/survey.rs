//! Finds the guarded paths that no name gives away: those that the host's config and links lead to.

use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use super::repository::References;
use super::{PathRole, Repository, Zone};
use crate::name::fold;
use crate::stat::Identity;

/// How long a survey stands while one command runs. Each new command gets a new one.
const MAX_AGE: Duration = Duration::from_secs(1);
/// Linux's limit on the symlinks in one path.
const MAX_SYMLINKS: usize = 40;

/// Bytes for marks, which a guest adds to with each new place that it gives a repository.
const ROOM: usize = 64 << 20;
/// What a mark takes beside its key.
const OVERHEAD: usize = 64;
/// githooks(5).
const HOOKS: &str = "applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit \
    prepare-commit-msg commit-msg post-commit pre-rebase post-checkout post-merge pre-push \
    pre-receive update proc-receive post-receive post-update reference-transaction \
    push-to-checkout pre-auto-gc post-rewrite sendemail-validate fsmonitor-watchman p4-changelist \
    p4-prepare-changelist p4-post-changelist p4-pre-submit post-index-change";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mark {
    Waypoint,
    GitFolder,
    Guarded,
}

/// Says what git makes of each host path. A path that was once guarded stays so.
pub struct Guard {
    global: References,
    /// By folded path.
    marks: HashMap<String, Mark>,
    /// No mark is ever dropped, so once this is used up the guest must be refused every change.
    pub room: usize,
    /// The device and inode of guarded files that have other names too.
    hard_linked: HashSet<(u64, u64)>,
    surveyed: HashSet<PathBuf>,
    surveyed_at: Instant,
}

/// Each name of `path`, folded.
fn folded(path: &Path) -> impl Iterator<Item = String> {
    path.iter().skip(1).map(|name| fold(name.as_bytes()))
}

impl Guard {
    /// Takes the tops of the writable exports.
    pub fn new<'a>(tops: impl Iterator<Item = &'a Path>) -> Self {
        let (marks, hard_linked, surveyed) = Default::default();
        let global = References::global();
        let surveyed_at = Instant::now();
        let mut guard = Self { global, marks, room: ROOM, hard_linked, surveyed, surveyed_at };
        guard.global.includes.clone().iter().for_each(|file| guard.mark(file, Mark::Guarded));
        for top in tops {
            if ["HEAD", "objects", "refs"].iter().all(|name| top.join(name).exists()) {
                guard.mark(top, Mark::GitFolder);
                guard.survey_repository(&Repository::at(top.to_owned()), top);
            } else {
                guard.mark_head(top);
            }
            // Now, while the folders above the export can still be read.
            guard.survey(top);
        }
        guard
    }

    pub fn role(&self, path: &Path) -> PathRole {
        let mut role = PathRole::default();
        let mut key = String::new();
        for name in folded(path) {
            key.extend(["/", &name]);
            role = role.child(name);
            if let Some(mark) = self.marks.get(&key) {
                role.waypoint = true;
                match mark {
                    Mark::Guarded => role.zone = Zone::Hooks,
                    Mark::GitFolder if !role.can_be_git_folder() && role.zone != Zone::Hooks => {
                        role.zone = Zone::Top;
                    }
                    _ => {}
                }
            }
        }
        role.waypoint |= role.zone == Zone::Tree
            && path.ends_with("HEAD")
            && self.marks.contains_key(&(key + EXACT));
        role
    }

    /// Whether this file is also a guarded one, under another name.
    pub fn is_hard_linked(&self, file: Identity) -> bool {
        self.hard_linked.contains(&(file.device, file.inode))
    }

    /// Whether making `folder` a worktree of `repository` would turn files in it into hooks.
    pub fn would_adopt_hooks(&self, repository: &Repository, folder: &Path) -> bool {
        let own = repository.references().hooks;
        own.iter().chain(&self.global.hooks).filter(|path| path.is_relative()).any(|path| {
            // Any symlink on the way could be made to lead to hooks later.
            let mut steps = path.ancestors().filter(|step| !step.as_os_str().is_empty());
            folder.join(path).exists() || steps.any(|step| folder.join(step).is_symlink())
        })
    }

    /// Makes the next survey read everything again.
    pub fn expire(&mut self) {
        self.surveyed.clear();
        self.surveyed_at = Instant::now();
    }

    /// Makes the next survey read again what is in folders that have moved.
    pub fn expire_below(&mut self, folders: &[&Path]) {
        if folders.iter().any(|folder| self.surveyed.contains(*folder)) {
            self.expire();
        }
    }

    /// Reads the config of each repository that `folder` is in.
    pub fn survey(&mut self, folder: &Path) {
        if self.surveyed_at.elapsed() > MAX_AGE {
            self.expire();
        }
        for folder in folder.ancestors() {
            if self.surveyed.contains(folder) {
                break;
            }
            self.surveyed.insert(folder.to_owned());
            if let Some(repository) = Repository::of(folder) {
                self.mark_if_elsewhere(&folder.join(".git"), Mark::GitFolder);
                self.mark_head(folder);
                self.survey_repository(&repository, folder);
            }
        }
    }

    /// With a `HEAD` at its top and its `.git` broken, git would take a worktree for a git folder.
    fn mark_head(&mut self, worktree: &Path) {
        let key = key(&worktree.join("HEAD")) + exact_suffix(worktree);
        self.raise(key, Mark::Waypoint);
    }

    /// Whether `folder` has been found to be the top of a worktree, even if its `.git` has gone since.
    pub fn has_been_checkout(&self, folder: &Path) -> bool {
        let key = key(&folder.join("HEAD"));
        self.marks.contains_key(&key) || self.marks.contains_key(&(key + EXACT))
    }

    fn raise(&mut self, key: String, mark: Mark) {
        let slot = self.marks.entry(key).or_insert_with_key(|key| {
            self.room = self.room.saturating_sub(key.len() + OVERHEAD);
            mark
        });
        *slot = mark.max(*slot);
    }

    fn survey_repository(&mut self, repository: &Repository, worktree: &Path) {
        self.mark_if_elsewhere(&repository.git_folder, Mark::GitFolder);
        self.mark_if_elsewhere(&repository.common_folder, Mark::GitFolder);
        let hooks = repository.common_folder.join("hooks");
        for path in repository.config_files().iter().chain([&hooks]) {
            self.mark_if_elsewhere(path, Mark::Guarded);
        }
        self.survey_hooks(&hooks);

        let references = repository.references();
        references.includes.iter().for_each(|file| self.mark(file, Mark::Guarded));
        for path in references.hooks.iter().chain(&self.global.hooks.clone()) {
            // The hooks that receive a push start from the git folder.
            for base in [worktree, &repository.git_folder] {
                let mut hooks = base.join(path);
                // Each of husky's hooks, in `.husky/_`, runs its namesake in `.husky`.
                if hooks.ends_with(".husky/_") {
                    hooks.pop();
                }
                if base.starts_with(self.trace(&hooks).0) {
                    // To guard all of this folder would be to guard the user's work too.
                    HOOKS.split(' ').for_each(|name| self.mark(&hooks.join(name), Mark::Guarded));
                } else {
                    self.mark(&hooks, Mark::Guarded);
                    self.survey_hooks(&hooks);
                }
            }
        }
    }

    /// Hooks are often links to scripts in the tree.
    fn survey_hooks(&mut self, folder: &Path) {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            if entry.metadata().is_ok_and(|meta| meta.is_symlink() || meta.nlink() > 1)
                && !entry.path().is_dir()
            {
                self.mark_if_elsewhere(&entry.path(), Mark::Guarded);
            }
        }
    }

    /// Where `path` leads, which need not exist, each step on the way, and whether one is a link.
    fn trace(&mut self, path: &Path) -> (PathBuf, Vec<PathBuf>, bool) {
        let mut end = PathBuf::new();
        let mut steps = Vec::new();
        let mut symlinks = 0;
        let mut rest = path.to_owned();
        loop {
            let mut components = rest.components();
            let Some(component) = components.next() else { break };
            let mut after = components.as_path().to_owned();
            match component {
                Component::CurDir => {}
                Component::ParentDir => _ = end.pop(),
                _ => {
                    end.push(component);
                    steps.push(end.clone());
                    if let Some(target) = end.read_link().ok().filter(|_| symlinks < MAX_SYMLINKS) {
                        symlinks += 1;
                        end.pop();
                        after = target.join(after);
                    }
                }
            }
            rest = after;
        }
        if let Some(meta) = end.metadata().ok().filter(|meta| meta.is_file() && meta.nlink() > 1) {
            self.hard_linked.insert((meta.dev(), meta.ino()));
        }
        (end, steps, symlinks > 0)
    }

    fn mark(&mut self, path: &Path, mark: Mark) {
        let (end, steps, _) = self.trace(path);
        for (path, mark) in steps.iter().map(|step| (step, Mark::Waypoint)).chain([(&end, mark)]) {
            self.raise(key(path), mark);
        }
    }

    /// Marks only what its names do not already guard, so that a plain repository can be moved.
    fn mark_if_elsewhere(&mut self, path: &Path, mark: Mark) {
        let (end, _, linked) = self.trace(path);
        if linked || (mark == Mark::GitFolder && !self.role(&end).can_be_git_folder()) {
            self.mark(path, mark);
        }
    }
}

/// Ends the key of a mark that holds for one spelling alone. No path has a NUL.
const EXACT: &str = "\0";

/// `head` is a fair name for a file of the user's, except where the host takes it for `HEAD`.
fn exact_suffix(top: &Path) -> &'static str {
    if top.join(".GIT").exists() { "" } else { EXACT }
}

fn key(path: &Path) -> String {
    folded(path).flat_map(|name| ["/".to_owned(), name]).collect()
}
