//! The folder in which one log's writer keeps old contents.
//!
//! Small files and single blocks go into one pack. Other files are kept as files of their own.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crc32c::{crc32c, crc32c_append};

use super::contents::read_at;
use super::place::copy_contents;
use super::state::{Extent, pack_name};
use super::{BLOCK, KEPT};
use crate::journal::{Log, sync_folder};
use crate::name::Name;
use crate::pinned::Pinned;
use crate::stat::Stat;
use crate::sys;

pub struct Store {
    path: PathBuf,
    folder: Pinned,
    log: u64,
    file_count: u64,
    pack: Option<File>,
    pack_len: u64,
    /// What has been written since the last sync.
    unsynced: Vec<Name>,
    has_new_names: bool,
}

/// The checksum of `file`, unless it is longer than `limit`.
pub fn checksum(file: &Pinned, limit: u64) -> io::Result<Option<u32>> {
    if file.stat.size > limit {
        return Ok(None);
    }
    let input = File::from(file.open(false)?);
    let mut sum = 0;
    for block in 0..file.stat.size.div_ceil(BLOCK) {
        let len = BLOCK.min(file.stat.size - block * BLOCK);
        sum = crc32c_append(sum, &read_at(&input, block * BLOCK, len)?);
    }
    Ok(Some(sum))
}

/// What a job has found out about a large file, and has copied of it.
pub struct Prepared {
    /// The file as it was before that.
    pub stat: Stat,
    pub checksum: Option<u32>,
    copy: Option<Draft>,
}

/// A copy in the store that is removed again, unless it is [adopted](Store::adopt).
struct Draft {
    folder: Pinned,
    name: Option<Name>,
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = self.name.as_ref().map(|name| self.folder.remove(name, false));
    }
}

impl Store {
    /// A job that sums `file` up to `limit`, and copies it if asked. What it cannot do is left to
    /// the request, which then also has the error.
    pub fn prepare(
        &mut self,
        file: Pinned,
        limit: u64,
        copies: bool,
    ) -> impl FnOnce() -> Prepared + Send + use<> {
        let name = self.next_name().ok().filter(|_| copies);
        let draft = Draft { folder: self.folder.clone(), name };
        move || {
            let copy = |name: &Name| -> io::Result<()> {
                if sys::clone_file(file.open(false)?, &draft.folder.fd, name).is_ok() {
                    return Ok(());
                }
                copy_contents(&file, &draft.folder.create(name, 0o600)?.into())
            };
            let is_copied = draft.name.as_ref().is_some_and(|name| copy(name).is_ok());
            let checksum = checksum(&file, limit).ok().flatten();
            Prepared { stat: file.stat, checksum, copy: is_copied.then_some(draft) }
        }
    }

    /// Keeps the copy that was prepared, if there is one.
    pub fn adopt(&mut self, prepared: &mut Prepared) -> Option<Name> {
        let name = prepared.copy.take()?.name.take()?;
        self.unsynced.push(name.clone());
        self.has_new_names = true;
        Some(name)
    }

    /// Whether [`link`](Self::link) could take `file`.
    pub fn can_link(&self, file: &Pinned) -> bool {
        file.stat.links == 1 && file.stat.identity.device == self.folder.stat.identity.device
    }

    /// A job that makes [`sync`](Self::sync) quick, unless that is quick anyway.
    pub fn write_out(&self) -> Option<impl FnOnce() -> crate::Result<()> + Send + use<>> {
        let pack = pack_name(self.log).ok()?;
        let copies: Vec<_> = self.unsynced.iter().filter(|&name| *name != pack).cloned().collect();
        let folder = self.folder.clone();
        let sync = move |name| rustix::fs::fsync(folder.pin(&name)?.open(false)?);
        (!copies.is_empty()).then_some(move || copies.into_iter().try_for_each(sync))
    }

    pub fn beside(log: &Log) -> io::Result<Self> {
        let path = log.folder.join(KEPT);
        fs::create_dir_all(&path)?;
        Ok(Self {
            folder: Pinned::root(&path)?,
            path,
            log: log.number,
            file_count: 0,
            pack: None,
            pack_len: 0,
            unsynced: Vec::new(),
            has_new_names: false,
        })
    }

    fn next_name(&mut self) -> io::Result<Name> {
        self.file_count += 1;
        self.has_new_names = true;
        Ok(Name::new(format!("{}.{}", self.log, self.file_count).as_bytes())?)
    }

    /// Takes `file` itself, which takes no room. It fails across filesystems.
    pub fn link(&mut self, file: &Pinned) -> io::Result<Name> {
        let name = self.next_name()?;
        sys::link(&file.fd, &self.folder.fd, &name)?;
        Ok(name)
    }

    /// Makes a copy that shares its blocks with `file`. It fails on most filesystems.
    pub fn reflink(&mut self, file: &Pinned) -> io::Result<Name> {
        let name = self.next_name()?;
        sys::clone_file(file.open(false)?, &self.folder.fd, &name)?;
        self.unsynced.push(name.clone());
        Ok(name)
    }

    pub fn copy(&mut self, file: &Pinned) -> io::Result<Name> {
        let name = self.next_name()?;
        let copy = self.folder.create(&name, 0o600)?.into();
        copy_contents(file, &copy).inspect_err(|_| self.remove(&name))?;
        self.unsynced.push(name.clone());
        Ok(name)
    }

    /// For a file that no record has come to name.
    pub fn remove(&mut self, name: &Name) {
        self.unsynced.retain(|other| other != name);
        let _ = self.folder.remove(name, false);
    }

    pub fn pack(&mut self, bytes: &[u8]) -> io::Result<Extent> {
        let name = pack_name(self.log)?;
        let pack = match &self.pack {
            Some(pack) => pack,
            None => {
                self.has_new_names = true;
                self.pack.insert(self.folder.create(&name, 0o600)?.into())
            }
        };
        let start = self.pack_len;
        pack.write_all_at(bytes, start).inspect_err(|_| _ = pack.set_len(start))?;
        self.pack_len += bytes.len() as u64;
        if self.unsynced.last() != Some(&name) {
            self.unsynced.push(name);
        }
        Ok(Extent { log: self.log, start, len: bytes.len() as u64, checksum: crc32c(bytes) })
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.unsynced.sort_unstable();
        self.unsynced.dedup();
        while let Some(name) = self.unsynced.last() {
            clawk_portable::sync_in_order(&File::from(self.folder.pin(name)?.open(false)?))?;
            self.unsynced.pop();
        }
        if self.has_new_names {
            sync_folder(&self.path)?;
            self.has_new_names = false;
        }
        Ok(())
    }
}
