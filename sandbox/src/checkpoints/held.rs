//! The guest's changes to guarded files of the workspace, which wait for the user to read them.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use clawk_api::{Error, PatchStyle};
use clawk_fs::{Blob, Editor, Held};
use clawk_message::{Context, sanitize};
use clawk_vmm::Share;

use super::isolate::is_repository;
use super::review::patch::{self, Hash};
use super::{Checkpoint, Timeline};
use crate::error::vm_error;
use crate::git::{Git, split_paths};
use crate::store::{GIT_COPIES, Tree};

const SYMLINK: u32 = 0o120_000;

/// A file that the host's git would run or trust, and that the guest has in another version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeldFile {
    /// From the top of the workspace.
    pub path: PathBuf,
    /// In the real workspace, also for an isolated sandbox.
    place: PathBuf,
    hosts: Option<Blob>,
    guests: Option<Blob>,
    hash: Hash,
}

impl HeldFile {
    /// `added`, `deleted` or `modified`.
    pub fn status(&self) -> &'static str {
        match (&self.hosts, &self.guests) {
            (None, _) => "added",
            (_, None) => "deleted",
            _ => "modified",
        }
    }

    /// From the host's version to the guest's.
    pub fn patch(&self, style: PatchStyle) -> Result<Vec<u8>, Error> {
        let patch = patch::between(&self.path, [&self.hosts, &self.guests], style, self.hash);
        Ok(patch.context(format_args!("compare {}", sanitize(self.path.display())))?)
    }

    fn apply(&self, editor: &mut Editor) -> std::io::Result<()> {
        match &self.guests {
            None => editor.remove(&self.place),
            Some(link) if link.mode & !0o7777 == SYMLINK => {
                editor.symlink(&self.place, &link.bytes)
            }
            Some(file) => editor.write(&self.place, file.mode & 0o777, &file.bytes[..]),
        }
    }
}

/// Whether it is the `.git` file of a worktree or a submodule, which git does not track.
fn is_pointer(file: &Held) -> bool {
    file.path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"))
}

impl Timeline {
    /// The worktrees that the guest has added in its copy of `tree`. The host does not get their
    /// `.git` files, whose paths are right only in the guest.
    pub(super) fn guests_worktrees(&self, tree: &Tree) -> Result<Vec<PathBuf>, Error> {
        let held = self.held_in(&self.companion_folder())?.into_iter();
        let held = held.filter(|(it, _)| *it == tree).flat_map(|(_, held)| held);
        let pointers = held.filter(|file| is_pointer(file) && file.guests.is_some());
        Ok(pointers.filter_map(|file| file.path.parent().map(Into::into)).collect())
    }

    /// For each tree, what the copies of guarded files in `folder` hold.
    fn held_in(&self, folder: &Path) -> Result<Vec<(&Tree, Vec<Held>)>, Error> {
        let store = folder.join(GIT_COPIES);
        if !store.is_dir() {
            return Ok(Vec::new());
        }
        let trees: Vec<_> = self.trees().filter(|(_, host)| host.is_dir()).collect();
        let exports = trees.iter().map(|(tree, host)| tree.share(host).export("share"));
        let exports = exports.collect::<Result<Vec<_>, _>>().map_err(vm_error)?;
        let held = Held::find(&exports, &store).context("read the held files")?;
        Ok(trees.into_iter().map(|(tree, _)| tree).zip(held).collect())
    }

    /// The held files that git tracks, or would offer to, in order of path.
    pub fn held(&self) -> Result<Vec<HeldFile>, Error> {
        let hash = LazyCell::new(|| self.hash());
        let mut files = Vec::new();
        for (tree, held) in self.held_in(&self.companion_folder())? {
            let held: Vec<_> = held.into_iter().filter(|file| !is_pointer(file)).collect();
            let ignored = self.ignored(tree.original(), &held);
            for Held { path, guests } in held {
                let top = Share::new(tree.original(), "/").export("share").map_err(vm_error)?;
                let hosts =
                    top.blob(&path).context(format_args!("read {}", sanitize(path.display())))?;
                let shown = self.shown(&tree.path.join(&path));
                let place = tree.original().join(path);
                if Blob::differ(hosts.as_ref(), guests.as_ref()) && !ignored.contains(&place) {
                    files.push(HeldFile { path: shown, place, hosts, guests, hash: *hash });
                }
            }
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        files.dedup();
        Ok(files)
    }

    /// Those of `held` that git ignores, such as the scripts that husky makes, by absolute paths.
    fn ignored(&self, top: &Path, held: &[Held]) -> HashSet<PathBuf> {
        let mut input = BTreeMap::<PathBuf, Vec<u8>>::new();
        for file in held {
            let place = top.join(&file.path);
            if let Some(repository) = place.ancestors().skip(1).find(|it| is_repository(it)) {
                let paths = input.entry(repository.into()).or_default();
                paths.extend(place.as_os_str().as_encoded_bytes());
                paths.push(0);
            }
        }
        let mut ignored = HashSet::new();
        for (repository, paths) in input {
            // It fails if none is ignored.
            let output =
                Git::new(&self.home, &repository).pipe(&["check-ignore", "-z", "--stdin"], &paths);
            ignored.extend(split_paths(&output.unwrap_or_default()));
        }
        // A folder that the guest has told to ignore all that it holds.
        for file in held.iter().filter(|file| file.path.ends_with(".gitignore")) {
            if file.guests.as_ref().is_some_and(|blob| blob.bytes.trim_ascii() == b"*")
                && let Some(folder) = file.path.parent()
            {
                let inside = held.iter().filter(|it| it.path.starts_with(folder));
                let places = inside.map(|it| top.join(&it.path));
                ignored.extend(places.filter(|place| place.symlink_metadata().is_err()));
            }
        }
        ignored
    }

    /// Whether the guest's copies of guarded files have changed since `checkpoint`, or may have.
    pub(super) fn has_held_changes(&self, checkpoint: &Checkpoint) -> bool {
        let read = |folder: PathBuf| {
            let held = self.held_in(&folder).ok()?.into_iter().flat_map(|(_, held)| held);
            Some(held.map(|file| (file.path, file.guests)).collect::<Vec<_>>())
        };
        let Some(now) = read(self.companion_folder()) else { return true };
        let then = read(self.journal.folder_of(checkpoint.number)).unwrap_or_default();
        now.iter().any(|file| !then.contains(file))
    }

    /// Gives the workspace the guest's versions of `files`, as they were when they were listed.
    /// Rolling back to the checkpoint that it returns undoes that.
    pub fn apply_held(&self, files: &[HeldFile]) -> Result<Checkpoint, Error> {
        let _lock = self.lock()?;
        self.check_not_rolling_back()?;
        let apply = |editor: &mut Editor| {
            let places: Vec<_> = files.iter().map(|file| file.place.clone()).collect();
            editor.save(&places).context("save the files that are to change")?;
            for file in files {
                file.apply(editor)
                    .context(format_args!("change {}", sanitize(file.path.display())))?;
            }
            Ok(())
        };
        self.while_still(|| self.edit_workspace(apply))
    }
}
