//! The guest's changes to guarded files in a worktree, which the host has not been given.

use std::io;
use std::path::{Path, PathBuf};

use super::copies::{Copies, MAX_COPY, key};
use crate::name::Name;
use crate::pinned::Pinned;
use crate::stat::{FILE, SYMLINK};
use crate::undo::Place;
use crate::{Export, Result, sys};

/// A file or a symbolic link, as git sees one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blob {
    /// The kind and the permissions, as in `st_mode`.
    pub mode: u32,
    /// The contents, or the link's target.
    pub bytes: Vec<u8>,
}

impl Blob {
    fn at(folder: &Pinned, name: &Name) -> Result<Option<Self>> {
        let Some(stat) = folder.find(name)? else { return Ok(None) };
        let bytes = match stat.kind() {
            FILE => folder.pin(name)?.contents(MAX_COPY)?,
            SYMLINK => sys::read_link(folder.pin(name)?.fd)?,
            _ => return Ok(None),
        };
        Ok(Some(Self { mode: stat.kind() | stat.permissions, bytes }))
    }

    /// Whether git would tell the two apart. Of the permissions, it knows the owner's `x` alone.
    pub fn differ(a: Option<&Self>, b: Option<&Self>) -> bool {
        let facts = |blob: &Self| blob.mode & !0o7677;
        a.map(|blob| (facts(blob), &blob.bytes)) != b.map(|blob| (facts(blob), &blob.bytes))
    }
}

/// A guarded path at which the guest has something else than the host.
#[derive(Clone, Debug)]
pub struct Held {
    /// From the top of the export.
    pub path: PathBuf,
    /// `None` if the guest has removed it.
    pub guests: Option<Blob>,
}

fn is_in_git_folder(path: &Path) -> bool {
    path.iter().any(|name| name.eq_ignore_ascii_case(".git"))
}

impl Held {
    /// What [`Export::held`] gives for each of `exports`, which share the folder `store`.
    pub fn find(exports: &[Export], store: &Path) -> io::Result<Vec<Vec<Self>>> {
        Self::prepare(exports, store);
        exports.iter().map(|export| export.held(store)).collect()
    }

    /// For a `store` that has come from another machine. `translate` gives a folder's path in
    /// `exports` for the one that it had there.
    pub fn relocate(
        exports: &[Export],
        store: &Path,
        translate: impl Fn(&Path) -> Option<PathBuf>,
    ) -> io::Result<()> {
        Copies::kept_in(store).relocate(|label| {
            let path: PathBuf = translate(label)?.components().collect();
            Some((Place::within(exports, &path)?.pin().ok()?, path))
        })
    }

    /// Release 0986a7e did not note where the copies in `store` belong. This looks for their
    /// folders in `exports`, once.
    pub fn prepare(exports: &[Export], store: &Path) {
        let copies = Copies::kept_in(store);
        if copies.labels().any(|label| label.is_none()) {
            exports.iter().for_each(|export| export.label(&copies));
            copies.give_up_labelling();
        }
    }
}

impl Export {
    /// What the guest has made of the export's guarded files outside git folders, by the copies
    /// that a device keeps in the folder `store`. A worktree's `.git` file is among them.
    pub fn held(&self, store: &Path) -> io::Result<Vec<Held>> {
        let copies = Copies::kept_in(store);
        let mut held = Vec::new();
        for label in copies.labels().flatten() {
            let Ok(way) = label.strip_prefix(&self.path) else { continue };
            let place = Place::within(std::slice::from_ref(self), &label);
            let folder = place.filter(|_| !is_in_git_folder(way)).and_then(|it| it.pin().ok());
            let Some(folder) = folder else { continue };
            for (name, own) in copies.standing(&folder)? {
                let path = way.join(name.as_os_str());
                let guests = Blob::at(&own, &name)?;
                if Blob::differ(guests.as_ref(), Blob::at(&folder, &name)?.as_ref()) {
                    held.push(Held { path, guests });
                }
            }
        }
        held.sort_by(|a, b| a.path.cmp(&b.path));
        held.dedup_by(|a, b| a.path == b.path);
        Ok(held)
    }

    /// The file or link at the relative `path`, reached through no link.
    pub fn blob(&self, path: &Path) -> io::Result<Option<Blob>> {
        let place = Place::within(std::slice::from_ref(self), &self.path.join(path));
        match place.ok_or(io::ErrorKind::InvalidInput)? {
            place if place.stat()?.is_none() => Ok(None),
            place => Ok(place.entry().and_then(|(folder, name)| Blob::at(&folder, name))?),
        }
    }

    fn label(&self, copies: &Copies) {
        let mut pending = vec![Vec::new()];
        while let Some(way) = pending.pop() {
            let Ok(folder) = self.root.descend(&way) else { continue };
            copies.label(&key(&folder), &self.host_path(&way));
            for name in folder.names().unwrap_or_default() {
                if folder.stat_of(&name).is_ok_and(|stat| stat.is_folder()) {
                    pending.push([&way[..], &[name]].concat());
                }
            }
        }
    }
}
