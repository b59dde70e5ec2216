//! Reading folders.
//!
//! An entry's position is a hash of its name. A position therefore stays good while the folder
//! changes, across a snapshot, and with no handle, on any host filesystem.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use rustix::io::Errno;
use zerocopy::IntoBytes;

use super::Server;
use super::resolve::Folder;
use crate::Result;
use crate::abi::{Dirent, EntryOut};
use crate::name::Name;
use crate::nodes::{Link, NodeId, ROOT};
use crate::stat::FOLDER;

/// Enough for a walk that is this deep, or this many walks at once.
const KEPT_LISTINGS: usize = 32;
const MAX_REPLY: usize = 128 * 1024;
/// The positions before this one are those of `.` and `..`.
const FIRST_POSITION: u64 = 3;

type Listing = Arc<[(u64, Name)]>;

/// The folders that are being read, so that a large one is not read again for each request.
#[derive(Default)]
pub struct Listings(VecDeque<(NodeId, Listing)>);

impl Listings {
    fn take(&mut self, id: NodeId) -> Option<Listing> {
        let index = self.0.iter().position(|(other, _)| *other == id)?;
        self.0.remove(index).map(|(_, listing)| listing)
    }

    fn keep(&mut self, id: NodeId, listing: Listing) {
        self.0.truncate(KEPT_LISTINGS - 1);
        self.0.push_front((id, listing));
    }
}

fn in_order(names: Vec<Name>) -> Listing {
    let place = |name: Name| {
        let mut hasher = DefaultHasher::new();
        hasher.write(name.as_bytes());
        ((hasher.finish() >> 1).max(FIRST_POSITION), name)
    };
    let mut listing: Vec<_> = names.into_iter().map(place).collect();
    listing.sort_unstable();
    listing.dedup();
    listing.into()
}

pub(super) struct Reply {
    pub bytes: Vec<u8>,
    room: usize,
    plus: bool,
}

impl Reply {
    pub fn new(room: usize, plus: bool) -> Self {
        Self { bytes: Vec::new(), room: room.min(MAX_REPLY), plus }
    }

    /// No more entries than this fit.
    pub fn capacity(&self) -> usize {
        self.room / size_of::<Dirent>()
    }

    pub fn fits(&self, name: &[u8]) -> bool {
        let entry = if self.plus { size_of::<EntryOut>() } else { 0 };
        self.bytes.len() + entry + size_of::<Dirent>() + name.len().next_multiple_of(8) <= self.room
    }

    pub fn push(&mut self, position: u64, name: &[u8], entry: &EntryOut) {
        if self.plus {
            self.bytes.extend(entry.as_bytes());
        }
        let name_len = name.len().try_into().unwrap_or(0);
        let kind = entry.attr.mode >> 12;
        self.bytes
            .extend(Dirent { ino: entry.attr.ino, next: position, name_len, kind }.as_bytes());
        self.bytes.extend(name);
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
    }
}

impl Server {
    /// The names that the guest may find in `folder`. A lookup of each has the last word.
    fn candidates(&self, folder: &Folder) -> Result<Vec<Name>> {
        let mut names = folder.host.names()?;
        names.extend(self.copies.names(&folder.host)?);
        names.extend(self.mount_points.names_in(folder.export, &folder.path).cloned());
        if self.needs_lock(folder.export, &folder.path) {
            names.push(Name::new(b"locked")?);
        }
        Ok(names)
    }

    /// Lists what comes `after` a position. With `plus`, each entry counts as looked up.
    pub fn read_folder(
        &mut self,
        id: NodeId,
        after: u64,
        room: usize,
        plus: bool,
    ) -> Result<Vec<u8>> {
        let folder = if id == ROOT { None } else { Some(self.folder(id)?) };
        let listing = match (self.listings.take(id).filter(|_| after > 0), &folder) {
            (Some(listing), _) => listing,
            (None, Some(folder)) => in_order(self.candidates(folder)?),
            (None, None) => in_order(self.exports.iter().map(|e| e.name.clone()).collect()),
        };
        let mut reply = Reply::new(room, plus);
        if let (0, Ok(node)) = (after, self.nodes.get(id)) {
            self.interests.note_listing(id, node.stat.modified);
        }

        let parent = self.nodes.get(id).ok().and_then(|node| node.links().last());
        let dots = [(1, &b"."[..], id), (2, b"..", parent.map_or(ROOT, |link| link.folder))];
        for (position, name, id) in dots {
            if position > after && reply.fits(name) {
                let mut entry = EntryOut::default();
                entry.attr.mode = FOLDER;
                entry.attr.ino =
                    self.nodes.get(id).map_or(ROOT, |node| self.inode_number(node.stat.identity));
                reply.push(position, name, &entry);
            }
        }

        let start = listing.partition_point(|(position, _)| *position <= after);
        for (position, name) in listing.iter().skip(start) {
            if !reply.fits(name.as_bytes()) {
                break;
            }
            let link = Link { folder: id, name: name.clone() };
            let found = match &folder {
                Some(folder) => self.lookup_in(folder, &link),
                None => self.lookup(&link),
            };
            match found {
                Ok(entry) if entry.node != 0 => {
                    reply.push(*position, name.as_bytes(), &entry);
                    if !plus {
                        self.nodes.forget(entry.node, 1);
                    }
                }
                Ok(_) | Err(Errno::NOENT) => {}
                // An entry that cannot be examined is still listed, as on the host.
                Err(_) => {
                    let mut entry = EntryOut::default();
                    entry.attr.ino = *position;
                    reply.push(*position, name.as_bytes(), &entry);
                }
            }
        }
        if !reply.bytes.is_empty() {
            self.listings.keep(id, listing);
        }
        Ok(reply.bytes)
    }
}
