//! Folders in a share that live on the guest's own disk.
//!
//! Each is a bind mount, which the kernel refuses to remove or rename. So that programs can do that
//! all the same, init [intercepts](intercept) those calls, and unmounts the folder first.

mod intercept;

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::path::{Path, PathBuf};

use clawk_guest::pattern;
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, mount_bind, unmount};

pub use self::intercept::Spawner;

/// Holds each private folder, under its own absolute path.
const STORE: &str = "/var/lib/clawk/private";
/// Lists the other paths that private folders have been renamed to, with a NUL between two.
const RENAMED: &str = "/var/lib/clawk/renamed";
/// Lists likewise the folders at private paths. Each comes back at a boot if a pattern matches it.
const MADE: &str = "/var/lib/clawk/made";

/// The private folders.
#[derive(Default)]
pub struct Folders {
    uid: u32,
    /// The paths that the host has made private, whether or not there is a folder now.
    private: Vec<PathBuf>,
    /// Shares, each with a pattern for more such paths in it.
    patterns: Vec<(PathBuf, PathBuf)>,
    /// Where there is one.
    mounted: Vec<PathBuf>,
}

fn store_of(path: &Path) -> PathBuf {
    Path::new(STORE).join(path.strip_prefix("/").unwrap_or(path))
}

fn read_list(file: &str) -> Vec<PathBuf> {
    let list = fs::read(file).unwrap_or_default();
    let paths = list.split(|&byte| byte == 0).map(|path| PathBuf::from(OsStr::from_bytes(path)));
    paths.filter(|path| path.is_absolute()).collect()
}

fn write_list(file: &str, paths: &[&PathBuf]) -> io::Result<()> {
    fs::write(file, Vec::from_iter(paths.iter().map(|it| it.as_os_str().as_bytes())).join(&0))
}

impl Folders {
    pub fn new(uid: u32) -> Self {
        Self { uid, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.private.is_empty() && self.patterns.is_empty()
    }

    pub fn add_pattern(&mut self, share: &Path, pattern: &Path) {
        self.patterns.push((share.into(), pattern.into()));
    }

    /// Makes `path` private. After a boot it is there, even if it had been removed.
    pub fn add(&mut self, path: PathBuf) -> io::Result<()> {
        fs::create_dir_all(&path)?;
        self.mount(&path)?;
        self.private.push(path);
        Ok(())
    }

    /// Brings back the folders that were made or renamed before this boot, unless their names are
    /// taken.
    pub fn restore(&mut self) {
        if self.is_empty() {
            return;
        }
        let (made, renamed) = (read_list(MADE), read_list(RENAMED));
        for path in made.iter().chain(&renamed) {
            if self.is_private(path) && !self.is_mounted(path) {
                let _ = fs::create_dir(path).and_then(|()| self.mount(path));
            }
        }
        let named = self.private.iter().filter(|path| !made.contains(path));
        let _ = write_list(MADE, &Vec::from_iter(made.iter().chain(named)));
        let Some(donor) = self.mounted.first().cloned() else { return };
        for path in &renamed {
            if self.is_mounted(path) {
                continue;
            }
            // The host makes a mount point only by renaming another.
            let near = self.private.iter().find(|private| private.parent() == path.parent());
            let donor = near.unwrap_or(&donor).clone();
            if self.unmount(&donor).is_ok() {
                let _ = fs::rename(&donor, path).and_then(|()| self.mount(path));
                let _ = fs::create_dir(&donor);
                let _ = self.mount(&donor);
            }
        }
    }

    fn mount(&mut self, path: &Path) -> io::Result<()> {
        let own = store_of(path);
        if !own.exists() {
            fs::create_dir_all(&own)?;
            lchown(&own, Some(self.uid), Some(self.uid))?;
        }
        mount_bind(own, path)?;
        self.mounted.push(path.into());
        Ok(())
    }

    fn unmount(&mut self, path: &Path) -> io::Result<()> {
        unmount(path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)?;
        self.mounted.retain(|other| other != path);
        Ok(())
    }

    fn is_mounted(&self, path: &Path) -> bool {
        self.mounted.iter().any(|other| other == path)
    }

    fn is_private(&self, path: &Path) -> bool {
        let matches = |(share, pattern): &(PathBuf, PathBuf)| {
            path.strip_prefix(share).is_ok_and(|rest| pattern::matches(pattern, rest))
        };
        let is_on_disk =
            || self.mounted.iter().any(|other| other != path && path.starts_with(other));
        self.private.iter().any(|other| other == path)
            || self.patterns.iter().any(matches) && !is_on_disk()
    }

    /// Whether a call about an entry of this name could be one for us.
    fn knows(&self, name: &OsStr) -> bool {
        self.private.iter().chain(&self.mounted).any(|path| path.file_name() == Some(name))
            || self
                .patterns
                .iter()
                .filter_map(|(_, it)| it.file_name())
                .any(|last| pattern::matches_name(last, name))
    }

    /// Our path for the entry `name` in `folder`, which a process may know by another.
    fn identify(&self, folder: &Path, name: &OsStr) -> Option<PathBuf> {
        let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
        let wanted = identity(folder)?;
        let parents = self.private.iter().chain(&self.mounted).filter_map(|path| path.parent());
        let known = parents.map(Path::to_owned).find(|it| identity(it) == Some(wanted));
        let resolved = || folder.canonicalize().ok().filter(|it| identity(it) == Some(wanted));
        Some(known.or_else(resolved)?.join(name))
    }

    fn save_lists(&self) -> io::Result<()> {
        let (made, renamed): (Vec<_>, Vec<_>) =
            self.mounted.iter().partition(|path| self.is_private(path));
        write_list(MADE, &made).and(write_list(RENAMED, &renamed))
    }

    /// Each of these three returns `None` for a call that the kernel can be left to make.
    fn make(&mut self, path: &Path) -> Option<io::Result<()>> {
        (self.is_private(path) && !self.is_mounted(path)).then(|| {
            fs::create_dir(path)?;
            self.mount(path)?;
            self.save_lists()
        })
    }

    fn remove(&mut self, path: &Path) -> Option<io::Result<()>> {
        self.is_mounted(path).then(|| {
            fs::remove_dir(store_of(path))?;
            self.unmount(path)?;
            fs::remove_dir(path)?;
            self.save_lists()
        })
    }

    fn rename(&mut self, from: &Path, to: &Path, may_replace: bool) -> Option<io::Result<()>> {
        let is_folder = || from.symlink_metadata().is_ok_and(|it| it.is_dir());
        let is_ours = self.is_mounted(from) || self.is_private(to) && is_folder();
        (is_ours && from != to).then(|| {
            if to.starts_with(from) {
                return Err(Errno::INVAL.into());
            }
            if from.starts_with(to) {
                return Err(Errno::NOTEMPTY.into());
            }
            if self.is_mounted(to) {
                may_replace.then_some(()).ok_or(Errno::EXIST)?;
                self.remove(to).transpose()?;
            }
            if self.is_mounted(from) { self.move_away(from, to) } else { self.take_in(from, to) }
        })
    }

    /// The folder stays on this disk under its new name.
    fn move_away(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        self.unmount(from)?;
        // The host refuses a name that is taken, or that is in another share, with `EXDEV`.
        if let Err(error) = fs::rename(from, to) {
            return self.mount(from).and(Err(error));
        }
        let own = store_of(to);
        // It may be left from a folder of that name that could not be brought back.
        let _ = fs::remove_dir_all(&own);
        own.parent().map(fs::create_dir_all).transpose()?;
        fs::rename(store_of(from), own)?;
        self.mount(to)?;
        self.save_lists()
    }

    /// Cargo, for one, makes its folder under another name first.
    fn take_in(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let own = store_of(to);
        if let Err(error) = copy_tree(from, &own) {
            let _ = fs::remove_dir_all(own);
            return Err(error);
        }
        fs::create_dir(to)?;
        self.mount(to)?;
        self.save_lists()?;
        fs::remove_dir_all(from)
    }
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    let mut pending = vec![(from.to_owned(), to.to_owned())];
    while let Some((from, to)) = pending.pop() {
        let found = from.symlink_metadata()?;
        if found.is_dir() {
            fs::create_dir_all(&to)?;
            fs::set_permissions(&to, found.permissions())?;
            for entry in from.read_dir()? {
                let name = entry?.file_name();
                pending.push((from.join(&name), to.join(name)));
            }
        } else if found.is_symlink() {
            symlink(from.read_link()?, &to)?;
        } else if found.is_file() {
            fs::copy(&from, &to)?;
            fs::File::open(&to)?.set_modified(found.modified()?)?;
        } else {
            return Err(Errno::XDEV.into());
        }
        lchown(&to, Some(found.uid()), Some(found.gid()))?;
    }
    Ok(())
}
