//! What an accept would write in one tree. All that can refuse it is checked here.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clawk_api::{Error, SandboxName};

use super::base::is_usual;
use super::listing::{EXECUTABLE, Entry, Listing, SUBMODULE, look};
use super::refuse;
use super::sides::Sides;
use crate::checkpoints::off_limits;

/// What becomes of one path.
#[derive(Debug)]
pub(super) enum Step {
    Remove,
    Write { entry: Entry, permissions: u32, is_new: bool },
    SetMode(u32),
}

pub(super) struct Plan<'a> {
    pub sides: Sides<'a>,
    pub steps: BTreeMap<PathBuf, Step>,
    /// Folders that go if nothing is left in them.
    pub emptied: BTreeSet<PathBuf>,
    /// Folders to make, each with its permissions unless those are usual.
    pub new_folders: BTreeMap<PathBuf, Option<u32>>,
    /// Where HEAD is to go.
    pub head: Option<String>,
    /// How many commits that brings.
    pub commits: usize,
}

fn permissions(top: &Path, path: &Path) -> Option<u32> {
    look(top, path).filter(|it| !it.is_symlink()).map(|it| it.permissions().mode() & 0o777)
}

fn above(path: &Path) -> impl Iterator<Item = &Path> {
    path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty())
}

impl<'a> Plan<'a> {
    pub fn new(sides: Sides<'a>, name: &SandboxName) -> Result<Self, Error> {
        sides.check_branch(name)?;
        let head = sides.merge_commits(name)?;
        let files = sides.merge_files()?;
        let mut plan = Self {
            sides,
            steps: BTreeMap::new(),
            emptied: BTreeSet::new(),
            new_folders: BTreeMap::new(),
            head,
            commits: 0,
        };
        plan.add_files(&files)?;
        let mut written: Vec<_> = plan.steps.keys().cloned().collect();
        written.extend(plan.add_commits()?);
        written.sort();
        written.dedup();
        let why = format!(
            "these are hidden from the sandbox, or git would run them. `clawk held {name}` shows the latter and can apply them; take any others out of the copy and its commits"
        );
        refuse(&why, &off_limits(&plan.sides.share, written)?)?;
        plan.add_folders()?;
        Ok(plan)
    }

    /// Two plans with the same one bring the same work. Our own merge commit is new each time.
    pub fn summary(&self) -> String {
        let commits = self.head.as_ref().and(self.sides.theirs.checkout.head.as_ref());
        format!("{commits:?} {:?} {:?}\n", self.steps, self.new_folders)
    }

    fn top(&self) -> &Path {
        self.sides.home.folder()
    }

    /// The permissions that the guest has chosen for `path`, if it has.
    fn chosen_mode(&self, path: &Path) -> Option<u32> {
        self.sides.theirs.files.get(path)?;
        let before = self.sides.base.note.as_ref()?.mode(path);
        permissions(&self.sides.copy, path).filter(|&mode| !is_usual(mode) && before != Some(mode))
    }

    fn add_files(&mut self, files: &Listing) -> Result<(), Error> {
        let ours = &self.sides.ours.files;
        let mut steps = BTreeMap::new();
        for path in ours.differing(files) {
            let Some(entry) = files.get(&path).cloned() else {
                steps.insert(path, Step::Remove);
                continue;
            };
            let own = ours.get(&path).and_then(|_| permissions(self.top(), &path));
            let theirs =
                || self.sides.theirs.files.get(&path).and(permissions(&self.sides.copy, &path));
            let mode = self.chosen_mode(&path).or(own).or_else(theirs).unwrap_or(0o644);
            let permissions = with_git_mode(mode, &entry);
            let is_new = ours.get(&path).is_none();
            steps.insert(path, Step::Write { entry, permissions, is_new });
        }
        let mut modes = BTreeMap::new();
        for (path, entry) in files.0.iter().filter(|(path, _)| !steps.contains_key(*path)) {
            let Some(mode) = self.chosen_mode(path) else { continue };
            let mode = with_git_mode(mode, entry);
            if permissions(self.top(), path).is_some_and(|own| own != mode) {
                modes.insert(path.clone(), Step::SetMode(mode));
            }
        }
        for path in off_limits(&self.sides.share, modes.keys().cloned())? {
            modes.remove(&path);
        }
        steps.append(&mut modes);
        self.steps = steps;
        Ok(())
    }

    /// Returns the paths that the next checkout would write, since only the commits change them.
    fn add_commits(&mut self) -> Result<Vec<PathBuf>, Error> {
        let Sides { merger, ours, theirs, .. } = &self.sides;
        let (Some(head), Some(their_head)) = (&self.head, &theirs.checkout.head) else {
            return Ok(Vec::new());
        };
        let known = ours.checkout.head.as_ref().map(|head| format!("^{head}"));
        let range: Vec<_> = known.iter().chain([their_head]).map(String::as_str).collect();
        self.commits = merger.count(&range)?;

        let committed = Listing::of(merger, Some(head))?;
        let mut changed = ours.committed.differing(&committed);
        let is_staged = |path: &&PathBuf| {
            ![ours.committed.get(path), committed.get(path)]
                .contains(&ours.checkout.index.get(path))
        };
        let staged: Vec<_> = changed.iter().filter(is_staged).cloned().collect();
        refuse(
            "the commits change these, and you have staged other changes to them; commit or unstage yours",
            &staged,
        )?;
        for path in &changed {
            let is_submodule = committed.get(path).is_some_and(|entry| entry.mode == SUBMODULE);
            if is_submodule && look(self.sides.home.folder(), path).is_none() {
                self.new_folders.insert(path.clone(), None);
            }
        }
        changed.retain(|path| ours.files.get(path) != committed.get(path));
        Ok(changed)
    }

    fn add_folders(&mut self) -> Result<(), Error> {
        let top = self.top().to_owned();
        let copy = &self.sides.copy;
        let is_removed = |path: &Path| matches!(self.steps.get(path), Some(Step::Remove));
        let is_folder = |top, path| look(top, path).is_some_and(|found| found.is_dir());
        let mut obstructed = Vec::new();
        for (path, step) in &self.steps {
            if matches!(step, Step::Remove) {
                let gone = above(path).take_while(|folder| !is_folder(copy, folder));
                self.emptied.extend(gone.map(Into::into));
            }
            if !matches!(step, Step::Write { is_new: true, .. }) {
                continue;
            }
            let mut is_free = true;
            for folder in above(path).filter(|folder| !is_folder(&top, folder)) {
                is_free &= is_removed(folder) || look(&top, folder).is_none();
                let mode = permissions(copy, folder).filter(|_| is_folder(copy, folder));
                let mode = mode.filter(|&mode| !is_usual(mode)).map(|mode| mode | 0o700);
                self.new_folders.insert(folder.into(), mode);
            }
            let mut pending = Vec::from_iter(look(&top, path).map(|_| path.clone()));
            while let Some(inner) = pending.pop().filter(|_| is_free) {
                match look(&top, &inner)
                    .filter(|it| it.is_dir())
                    .map(|_| top.join(&inner).read_dir())
                {
                    Some(Ok(entries)) => {
                        pending.extend(entries.flatten().map(|it| inner.join(it.file_name())));
                        self.emptied.insert(inner);
                    }
                    _ => is_free = is_removed(&inner),
                }
            }
            obstructed.extend((!is_free).then(|| path.clone()));
        }
        refuse("an ignored file or link of yours is in the way of these; move it", &obstructed)
    }
}

/// `permissions`, executable by those who can read if git's `entry` is executable, else by none.
fn with_git_mode(permissions: u32, entry: &Entry) -> u32 {
    match (permissions & 0o100 != 0, entry.mode == EXECUTABLE) {
        (false, true) => permissions | 0o100 | (permissions & 0o044) >> 2,
        (true, false) => permissions & !0o111,
        _ => permissions,
    }
}
