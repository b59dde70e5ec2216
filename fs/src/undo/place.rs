//! A path that can be looked at again and again, by way of no link.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::state::State;
use crate::git::index::{self, MAX_INDEX};
use crate::name::Name;
use crate::pinned::Pinned;
use crate::stat::{FILE, SYMLINK, Stat};
use crate::{Export, Result, sys};

#[derive(Clone, Debug)]
pub struct Place {
    /// On the host, and absolute.
    pub path: PathBuf,
    pub base: Pinned,
    /// The way from `base`. If there is none, `base` is the file itself.
    pub names: Vec<Name>,
}

impl Place {
    /// The absolute `path`, if it is in one of the `exports` that can be written.
    pub fn within(exports: &[Export], path: &Path) -> Option<Self> {
        exports.iter().filter(|export| !export.read_only).find_map(|export| {
            let names = path.strip_prefix(&export.path).ok()?.iter();
            let names = names.map(|name| Name::new(name.as_encoded_bytes()).ok());
            let names = names.collect::<Option<_>>()?;
            Some(Self { path: path.into(), base: export.root.clone(), names })
        })
    }

    /// The folder that it is in, unless it is the top.
    pub fn parent(&self) -> Option<Self> {
        let mut above = self.clone();
        above.names.pop()?;
        above.path.pop();
        Some(above)
    }

    pub fn join(&self, names: &[Name]) -> Self {
        let mut place = self.clone();
        place.path.extend(names.iter().map(Name::as_os_str));
        place.names.extend_from_slice(names);
        place
    }

    /// The folder that it is in, and its name there.
    pub fn entry(&self) -> Result<(Pinned, &Name)> {
        let (name, above) = self.names.split_last().ok_or(Errno::INVAL)?;
        let step_by_step = || above.iter().try_fold(self.base.clone(), |at, name| at.pin(name));
        let folder = match above {
            [] => self.base.clone(),
            // A single step can get past a folder that the guest has closed to its owner.
            _ => self.base.descend(above).or_else(|_| step_by_step())?,
        };
        Ok((folder, name))
    }

    pub fn pin(&self) -> Result<Pinned> {
        if self.names.is_empty() {
            return Ok(self.base.clone());
        }
        self.entry().and_then(|(folder, name)| folder.pin(name))
    }

    pub fn stat(&self) -> Result<Option<Stat>> {
        if self.names.is_empty() {
            return self.base.restat().map(Some);
        }
        match self.entry().and_then(|(folder, name)| folder.find(name)) {
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
            outcome => outcome,
        }
    }

    /// What is there, and since which second.
    pub fn look(&self) -> Result<(Option<State>, i64)> {
        let Some(stat) = self.stat()? else { return Ok((None, 0)) };
        let gist = match stat.kind() {
            SYMLINK => sys::read_link(self.pin()?.fd)?,
            FILE if self.is_index() => (self.pin()?.contents(MAX_INDEX).ok())
                .and_then(|contents| index::staged(&contents))
                .unwrap_or_default(),
            _ => Vec::new(),
        };
        Ok((Some(State::of(&stat, gist)), stat.changed.seconds))
    }

    /// Git replaces its index whole, so one that is written in place is not read each time.
    fn is_index(&self) -> bool {
        self.names.last().is_some_and(|name| name.as_bytes() == b"index")
            && self.path.iter().any(|name| name.as_encoded_bytes().ends_with(b".git"))
    }

    /// About how many bytes it takes to remember.
    pub fn weight(&self) -> usize {
        size_of::<(Self, State)>() + self.path.as_os_str().len() + size_of_val(&self.names[..])
    }

    /// The way to everything below it, if it is a folder. If all that weighs more than `room`, the
    /// error is the one on which `mv` copies instead.
    pub fn descendants(&self, mut room: usize) -> Result<Vec<Vec<Name>>> {
        let mut found = Vec::new();
        let mut pending = vec![Vec::new()];
        while let Some(way) = pending.pop() {
            let place = self.join(&way);
            if place.stat()?.is_some_and(|stat| stat.is_folder()) {
                let names = place.pin()?.names()?;
                room = room
                    .checked_sub(names.len().saturating_mul(place.weight()))
                    .ok_or(Errno::XDEV)?;
                pending.extend(names.into_iter().map(|name| [&way[..], &[name]].concat()));
            }
            found.extend((!way.is_empty()).then_some(way));
        }
        Ok(found)
    }
}

/// Makes `to` a copy of `from`, holes included.
pub fn copy_contents(from: &Pinned, to: &File) -> io::Result<()> {
    clawk_portable::copy_sparse(&from.open(false)?.into(), to)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_that_outweighs_its_room_is_not_listed() {
        let top = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(top.path().join("a/b/c/d")).unwrap();
        let base = Pinned::root(top.path()).unwrap();
        let place = Place { path: top.path().into(), base, names: Vec::new() };
        assert_eq!(place.descendants(8 * place.weight()).unwrap().len(), 4);
        assert_eq!(place.descendants(3 * place.weight()), Err(Errno::XDEV));
    }
}
