//! Temporary folders that do not outlast a killed process for long.
//!
//! Each is locked by its owner, so one that can be locked is abandoned. Making a new one removes
//! its abandoned siblings.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use crate::Result;
use crate::error::At;

const PREFIX: &str = ".clawk-scratch-";

pub(crate) struct Scratch {
    path: PathBuf,
    _lock: File,
}

impl Scratch {
    pub fn new(parent: &Path) -> Result<Self> {
        fs::create_dir_all(parent).at("create", parent)?;
        sweep(parent, |path| drop(fs::remove_dir_all(path)));
        loop {
            let mut builder = tempfile::Builder::new();
            builder.prefix(PREFIX).permissions(Permissions::from_mode(0o700));
            let path = builder.tempdir_in(parent).at("write to", parent)?.keep();
            // Until it is locked, another process may take the folder for abandoned.
            match File::open(&path).and_then(|lock| lock.lock().map(|()| lock)) {
                Ok(lock) if path.exists() => return Ok(Self { path, _lock: lock }),
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                    return Err(cause).at("lock", path);
                }
                _ => {}
            }
        }
    }

    /// A folder for apt, make and mmdebstrap, which trip over spaces and quotes in paths.
    pub fn for_programs() -> Result<Self> {
        Self::new(&plain_temp_folder())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path.join(name)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // What this misses, a later sweep finds.
        let _ = fs::remove_dir_all(&self.path);
    }
}

/// `$TMPDIR` if its path is plain. Else `/var/tmp`, since `/tmp` is often in memory and builds
/// take gigabytes.
pub(crate) fn plain_temp_folder() -> PathBuf {
    let is_plain = |path: &PathBuf| {
        let bytes = path.as_os_str().as_encoded_bytes();
        bytes.iter().all(|b| b.is_ascii_alphanumeric() || b"/._-".contains(b))
    };
    (env::var_os("TMPDIR").map(PathBuf::from).into_iter().chain(["/var/tmp".into()]))
        .filter_map(|path| path.canonicalize().ok())
        .find(is_plain)
        .unwrap_or_else(|| "/tmp".into())
}

/// Removes a folder that the caller has locked. It is renamed first, so that nobody finds half of
/// it, and nothing is created, so that this works on a full disk.
pub(crate) fn discard(folder: &Path) -> io::Result<()> {
    let inode = fs::metadata(folder)?.ino();
    let doomed = folder.with_file_name(format!("{PREFIX}{inode}"));
    fs::rename(folder, &doomed)?;
    fs::remove_dir_all(doomed)
}

/// Calls `remove` on each of this user's abandoned folders in `parent`.
pub(crate) fn sweep(parent: &Path, mut remove: impl FnMut(&Path)) {
    let user = rustix::process::geteuid().as_raw();
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.metadata().is_ok_and(|m| m.is_dir() && m.uid() == user)
            && let Ok(lock) = File::open(entry.path())
            && lock.try_lock().is_ok()
        {
            remove(&entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_folder_removes_only_abandoned_ones() {
        let parent = tempfile::tempdir().unwrap();
        let abandoned = parent.path().join(format!("{PREFIX}dead"));
        let unrelated = parent.path().join("unrelated");
        let live = Scratch::new(parent.path()).unwrap();
        fs::create_dir_all(abandoned.join("half/done")).unwrap();
        fs::create_dir(&unrelated).unwrap();

        let _new = Scratch::new(parent.path()).unwrap();
        assert!(!abandoned.exists());
        assert!(live.path().exists() && unrelated.exists());
    }
}
