//! All that a user has in a workspace.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use clawk_oracle::Shell;

const GIT: &str =
    "git for-each-ref; git symbolic-ref -q HEAD || git rev-parse HEAD; git ls-files -st";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    pub mode: u32,
    /// The contents, or a link's target.
    pub text: String,
}

/// Everything but git's folders.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Files(pub BTreeMap<PathBuf, Version>);

impl Version {
    pub fn is_folder(&self) -> bool {
        self.mode & 0o170_000 == 0o040_000
    }
}

impl Files {
    pub fn of(top: &Path) -> Self {
        let mut files = BTreeMap::new();
        let mut pending = vec![PathBuf::new()];
        while let Some(folder) = pending.pop() {
            for entry in top.join(&folder).read_dir().unwrap().map(Result::unwrap) {
                let found = entry.metadata().unwrap();
                let path = folder.join(entry.file_name());
                let text = match found.file_type() {
                    _ if entry.file_name() == ".git" => continue,
                    kind if kind.is_dir() => String::new(),
                    kind if kind.is_symlink() => {
                        entry.path().read_link().unwrap().display().to_string()
                    }
                    _ => fs::read_to_string(entry.path()).unwrap(),
                };
                pending.extend(found.is_dir().then(|| path.clone()));
                files.insert(path, Version { mode: found.mode(), text });
            }
        }
        Self(files)
    }

    /// The paths at which `other` has something else.
    pub fn differing(&self, other: &Self) -> BTreeSet<PathBuf> {
        let paths = self.0.keys().chain(other.0.keys());
        paths.filter(|path| self.0.get(*path) != other.0.get(*path)).cloned().collect()
    }

    /// The lines that steps by `author` have written.
    pub fn lines_by(&self, author: &str) -> BTreeSet<String> {
        let words = self.0.values().flat_map(|file| file.text.split(['\n', '\0', ' ']));
        words.filter(|word| word.starts_with(author)).map(Into::into).collect()
    }
}

/// The files, the refs and the index.
#[derive(Debug, PartialEq, Eq)]
pub struct Snapshot {
    pub files: Files,
    git: BTreeSet<String>,
}

impl Snapshot {
    pub fn of(host: &Shell) -> Self {
        let git = String::from_utf8(host.attempt(GIT).stdout).unwrap();
        Self { files: Files::of(&host.folder), git: git.lines().map(Into::into).collect() }
    }

    /// Says how the workspace differs from this, after `what`.
    pub fn check(&self, host: &Shell, what: &str) -> Result<(), String> {
        let now = Self::of(host);
        if now == *self {
            return Ok(());
        }
        let git: Vec<_> = self.git.symmetric_difference(&now.git).collect();
        Err(format!("after {what}, these differ: {:?} {git:?}", self.files.differing(&now.files)))
    }
}
