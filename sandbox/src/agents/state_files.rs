//! Reading and writing an agent's state from the host, while a guest may be changing it.
//!
//! No symlink is followed below a shared folder, and only plain files are opened.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, mkdirat, openat, renameat, statat, unlinkat};

use super::state::place_of;
use crate::store::open_folder;

/// An agent's own settings file can hold its whole history.
const MAX_FILE: u64 = 64 << 20;
const DRAFT: &str = ".clawk-draft";

/// Paths are relative to the guest's home.
pub(crate) struct StateFiles(pub PathBuf);

impl StateFiles {
    fn parent<'a>(&self, path: &'a Path, creates: bool) -> io::Result<(OwnedFd, &'a OsStr)> {
        let (share, rest) = place_of(path);
        let top = self.0.join(share);
        if creates {
            std::fs::create_dir_all(&top)?;
        }
        let mut folder = openat(CWD, top, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        for name in rest.parent().into_iter().flatten() {
            if creates {
                let _ = mkdirat(&folder, name, Mode::from_raw_mode(0o755));
            }
            folder = open_folder(folder, name.as_ref())?;
        }
        Ok((folder, rest.file_name().ok_or(io::ErrorKind::InvalidInput)?))
    }

    pub(super) fn exists(&self, path: &Path) -> bool {
        let found = self.parent(path, false);
        found.is_ok_and(|(folder, name)| statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).is_ok())
    }

    pub(crate) fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let opened = self
            .parent(path, false)
            .and_then(|(folder, name)| Ok(openat(folder, name, flags, Mode::empty())?));
        let file = match opened {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => File::from(opened?),
        };
        if !file.metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_FILE) {
            return Err(io::Error::other("it is not a file of at most 64 MiB"));
        }
        let mut bytes = Vec::new();
        file.take(MAX_FILE).read_to_end(&mut bytes).map(|_| Some(bytes))
    }

    /// The caller holds the lock of the state.
    pub(super) fn write(&self, path: &Path, bytes: &[u8], mode: Mode) -> io::Result<()> {
        let (folder, name) = self.parent(path, true)?;
        let _ = unlinkat(&folder, DRAFT, AtFlags::empty());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        File::from(openat(&folder, DRAFT, flags, mode)?).write_all(bytes)?;
        Ok(renameat(&folder, DRAFT, &folder, name)?)
    }

    /// The folders that this leaves empty go too.
    pub(super) fn remove(&self, path: &Path) {
        let unlink = |path: &Path, flags| {
            self.parent(path, false)
                .is_ok_and(|(folder, name)| unlinkat(folder, name, flags).is_ok())
        };
        if unlink(path, AtFlags::empty()) {
            let mut folders = path.ancestors().skip(1).filter(|it| it.iter().count() > 1);
            folders.all(|folder| unlink(folder, AtFlags::REMOVEDIR));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_link_of_the_guests_leads_to_a_file_of_the_host() {
        let top = tempfile::tempdir().unwrap();
        let files = StateFiles(top.path().join("state"));
        let secret = top.path().join("secret");
        std::fs::write(&secret, "hush").unwrap();
        files.write(".claude/a/b".as_ref(), b"", Mode::RUSR).unwrap();
        symlink(top.path(), files.0.join("claude/folder")).unwrap();
        for name in ["file", DRAFT] {
            symlink(&secret, files.0.join("claude").join(name)).unwrap();
        }

        for path in [".claude/folder/secret", ".claude/file"].map(Path::new) {
            assert!(files.read(path).is_err(), "{path:?}");
            let _ = files.write(path, b"ours", Mode::RUSR);
            files.remove(path);
        }
        assert_eq!(std::fs::read_to_string(secret).unwrap(), "hush");
    }
}
