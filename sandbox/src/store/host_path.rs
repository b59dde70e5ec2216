//! Paths of the host that may lead through a folder in which a guest makes symlinks.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use clawk_api::{Code, Error};
use clawk_message::sanitize;
use rustix::fs::{Mode, OFlags, openat};

use super::{Home, resolve};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// Where a path of the host leads.
pub(crate) enum Place {
    Host(PathBuf),
    /// Into a folder that a guest can write to, and could put a link to any file in.
    Writable(PathBuf),
}

/// Follows the links in `path`, but none in one of the `writable` folders.
pub(crate) fn follow(path: &Path, writable: &[PathBuf]) -> Option<Place> {
    let mut rest = path.to_owned();
    let mut reached = PathBuf::new();
    let mut links = 0;
    while let Some(part) = rest.components().next() {
        let tail: PathBuf = rest.components().skip(1).collect();
        if part == Component::ParentDir {
            reached.pop();
        } else {
            reached.push(part);
        }
        if writable.iter().any(|folder| reached.starts_with(folder)) {
            return Some(Place::Writable(reached.join(tail)));
        }
        rest = tail;
        if let Ok(target) = reached.read_link() {
            links = Some(links + 1).filter(|&links| links <= MAX_LINKS)?;
            reached.pop();
            rest = target.join(rest);
        }
    }
    Some(Place::Host(reached))
}

/// Opens the folder at `path` from the folder `start`, and fails at any symlink on the way.
pub fn open_folder(start: impl std::os::fd::AsFd, path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let first = openat(start, if path.is_absolute() { "/" } else { "." }, flags, Mode::empty())?;
    let mut names = path.iter().filter(|name| *name != "/");
    Ok(names.try_fold(first, |folder, name| openat(folder, name, flags, Mode::empty()))?)
}

impl Home {
    /// A path that the user has typed, without symlinks. One that a guest could have made is not
    /// followed out of the folders that guests write to.
    pub(crate) fn resolve_typed(&self, path: &Path) -> Result<PathBuf, Error> {
        let writable = self.writable_folders();
        let is_writable = |path: &Path| writable.iter().any(|folder| path.starts_with(folder));
        let full = self.caller().absolute(path);
        let mut reached = PathBuf::new();
        for part in full.components() {
            if part == Component::ParentDir {
                reached.pop();
                continue;
            }
            let next = match follow(&reached.join(part), &writable) {
                Some(Place::Host(next)) => next,
                Some(Place::Writable(next)) => match resolve(&next) {
                    real if is_writable(&real) => real,
                    real => {
                        let (link, real) = (next.display(), real.display());
                        let message = format_args!(
                            "{link} is a symlink to {real}, which a guest may have made"
                        );
                        return Err(Error::new(Code::UnsafePath, sanitize(message))
                            .hint("if you mean that place, give its own path"));
                    }
                },
                None => {
                    let message =
                        format_args!("{} is a symlink that never resolves", path.display());
                    return Err(Error::new(Code::InvalidArgument, sanitize(message)));
                }
            };
            reached = next;
        }
        Ok(reached)
    }
}
