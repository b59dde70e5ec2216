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

impl Store {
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
            File::from(self.folder.pin(name)?.open(false)?).sync_data()?;
            self.unsynced.pop();
        }
        if self.has_new_names {
            sync_folder(&self.path)?;
            self.has_new_names = false;
        }
        Ok(())
    }
}
