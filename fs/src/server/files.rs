//! Opening, reading and writing.
//!
//! The guest's file handles carry no state. All opens of a node share one host descriptor.

use std::io;
use std::os::fd::AsFd;

use clawk_devices::{Reader, Writer};
use rustix::fs::{self, SeekFrom};
use rustix::io::Errno;

use super::Server;
use super::attributes::safe_permissions;
use super::entries::undo_umask;
use super::gate::Act;
use crate::abi::{self, EntryOut, OpenOut};
use crate::descriptors::Held;
use crate::name::Name;
use crate::nodes::{Link, NodeId, ROOT};
use crate::pinned::Pinned;
use crate::stat::FILE;
use crate::undo::Recorder;
use crate::{Result, errno, sys};

/// The most that one request copies, so that other requests get their turn.
const MAX_COPY: usize = 64 << 20;

/// A file that is only written bypasses the guest's cache. That saves a copy, and the request for
/// `security.capability` that comes before a cached write.
fn opened(flags: u32, keep_cache: bool) -> OpenOut {
    let direct = if flags & abi::O_ACCMODE == abi::O_WRONLY { abi::FOPEN_DIRECT_IO } else { 0 };
    let keep = if keep_cache { abi::FOPEN_KEEP_CACHE } else { 0 };
    OpenOut { open_flags: direct | keep, ..Default::default() }
}

/// Repeats `step` from `offset` on, until it moves nothing. A failure counts only if it is first.
fn transfer(offset: u64, mut step: impl FnMut(u64) -> io::Result<usize>) -> Result<usize> {
    let mut done = 0;
    loop {
        match step(offset.saturating_add(done as u64)) {
            Ok(0) => return Ok(done),
            Ok(moved) => done += moved,
            Err(_) if done > 0 => return Ok(done),
            Err(error) => return Err(errno(error)),
        }
    }
}

impl Server {
    /// The descriptor of the regular file `id`, which is opened if need be.
    pub(super) fn descriptor(&mut self, id: NodeId, writable: bool) -> Result<sys::Handle> {
        let held = self.descriptors.get(id);
        if let Some(held) = held.filter(|held| held.writable || !writable) {
            return Ok(held.file.clone());
        }
        let is_new = held.is_none();
        let file = sys::Handle::from(self.pin(id)?.open(writable)?);
        if self.nodes.get(id)?.opens > 0 {
            if is_new {
                self.make_room()?;
            }
            self.descriptors.insert(id, Held { file: file.clone(), writable });
        }
        Ok(file)
    }

    fn make_room(&mut self) -> Result<()> {
        let has_name = |id| self.nodes.get(id).is_ok_and(|node| !node.links().is_empty());
        self.descriptors.make_room(has_name)
    }

    pub fn open(&mut self, id: NodeId, flags: u32, pid: u32) -> Result<OpenOut> {
        let node = self.nodes.get_mut(id)?;
        node.opens = node.opens.saturating_add(1);
        let outcome = self.open_counted(id, flags, pid);
        if outcome.is_err() {
            self.release(id)?;
        }
        outcome
    }

    fn open_counted(&mut self, id: NodeId, flags: u32, pid: u32) -> Result<OpenOut> {
        let file = if flags & (abi::O_ACCMODE | abi::O_TRUNC) != 0 {
            self.admit_writer(id, (flags & abi::O_TRUNC != 0).then_some(0..u64::MAX))?
        } else {
            self.descriptor(id, false).and_then(|_| self.pin(id))?
        };
        // The host may have changed the file so lately that the guest has not replayed it. New
        // contents under the old size would be a mix, so `ESTALE` has the guest look again.
        let node = self.nodes.get(id)?;
        let is_replaced = node.links().is_empty() && node.stat.links > 0;
        let is_in_flux = node.links().iter().any(|link| self.replay.owes_write(link));
        let is_current = file.stat.has_contents_of(&node.stat) && !is_replaced && !is_in_flux;
        let is_retry = self.retries.includes(pid);
        if !is_current && !is_retry && self.replay.is_active() {
            return Err(Errno::STALE);
        }
        self.retries.end(pid);
        if flags & abi::O_TRUNC != 0 {
            fs::ftruncate(&file.fd, 0)?;
        }
        let mut reply = opened(flags, is_current && !is_retry && self.is_watched(id));
        // Replies about the size may still cross. A read that bypasses the cache does not go by it.
        if is_in_flux && flags & abi::O_ACCMODE == 0 {
            reply.open_flags |= abi::FOPEN_DIRECT_IO;
        }
        Ok(reply)
    }

    pub fn release(&mut self, id: NodeId) -> Result<()> {
        let node = self.nodes.get_mut(id)?;
        node.opens = node.opens.saturating_sub(1);
        if node.opens == 0 {
            if self.descriptors.get(id).is_some_and(|held| held.writable) {
                self.own_changes.closed = Some(id);
                self.recorder.iter_mut().for_each(Recorder::settle);
            }
            self.descriptors.close(id);
        }
        Ok(())
    }

    pub fn create(&mut self, link: &Link, create: &abi::CreateIn) -> Result<(EntryOut, OpenOut)> {
        let entry = self.admit_entry(link, Act::Write)?;
        self.make_room()?;
        let permissions = safe_permissions(create.mode, false);
        let made = self
            .destination(&entry, FILE)
            .and_then(|folder| folder.wrap(folder.create(&link.name, permissions)?));
        let file = match made {
            // The host made it first. The guest must look again, and judge the caller's rights.
            Err(Errno::EXIST) if create.flags & abi::O_EXCL == 0 => return Err(Errno::STALE),
            outcome => outcome?,
        };
        self.own_new_entry(link)?;
        let entry = self.enter(entry.folder.export, link, undo_umask(&file, permissions)?)?;
        Ok((entry, self.hold_new(entry.node, file, create.flags)?))
    }

    pub fn create_unnamed(
        &mut self,
        folder: NodeId,
        create: &abi::CreateIn,
    ) -> Result<(EntryOut, OpenOut)> {
        let owner = self.creator(folder);
        // It is judged as a file of any name would be, and again if it is given a name.
        let folder = self.admit_entry(&Link { folder, name: Name::new(b"#")? }, Act::Write)?.folder;
        self.make_room()?;
        let file = folder.host.wrap(folder.host.insist(|| sys::unnamed_file(&folder.host.fd))?)?;
        let stat = undo_umask(&file, safe_permissions(create.mode, false))?;
        let node = self.nodes.remember(folder.export, stat)?;
        self.nodes.retire(node);
        self.set_owner(node, owner)?;
        // The guest's kernel takes one link away from what it is told (`d_tmpfile`).
        let attr = abi::Attr { nlink: 1, ..self.leased_attr(node)?.0 };
        let entry = EntryOut { node, attr, ..Default::default() };
        Ok((entry, self.hold_new(node, file, create.flags)?))
    }

    fn hold_new(&mut self, id: NodeId, file: Pinned, flags: u32) -> Result<OpenOut> {
        self.nodes.get_mut(id)?.opens = 1;
        self.descriptors.insert(id, Held { file: file.fd, writable: true });
        Ok(opened(flags, false))
    }

    pub fn read(&mut self, id: NodeId, read: &abi::IoIn, output: &mut Writer<'_>) -> Result<()> {
        let file = self.descriptor(id, false)?;
        if output.remaining() > read.size as usize {
            // Only `/dev/fuse` offers more room than it asks to have filled.
            let mut data = vec![0; (read.size as usize).min(MAX_COPY)];
            let len = rustix::io::pread(&file, &mut data, read.offset)?;
            data.truncate(len);
            return io::Write::write_all(output, &data).map_err(errno);
        }
        transfer(read.offset, |offset| match output.remaining() {
            0 => Ok(0),
            _ => output.read_from_file(file.as_fd(), offset),
        })
        .map(drop)
    }

    pub fn write(&mut self, id: NodeId, write: &abi::IoIn, mut data: Reader<'_>) -> Result<usize> {
        // The host may have appended too, since the guest last heard of the size.
        let appends = write.flags & abi::O_APPEND != 0 && write.io_flags & abi::WRITE_CACHE == 0;
        let start = if appends { u64::MAX } else { write.offset };
        let file = self.admit_contents(id, start..start.saturating_add(write.size.into()))?;
        let offset = if appends { file.stat.size } else { write.offset };
        transfer(offset, |offset| match data.remaining() {
            0 => Ok(0),
            _ => data.write_to_file(file.fd.as_fd(), offset),
        })
    }

    /// The journal comes first, so that what the guest has overwritten lasts as long as its writes.
    pub fn sync(&mut self, id: NodeId) -> Result<()> {
        let request = self.deferrable.unwrap_or_default();
        let ended = self.job_counter();
        // What fails there fails again in the journal's own sync.
        self.syncs
            .result((request, true), ended.as_ref(), || self.recorder.as_ref()?.write_out())?;
        self.sync_journal()?;
        if id == ROOT {
            return Ok(());
        }
        let file = if self.nodes.get(id)?.stat.is_folder() {
            let folder = self.folder(id)?.host;
            folder.insist(|| sys::reopen(&folder.fd, false))?.into()
        } else {
            self.descriptor(id, false)?
        };
        let sync = move || fs::fsync(&file);
        let done = self.syncs.result((request, false), ended.as_ref(), || Some(sync.clone()))?;
        done.unwrap_or_else(sync)
    }

    pub fn allocate(&mut self, id: NodeId, range: &abi::FallocateIn) -> Result<()> {
        let lost = match range.mode & !abi::FALLOC_KEEP_SIZE {
            0 => 0..0,
            abi::FALLOC_PUNCH_HOLE | abi::FALLOC_ZERO_RANGE => {
                range.offset..range.offset.saturating_add(range.length)
            }
            _ => 0..u64::MAX,
        };
        sys::allocate(self.admit_contents(id, lost)?.fd, range.mode, range.offset, range.length)
    }

    pub fn seek(&mut self, id: NodeId, seek: &abi::LseekIn) -> Result<u64> {
        let position = match seek.whence {
            abi::SEEK_DATA => SeekFrom::Data(seek.offset),
            abi::SEEK_HOLE => SeekFrom::Hole(seek.offset),
            _ => return Err(Errno::INVAL),
        };
        fs::seek(self.descriptor(id, false)?, position)
    }

    pub fn copy(&mut self, id: NodeId, range: &abi::CopyRangeIn) -> Result<usize> {
        let length = usize::try_from(range.len).map_or(MAX_COPY, |len| len.min(MAX_COPY));
        let lost = range.to_offset..range.to_offset.saturating_add(length as u64);
        let to = self.admit_contents(range.to_node, lost)?.fd;
        let from = self.descriptor(id, false)?;
        sys::copy_range((from, range.offset), (to, range.to_offset), length)
    }
}
