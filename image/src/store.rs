//! The cache's index: which folder each source became, and who is making it.
//!
//! `refs/<key>` holds the id of a folder in `images/` or `kernels/`. `locks/<key>` is held while
//! that folder is made.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::digest::short_hash;
use crate::error::At;
use crate::folder;
use crate::hold::Hold;
use crate::progress::{Progress, Task};
use crate::scratch::{self, Scratch};

const VERSION: u32 = 1;

/// What the store holds.
pub(crate) trait Stored: Sized {
    /// The folder that holds all of this kind.
    const FOLDER: &str;
    const NOUN: &str;

    fn load(folder: PathBuf) -> Result<Self>;
    fn stored_id(&self) -> &str;
    fn place(&self) -> (&Path, &Hold);
}

/// Identifies a source without reading it.
pub(crate) struct Key(String);

impl Key {
    pub fn named(kind: &str, name: &str) -> Self {
        Self(format!("{kind}-{}", short_hash(name)))
    }

    /// The change time catches a rewrite that restores the size and the modification time.
    pub fn file(file: &Metadata) -> Self {
        Self(format!(
            "file-{:x}-{:x}-{:x}-{:x}.{:x}-{:x}.{:x}",
            file.dev(),
            file.ino(),
            file.size(),
            file.mtime(),
            file.mtime_nsec(),
            file.ctime(),
            file.ctime_nsec(),
        ))
    }
}

#[derive(Serialize, Deserialize)]
struct Ref {
    version: u32,
    id: String,
    /// The source as the user named it.
    name: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Store {
    root: PathBuf,
}

impl Store {
    pub fn new(root: PathBuf) -> Self {
        // Host programs run in other working directories, and are handed these paths.
        Self { root: std::path::absolute(&root).unwrap_or(root) }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn folder_for<T: Stored>(&self) -> PathBuf {
        self.root.join(T::FOLDER)
    }

    /// Layers as they were downloaded, named by their digests.
    pub fn layers(&self) -> PathBuf {
        self.root.join("layers")
    }

    fn refs<T: Stored>(&self) -> PathBuf {
        self.root.join("refs").join(T::FOLDER)
    }

    /// Only reads, so it works in a read-only cache. Anything damaged counts as missing.
    pub fn find<T: Stored>(&self, key: &Key) -> Option<T> {
        T::load(self.folder_for::<T>().join(read_ref(&self.refs::<T>().join(&key.0))?.id)).ok()
    }

    /// Returns what `key` leads to. If there is nothing, one process calls `make` on the folder
    /// while the others wait for it.
    pub fn find_or_make<T: Stored>(
        &self,
        key: &Key,
        name: &str,
        progress: &dyn Progress,
        make: impl FnOnce(&Path) -> Result<T>,
    ) -> Result<T> {
        if let Some(found) = self.find(key) {
            return Ok(found);
        }
        let _lock = self.lock::<T>(key, name, progress)?;
        if let Some(found) = self.find(key) {
            return Ok(found);
        }
        self.record(key, name, make(&self.folder_for::<T>())?)
    }

    /// Calls `make` whether or not `key` leads to something.
    pub fn remake<T: Stored>(
        &self,
        key: &Key,
        name: &str,
        progress: &dyn Progress,
        make: impl FnOnce(&Path) -> Result<T>,
    ) -> Result<T> {
        let _lock = self.lock::<T>(key, name, progress)?;
        self.record(key, name, make(&self.folder_for::<T>())?)
    }

    fn lock<T: Stored>(&self, key: &Key, name: &str, progress: &dyn Progress) -> Result<File> {
        let folder = self.root.join("locks").join(T::FOLDER);
        fs::create_dir_all(&folder).at("write to the cache at", &self.root)?;
        let path = folder.join(&key.0);
        let file = File::create(&path).at("write to the cache at", &self.root)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                let waiting = format!("Waiting for another process to prepare {} {name}", T::NOUN);
                let _task = Task::start(progress, &waiting, None);
                file.lock().at("lock", &path)?;
            }
            Err(TryLockError::Error(cause)) => return Err(cause).at("lock", &path),
        }
        Ok(file)
    }

    fn record<T: Stored>(&self, key: &Key, name: &str, made: T) -> Result<T> {
        let scratch = Scratch::new(&self.refs::<T>())?;
        let draft = scratch.join("ref");
        let path = self.refs::<T>().join(&key.0);
        let entry = Ref { version: VERSION, id: made.stored_id().into(), name: name.into() };
        let json = serde_json::to_vec(&entry).map_err(io::Error::from).at("write", &path)?;
        folder::write_file(&draft, &json)?;
        fs::rename(&draft, &path).at("write", &path)?;
        Ok(made)
    }

    /// Everything of one kind, in the order of its ids.
    pub fn list<T: Stored>(&self) -> Result<Vec<T>> {
        Ok(children(&self.folder_for::<T>())?.into_iter().filter_map(|p| T::load(p).ok()).collect())
    }

    /// The refs that lead to `stored`, with their paths.
    fn refs_to<T: Stored>(&self, stored: &T) -> Result<impl Iterator<Item = (PathBuf, Ref)>> {
        let refs = children(&self.refs::<T>())?.into_iter();
        let refs = refs.filter_map(|path| read_ref(&path).map(|entry| (path, entry)));
        Ok(refs.filter(|(_, entry)| entry.id == stored.stored_id()))
    }

    pub fn names<T: Stored>(&self, stored: &T) -> Result<Vec<String>> {
        let names: BTreeSet<_> = self.refs_to(stored)?.map(|(_, entry)| entry.name).collect();
        Ok(Vec::from_iter(names))
    }

    pub fn has_key_of_kind<T: Stored>(&self, stored: &T, kind: &str) -> Result<bool> {
        let start = self.refs::<T>().join(format!("{kind}-"));
        let start = start.as_os_str().as_encoded_bytes();
        Ok(self
            .refs_to(stored)?
            .any(|(path, _)| path.as_os_str().as_encoded_bytes().starts_with(start)))
    }

    /// Makes `key` lead nowhere, and says whether it led somewhere.
    pub fn forget<T: Stored>(&self, key: &Key) -> Result<bool> {
        let path = self.refs::<T>().join(&key.0);
        let was_there = path.exists();
        unless_gone(fs::remove_file(&path)).at("remove", &path).map(|()| was_there)
    }

    /// Says whether it was removed, which it is not if it has another holder or is not ours.
    pub fn remove<T: Stored>(&self, stored: &T) -> Result<bool> {
        let (folder, hold) = stored.place();
        if folder != self.folder_for::<T>().join(stored.stored_id()) {
            return Ok(false);
        }
        if hold.alone(|| unless_gone(scratch::discard(folder))).at("remove", folder)?.is_none() {
            return Ok(false);
        }
        for (path, _) in self.refs_to(stored)? {
            unless_gone(fs::remove_file(&path)).at("remove", &path)?;
        }
        Ok(true)
    }

    pub fn layer_files(&self) -> Result<Vec<PathBuf>> {
        let is_layer = |path: &PathBuf| {
            path.file_name().and_then(|name| name.to_str()).is_some_and(folder::is_id)
        };
        Ok(children(&self.layers())?.into_iter().filter(is_layer).collect())
    }

    /// A pull holds its layers open, so this cannot disturb one.
    pub fn remove_layers(&self) -> Result<()> {
        let remove = |path| unless_gone(fs::remove_file(path)).at("remove", path);
        self.layer_files()?.iter().try_for_each(remove)
    }
}

pub(crate) fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    result
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn read_ref(path: &Path) -> Option<Ref> {
    let entry: Ref = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    (entry.version == VERSION && folder::is_id(&entry.id)).then_some(entry)
}

fn children(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = match fs::read_dir(folder) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => entries.at("read", folder)?.flatten().map(|entry| entry.path()).collect(),
    };
    paths.sort();
    Ok(paths)
}
