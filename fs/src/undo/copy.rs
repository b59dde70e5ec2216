//! A copy of an export, for a guest that is to leave the original alone.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::io::Errno;

use super::history::failure;
use super::place::copy_contents;
use super::state::State;
use crate::hidden::Hidden;
use crate::name::Name;
use crate::pinned::Pinned;
use crate::stat::{FILE, FOLDER, SYMLINK};
use crate::{Export, sys};

/// Sockets, FIFOs and devices are left out. Nobody else may be writing to `to`.
pub fn copy_export(export: &Export, to: &Path) -> io::Result<()> {
    let mut hidden = Hidden::default();
    hidden.extend(export.hidden.clone());
    let mut pending = vec![(Vec::new(), hidden.start(&export.path))];
    let mut folders = Vec::new();
    while let Some((way, hiding)) = pending.pop() {
        let unreadable = |way: &[Name], error| failure("copy", &export.host_path(way), error);
        let folder = export.root.descend(&way).map_err(|error| unreadable(&way, error.into()))?;
        let mut target = to.to_owned();
        target.extend(way.iter().map(Name::as_os_str));
        for name in folder.names().map_err(|error| unreadable(&way, error.into()))? {
            let Some(below) = hidden.step(&hiding, name.as_bytes()) else { continue };
            let way = [&way[..], std::slice::from_ref(&name)].concat();
            let file = match folder.pin(&name) {
                Err(Errno::NOENT) => continue,
                file => file.map_err(|error| unreadable(&way, error.into()))?,
            };
            let target = target.join(name.as_os_str());
            copy(&file, &target).map_err(|error| unreadable(&way, error))?;
            pending.extend(file.stat.is_folder().then_some((way, below)));
        }
        folders.push((target, State::of(&folder.stat, Vec::new())));
    }
    // Last, since a folder's permissions may forbid adding to it.
    folders.iter().rev().try_for_each(|(path, state)| Ok(state.apply_to(&Pinned::root(path)?)?))
}

fn copy(file: &Pinned, to: &Path) -> io::Result<()> {
    match file.stat.kind() {
        FOLDER => fs::create_dir(to),
        SYMLINK => std::os::unix::fs::symlink(OsStr::from_bytes(&sys::read_link(&file.fd)?), to),
        FILE => {
            let copy = fs::File::create_new(to)?;
            copy_contents(file, &copy)?;
            let copy = file.wrap(OwnedFd::from(copy))?;
            Ok(State::of(&file.stat, Vec::new()).apply_to(&copy)?)
        }
        _ => Ok(()),
    }
}
