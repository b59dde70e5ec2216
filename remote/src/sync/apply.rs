//! Changing a folder's entries, by way of no link.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clawk_message::{Context, sanitize};
use clawk_sandbox::transfer::Kind;
use rustix::fs::{
    AtFlags, CWD, Mode, Timespec, Timestamps, UTIME_NOW, futimens, mkdirat, renameat, symlinkat,
    unlinkat,
};
use rustix::io::Errno;

use super::listing::{Entry, open_at, open_parent};

pub(super) struct Change<'a> {
    pub path: &'a PathBuf,
    pub entry: &'a Entry,
    pub old: Option<&'a Entry>,
    /// The name of the file that has its new contents.
    pub draft: Option<PathBuf>,
}

/// Both lists are in the order of their paths.
pub(super) fn apply(
    root: &Path,
    drafts: &Path,
    changes: &[Change<'_>],
    gone: &[(&PathBuf, &Entry)],
) -> io::Result<()> {
    let action = |path: &Path| format!("change {}", sanitize(root.join(path).display()));
    for (path, entry) in gone.iter().rev() {
        let removed = remove(root, path, entry.kind()).or_else(|error| {
            if error.kind() != io::ErrorKind::PermissionDenied {
                return Err(error);
            }
            // Go's module cache, for one, has folders that their owner may not change.
            File::from(open_parent(root, path)?.0)
                .set_permissions(Permissions::from_mode(0o700))?;
            remove(root, path, entry.kind())
        });
        removed.context(action(path))?;
    }
    for change in changes {
        change.make(root, drafts).context(action(change.path))?;
    }
    Ok(())
}

/// A folder stays if something in it does.
fn remove(root: &Path, path: &Path, kind: Kind) -> io::Result<()> {
    let (folder, name) = open_parent(root, path)?;
    let flags = if kind == Kind::Folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
    match unlinkat(folder, name, flags) {
        Err(Errno::NOENT | Errno::NOTEMPTY) => Ok(()),
        outcome => Ok(outcome?),
    }
}

impl Change<'_> {
    fn make(&self, root: &Path, drafts: &Path) -> io::Result<()> {
        let was = self.old.map(Entry::kind);
        let kind = self.entry.kind();
        // A file takes another's place in one step. What was not listed, such as a pipe, goes too.
        if was != Some(kind) || kind == Kind::Link {
            remove(root, self.path, was.unwrap_or(Kind::File))?;
        }
        let (folder, name) = open_parent(root, self.path)?;
        match self.entry {
            Entry::Link { target } => Ok(symlinkat(&target[..], &folder, name)?),
            Entry::Folder { mode } => {
                if was != Some(Kind::Folder) {
                    mkdirat(&folder, name, Mode::RWXU)?;
                }
                open_at(&folder, name)?.set_permissions(Permissions::from_mode(*mode))
            }
            Entry::File { mode, modified: (seconds, nanos), .. } => {
                let draft = self.draft.as_ref().map(|name| drafts.join(name));
                let file = draft.as_ref().map_or_else(|| open_at(&folder, name), File::open)?;
                file.set_permissions(Permissions::from_mode(*mode))?;
                let last_access = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
                let last_modification = Timespec { tv_sec: *seconds, tv_nsec: (*nanos).into() };
                futimens(&file, &Timestamps { last_access, last_modification })?;
                Ok(draft.map_or(Ok(()), |draft| renameat(CWD, draft, &folder, name))?)
            }
        }
    }
}
