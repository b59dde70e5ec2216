//! The host folder that a build copies from.
//!
//! A guest may be changing it, so no link in it is ever followed on the host.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use clawk_api::Error;
use clawk_image::stack::{Header, Kind};
use clawk_message::{Context as _, sanitize};
use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, openat, readlinkat, statat};

use super::files::{Files, invalid, matches};
use crate::error::vm_error;
use crate::store::{Tree, open_folder};

const FLAGS: OFlags =
    OFlags::RDONLY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC).union(OFlags::NONBLOCK);

pub(crate) struct Context {
    top: OwnedFd,
    path: PathBuf,
    /// The patterns of its `.dockerignore`, each with whether it is an exception.
    ignored: Vec<(String, bool)>,
    is_hidden: Box<dyn Fn(&Path) -> bool>,
}

impl Context {
    /// `folder` has no symlink in its path. What one of the `trees` hides is absent.
    pub(crate) fn open(folder: &Path, trees: &[Tree]) -> Result<Self, Error> {
        let mut tests = Vec::new();
        for tree in trees {
            let export = tree.share(&tree.path).export("context").map_err(vm_error)?;
            tests.push((tree.path.clone(), export.hiding()));
        }
        let is_hidden = move |path: &Path| {
            tests.iter().any(|(top, hides)| path.strip_prefix(top).is_ok_and(hides))
        };
        let top = open_folder(CWD, folder)
            .context(format_args!("open {}", sanitize(folder.display())))?;
        Ok(Self { top, path: folder.into(), ignored: Vec::new(), is_hidden: Box::new(is_hidden) })
    }

    /// Leaves out what the text of a `.dockerignore` names.
    pub(crate) fn ignore(&mut self, text: &str) {
        for line in text.lines().filter(|line| !line.starts_with('#')).map(str::trim) {
            let exception = line.strip_prefix('!').map(str::trim);
            let names =
                clawk_image::stack::components(exception.unwrap_or(line)).unwrap_or_default();
            if !names.is_empty() {
                self.ignored.push((names.join("/"), exception.is_some()));
            }
        }
    }

    /// The last pattern that matches the path, or a folder above it, decides.
    fn is_ignored(&self, path: &[String]) -> bool {
        let starts: Vec<String> = (1..=path.len()).map(|len| path[..len].join("/")).collect();
        let last =
            self.ignored.iter().rfind(|(pattern, _)| starts.iter().any(|it| matches(pattern, it)));
        last.is_some_and(|(_, is_exception)| !is_exception)
    }

    /// Whether an exception brings back something in a folder that is ignored.
    fn holds_an_exception(&self, folder: &[String]) -> bool {
        let may_reach = |pattern: &str| {
            let parts: Vec<_> = pattern.split('/').collect();
            let start_fits = parts.iter().zip(folder).all(|(part, name)| matches(part, name));
            pattern.contains("**") || parts.len() > folder.len() && start_fits
        };
        self.ignored.iter().any(|(pattern, is_exception)| *is_exception && may_reach(pattern))
            && self.names(folder).is_ok_and(|names| !names.is_empty())
    }

    fn folder(&self, path: &[String]) -> io::Result<OwnedFd> {
        open_folder(&self.top, path.join("/").as_ref())
    }

    fn host_path(&self, path: &[String]) -> PathBuf {
        self.path.join(path.join("/"))
    }
}

impl Files for Context {
    #[allow(
        clippy::useless_conversion,
        clippy::unnecessary_cast,
        reason = "the types differ between hosts"
    )]
    fn header(&self, path: &[String]) -> Option<(Header, u64)> {
        let (name, above) = path.split_last().map_or((".", path), |(name, above)| (name, above));
        if (self.is_hidden)(&self.host_path(path)) {
            return None;
        }
        let folder = self.folder(above).ok()?;
        let stat = statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
        let kind = match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => Kind::File,
            FileType::Directory => Kind::Folder,
            FileType::Symlink => {
                Kind::Symlink(readlinkat(&folder, name, Vec::new()).ok()?.to_string_lossy().into())
            }
            _ => return None,
        };
        if self.is_ignored(path) && !(kind == Kind::Folder && self.holds_an_exception(path)) {
            return None;
        }
        let header = Header {
            path: String::new(),
            size: if kind == Kind::File { stat.st_size.try_into().ok()? } else { 0 },
            kind,
            mode: u16::try_from(stat.st_mode & 0o7777).ok()?,
            uid: 0,
            gid: 0,
            mtime: (stat.st_mtime.into(), 0),
            xattrs: Vec::new(),
        };
        // Two devices may have the same inode number.
        let identity =
            (stat.st_ino as u64) ^ u64::try_from(stat.st_dev).unwrap_or(0).rotate_left(40);
        Some((header, identity))
    }

    fn names(&self, path: &[String]) -> Result<Vec<String>, Error> {
        let list = || -> io::Result<Vec<_>> {
            Ok(Dir::new(self.folder(path)?)?.collect::<Result<_, _>>()?)
        };
        let shown = sanitize(self.host_path(path).display());
        let mut names = Vec::new();
        for entry in list().context(format_args!("list {shown}"))? {
            let name = entry.file_name().to_string_lossy().into_owned();
            let child = [path, std::slice::from_ref(&name)].concat();
            if entry.file_name().to_str().is_err() && !self.is_ignored(&child) {
                return Err(invalid(format_args!("the name {name:?} in {shown} is not UTF-8"))
                    .hint("rename it, or add it to .dockerignore"));
            }
            if name != "." && name != ".." && self.header(&child).is_some() {
                names.push(name);
            }
        }
        names.sort();
        Ok(names)
    }

    fn content(&self, path: &[String]) -> Result<Box<dyn Read>, Error> {
        let open = || -> io::Result<File> {
            let (name, above) = path.split_last().ok_or(io::ErrorKind::IsADirectory)?;
            Ok(openat(self.folder(above)?, name, FLAGS, Mode::empty())?.into())
        };
        Ok(Box::new(
            open().context(format_args!("read {}", sanitize(self.host_path(path).display())))?,
        ))
    }
}
