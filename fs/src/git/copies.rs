//! The guest's own copies of guarded files, which lie over the host's.
//!
//! They are kept outside every export, under the identity of the folder that they appear in, so
//! they follow it when it is renamed. `own/NAME` is the guest's file, and `base/NAME` records the
//! host's file that it hides. A base alone means that the guest has removed the name. `label`
//! holds the path that the folder had.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::fs::{renameat, symlinkat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::MAX_TEXT;
use super::config::Config;
use super::harmless::HostFile;
use crate::hidden::Pattern;
use crate::name::Name;
use crate::pinned::{Pinned, fill};
use crate::stat::{FILE, SET_ID, SYMLINK, Stat, Time};
use crate::{Result, errno, sys};

/// The version of this layout, as the name of the folder that holds it.
const VERSION: &str = "v1";
const LABEL: &str = "label";
const TEMPORARY: &str = "clawk-git-";
/// A hook may be a whole program.
pub(super) const MAX_COPY: u64 = 128 << 20;

/// What the guest finds under a name.
pub enum View {
    /// Whatever the host has there.
    Host,
    /// Its own file, of the same name, in this folder.
    Own(Pinned),
    /// Nothing, though the host has something.
    Removed,
}

type Stamp = Option<(u64, u64, Time)>;

fn stamp(stat: Option<Stat>) -> Stamp {
    stat.map(|stat| (stat.identity.inode, stat.size, stat.modified))
}

#[derive(Serialize, Deserialize)]
struct Base {
    stamp: Stamp,
    /// The text of a config, to tell later what the host has changed.
    text: Vec<u8>,
    /// The host's file holds only what was passed on from the guest's.
    published: bool,
}

impl Base {
    /// Whether the host still has that file. A rollback brings a hook back under another inode.
    fn describes(&self, host: Option<Stat>) -> bool {
        let without_inode = |stamp: Stamp| stamp.map(|(_, size, modified)| (size, modified));
        let host = stamp(host);
        host == self.stamp
            || self.text.is_empty() && without_inode(host) == without_inode(self.stamp)
    }
}

#[derive(Default)]
pub struct Copies {
    store: Option<PathBuf>,
    /// The store, when none was given.
    temporary: Option<TempDir>,
    /// The folders that have anything in the store, so that others cost no system call.
    keys: HashSet<String>,
}

/// Leaves out the device, whose number may change when the host restarts.
pub(super) fn key(folder: &Pinned) -> String {
    let identity = folder.stat.identity;
    format!("{:x}-{:x}-{:x}", identity.inode, identity.birth.seconds, identity.birth.nanos)
}

impl Copies {
    /// Matches the stores that are made when none is given.
    pub fn temporary_stores() -> Option<Pattern> {
        Pattern::parse(&std::env::temp_dir().canonicalize().ok()?, &format!("/{TEMPORARY}*")).ok()
    }

    pub fn temporary_folder() -> std::io::Result<TempDir> {
        TempDir::with_prefix(TEMPORARY)
    }

    pub fn kept_in(folder: &Path) -> Self {
        let store = folder.join(VERSION);
        let entries = store.read_dir().into_iter().flatten().flatten();
        let keys = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        Self { store: Some(store), temporary: None, keys }
    }

    fn store_folder(&self, folder: &Pinned) -> Option<PathBuf> {
        let store = self.store.as_ref().filter(|_| !self.keys.is_empty())?;
        let key = key(folder);
        self.keys.contains(&key).then(|| store.join(key))
    }

    fn make_store_folder(&mut self, folder: &Pinned) -> Result<PathBuf> {
        if self.store.is_none() {
            let temporary = Self::temporary_folder().map_err(errno)?;
            self.store = Some(self.temporary.insert(temporary).path().join(VERSION));
        }
        self.keys.insert(key(folder));
        let store_folder = self.store_folder(folder).ok_or(Errno::IO)?;
        for part in ["own", "base"] {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(store_folder.join(part))
                .map_err(errno)?;
        }
        Ok(store_folder)
    }

    /// Notes the `path` of the folder that has this `key`, if anything is kept for that.
    pub(super) fn label(&self, key: &str, path: &Path) {
        let Some(store) = self.store.as_ref().filter(|_| self.keys.contains(key)) else { return };
        let file = store.join(key).join(LABEL);
        let path = path.as_os_str().as_bytes();
        if !fs::read(&file).is_ok_and(|old| old == path) {
            // Without it, the folder is searched for.
            let _ = fs::write(file, path);
        }
    }

    /// Labels `folder`, which is at `path`.
    pub fn label_folder(&self, folder: &Pinned, path: &Path) {
        self.label(&key(folder), path);
    }

    /// The path of each folder that anything is kept for, where that is known.
    pub(super) fn labels(&self) -> impl Iterator<Item = Option<PathBuf>> {
        self.keys.iter().map(|key| {
            let bytes = fs::read(self.store.as_ref()?.join(key).join(LABEL)).ok()?;
            Some(OsString::from_vec(bytes).into())
        })
    }

    /// Has what is kept for each folder belong to the one that `find` gives for its label, with that
    /// one's path. The rest is deleted.
    pub(super) fn relocate(
        self,
        find: impl Fn(&Path) -> Option<(Pinned, PathBuf)>,
    ) -> std::io::Result<()> {
        let Some(store) = self.store.as_ref().filter(|_| !self.keys.is_empty()) else {
            return Ok(());
        };
        let labels: Vec<_> = self.keys.iter().zip(self.labels()).collect();
        // A new key may be another's old one.
        let old = TempDir::new_in(store.parent().unwrap_or(store))?;
        fs::rename(store, old.path())?;
        fs::create_dir(store)?;
        for (old_key, label) in labels {
            let Some((folder, path)) = label.and_then(|label| find(&label)) else { continue };
            let place = store.join(key(&folder));
            if !place.exists() {
                fs::rename(old.path().join(old_key), &place)?;
                fs::write(place.join(LABEL), path.as_os_str().as_bytes())?;
            }
        }
        Ok(())
    }

    /// Gives each label that is missing an empty path, so that nobody searches for it again.
    pub(super) fn give_up_labelling(&self) {
        for (key, _) in self.keys.iter().zip(self.labels()).filter(|(_, label)| label.is_none()) {
            self.label(key, Path::new(""));
        }
    }

    /// The names in `folder` at which the guest does not see the host's file, each with the folder
    /// that would hold its own. Unlike [`view`](Self::view), this changes nothing.
    pub(super) fn standing(&self, folder: &Pinned) -> Result<Vec<(Name, Pinned)>> {
        let Some(store_folder) = self.store_folder(folder) else { return Ok(Vec::new()) };
        let mut standing = Vec::new();
        for name in Pinned::root(&store_folder.join("base"))?.names()? {
            let host = folder.find(&name)?;
            if self.base(folder, &name).is_some_and(|base| base.describes(host)) {
                standing.push((name, self.own_folder(folder)?));
            }
        }
        Ok(standing)
    }

    fn base_path(&self, folder: &Pinned, name: &Name) -> Option<PathBuf> {
        Some(self.store_folder(folder)?.join("base").join(OsStr::from_bytes(name.as_bytes())))
    }

    fn base(&self, folder: &Pinned, name: &Name) -> Option<Base> {
        postcard::from_bytes(&fs::read(self.base_path(folder, name)?).ok()?).ok()
    }

    /// Records the host's file as it is now.
    fn set_base(&self, folder: &Pinned, name: &Name, published: bool) -> Result<Base> {
        let has_text =
            published || is_config(name) || matches!(name.as_bytes(), b".git" | b"gitdir");
        let file = folder.pin(name).ok();
        let text = file.as_ref().filter(|_| has_text).and_then(|file| file.contents(MAX_TEXT).ok());
        let stamp = stamp(file.map(|file| file.stat));
        let base = Base { stamp, text: text.unwrap_or_default(), published };
        let (store_folder, path) =
            self.store_folder(folder).zip(self.base_path(folder, name)).ok_or(Errno::IO)?;
        let draft = store_folder.join("draft");
        let bytes = postcard::to_stdvec(&base).or(Err(Errno::IO))?;
        fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, path)).map_err(errno)?;
        Ok(base)
    }

    fn own_folder(&self, folder: &Pinned) -> Result<Pinned> {
        Pinned::root(&self.store_folder(folder).ok_or(Errno::NOENT)?.join("own"))
    }

    /// If the host has changed its file, that wins: key by key in a config, and otherwise whole.
    pub fn view(&self, folder: &Pinned, name: &Name) -> Result<View> {
        let Some(base) = self.base(folder, name) else { return Ok(View::Host) };
        let own = self.own_folder(folder)?;
        let host = folder.find(name)?;
        if !base.describes(host) {
            let mergeable = is_config(name) && host.is_some_and(|stat| stat.kind() == FILE);
            if !mergeable || self.merge(folder, &own, name, &base).is_none() {
                self.discard(folder, name)?;
                return Ok(View::Host);
            }
        }
        Ok(match (own.find(name)?, host) {
            (Some(_), _) => View::Own(own),
            (None, Some(_)) => View::Removed,
            (None, None) => View::Host,
        })
    }

    fn merge(&self, folder: &Pinned, own: &Pinned, name: &Name, old: &Base) -> Option<()> {
        let copy = own.pin(name).ok()?;
        let mut config = Config::parse(&copy.contents(MAX_TEXT).ok()?)?;
        let new = Config::parse(&self.set_base(folder, name, false).ok()?.text)?;
        for (key, values) in Config::parse(&old.text)?.changes_to(&new) {
            config.set(&key, &values);
        }
        config.drop_what_old_gits_refuse();
        fill(copy.open(true).ok()?, &config.text()).ok()
    }

    /// The names of the guest's own files in `folder`.
    pub fn names(&self, folder: &Pinned) -> Result<Vec<Name>> {
        self.store_folder(folder).map_or(Ok(Vec::new()), |_| self.own_folder(folder)?.names())
    }

    /// Hides whatever the host has under `name`, and returns the folder for the guest's own.
    pub fn cover(&mut self, folder: &Pinned, name: &Name) -> Result<Pinned> {
        self.make_store_folder(folder)?;
        if self.base(folder, name).is_none() {
            self.set_base(folder, name, false)?;
        }
        self.own_folder(folder)
    }

    /// Makes a copy of `source` the guest's own `name` in `folder`.
    pub fn put(&mut self, folder: &Pinned, name: &Name, source: &Pinned) -> Result<Stat> {
        let store_folder = Pinned::root(&self.make_store_folder(folder)?)?;
        let draft = Name::new(b"copy")?;
        let _ = store_folder.remove(&draft, false);
        if source.stat.kind() == SYMLINK {
            symlinkat(sys::read_link(&source.fd)?, &store_folder.fd, draft.as_bytes())?;
        } else {
            let contents = source.contents(MAX_COPY)?;
            fill(store_folder.create(&draft, 0o600)?, &contents)?;
        }
        store_folder.pin(&draft)?.copy_metadata_of(&source.stat)?;
        let own = self.cover(folder, name)?;
        renameat(&store_folder.fd, draft.as_bytes(), &own.fd, name.as_bytes())?;
        own.stat_of(name)
    }

    /// Removes `name` for the guest. The host's file goes too only if it was the guest's doing.
    pub fn remove(&mut self, folder: &Pinned, name: &Name) -> Result<()> {
        let own = self.cover(folder, name)?;
        match self.base(folder, name) {
            Some(Base { published: true, .. }) => folder.remove(name, false)?,
            Some(Base { stamp: Some(_), .. }) => return remove_if_there(&own, name),
            _ => {}
        }
        self.discard(folder, name)
    }

    /// Lets the guest see the host's `name` again.
    pub fn discard(&self, folder: &Pinned, name: &Name) -> Result<()> {
        remove_if_there(&self.own_folder(folder)?, name)?;
        fs::remove_file(self.base_path(folder, name).ok_or(Errno::IO)?).map_err(errno)
    }

    /// Drops what was kept for `folder`, which is gone.
    pub fn discard_all(&mut self, folder: &Pinned) {
        if let Some(store_folder) = self.store_folder(folder) {
            self.keys.remove(&key(folder));
            // What is left over is out of the guest's sight, and only takes up room.
            let _ = fs::remove_dir_all(store_folder);
        }
    }

    /// Replaces the host's `name` with what `update` makes of it and of the guest's copy. That is
    /// done under git's own lock, which is named `lock`.
    pub fn publish(
        &self,
        folder: &Pinned,
        [name, lock]: [&Name; 2],
        update: impl FnOnce(&HostFile<'_>, &[u8]) -> Option<Vec<u8>>,
    ) -> Result<()> {
        let View::Own(own) = self.view(folder, name)? else { return Ok(()) };
        let base = self.base(folder, name).ok_or(Errno::IO)?;
        let is_new = base.published || base.stamp.is_none();
        let guest = own.pin(name)?.contents(MAX_TEXT)?;
        let Some(text) = update(&HostFile { text: &base.text, is_new }, &guest) else {
            return Ok(());
        };
        let draft = folder.create(lock, 0o666)?;
        let replace = || {
            let host = folder.find(name)?;
            let is_plain = |stat: Stat| stat.kind() == FILE && stat.size == base.text.len() as u64;
            if stamp(host) != base.stamp || !host.is_none_or(is_plain) {
                return Err(Errno::BUSY);
            }
            host.map_or(Ok(()), |host| sys::set_permissions(&draft, host.permissions & !SET_ID))?;
            fill(draft, &text)?;
            renameat(&folder.fd, lock.as_bytes(), &folder.fd, name.as_bytes())
        };
        replace().inspect_err(|_| _ = folder.remove(lock, false))?;
        self.set_base(folder, name, is_new).map(drop)
    }
}

fn is_config(name: &Name) -> bool {
    matches!(name.as_bytes(), b"config" | b"config.worktree")
}

fn remove_if_there(folder: &Pinned, name: &Name) -> Result<()> {
    folder
        .remove(name, false)
        .or_else(|error| if error == Errno::NOENT { Ok(()) } else { Err(error) })
}
