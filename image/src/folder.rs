//! The self-describing, immutable folders that hold images and kernels.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::At;
use crate::scratch::Scratch;
use crate::store::unless_gone;
use crate::{Error, Result};

const MANIFEST: &str = "manifest.json";
const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Manifest<T> {
    version: u32,
    pub id: String,
    #[serde(flatten)]
    pub details: T,
}

/// Reads a folder's manifest, and checks that `content`, its main file, is there.
pub(crate) fn read<T: DeserializeOwned>(folder: &Path, content: &Path) -> Result<Manifest<T>> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }

    let invalid = |reason| Error::InvalidFolder { folder: folder.into(), reason };
    let damaged = |error| invalid(format!("its manifest is damaged: {error}"));
    let path = folder.join(MANIFEST);
    let json = fs::read(&path).at("read", &path)?;
    let Versioned { version } = serde_json::from_slice(&json).map_err(damaged)?;
    if version != VERSION {
        return Err(invalid(format!("it has format {version}, not {VERSION}: upgrade clawk")));
    }
    let manifest: Manifest<T> = serde_json::from_slice(&json).map_err(damaged)?;
    if !is_id(&manifest.id) {
        return Err(invalid("its id is not hexadecimal".into()));
    }
    fs::metadata(content).at("find", content)?;
    Ok(manifest)
}

pub(crate) fn is_id(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|b| b.is_ascii_hexdigit())
}

/// A folder in the making, which appears under its final name whole or not at all.
pub(crate) struct Draft {
    scratch: Scratch,
    parent: PathBuf,
    path: PathBuf,
}

impl Draft {
    pub fn new(parent: &Path) -> Result<Self> {
        let scratch = Scratch::new(parent)?;
        let path = scratch.join("draft");
        fs::create_dir(&path).at("create", &path)?;
        Ok(Self { scratch, parent: parent.into(), path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Room on the same filesystem for what does not belong in the result.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// Writes the manifest and renames the folder to `id`. See [`rename`](Self::rename).
    pub fn publish<T: Serialize, R>(
        self,
        id: &str,
        details: T,
        open: impl Fn(PathBuf) -> Result<R>,
    ) -> Result<R> {
        let manifest = Manifest { version: VERSION, id: id.into(), details };
        let path = self.path.join(MANIFEST);
        let json =
            serde_json::to_vec_pretty(&manifest).map_err(io::Error::from).at("write", &path)?;
        write_file(&path, &json)?;
        self.rename(id, open)
    }

    /// Gives the folder its name and opens it. If the name is taken by a folder that opens, that
    /// one has the same content and stays; one that does not open is replaced.
    fn rename<R>(self, id: &str, open: impl Fn(PathBuf) -> Result<R>) -> Result<R> {
        let target = self.parent.join(id);
        let lock = File::open(&self.parent).at("open", &self.parent)?;
        lock.lock().at("lock", &self.parent)?;
        if target.exists() {
            if let Ok(existing) = open(target.clone()) {
                return Ok(existing);
            }
            unless_gone(fs::rename(&target, self.scratch.join("damaged")))
                .at("replace", &target)?;
        }
        fs::rename(&self.path, &target).at("create", &target)?;
        open(target)
    }
}

/// Writes a file that is never to change.
pub(crate) fn write_file(path: &Path, content: &[u8]) -> Result<()> {
    let mut file = File::create(path).at("create", path)?;
    file.write_all(content).and_then(|()| seal(&file)).at("write", path)
}

/// Makes a file read-only, and durable before any name leads to it.
pub(crate) fn seal(file: &File) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(0o444))?;
    file.sync_all()
}

/// Gives `store` its own links to, or copies of, the files of `folder`.
pub(crate) fn keep<R>(
    folder: &Path,
    id: &str,
    store: &Path,
    open: impl Fn(PathBuf) -> Result<R>,
) -> Result<R> {
    if let Ok(kept) = open(store.join(id)) {
        return Ok(kept);
    }
    let draft = Draft::new(store)?;
    link_tree(folder, draft.path())?;
    draft.rename(id, open)
}

fn link_tree(from: &Path, to: &Path) -> Result<()> {
    for entry in fs::read_dir(from).at("read", from)? {
        let entry = entry.at("read", from)?;
        let from = entry.path();
        let to = to.join(entry.file_name());
        if entry.file_type().at("read", &from)?.is_dir() {
            fs::create_dir(&to).at("create", &to)?;
            link_tree(&from, &to)?;
        } else if fs::hard_link(&from, &to).is_err() {
            let source = File::open(&from).at("read", &from)?;
            copy_sparse(&source, &to).at("write", &to)?;
        }
    }
    Ok(())
}

fn copy_sparse(source: &File, to: &Path) -> io::Result<()> {
    let target = File::create(to)?;
    clawk_portable::copy_sparse(source, &target)?;
    seal(&target)
}
