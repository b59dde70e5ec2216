//! Replaces many changes, which nobody in the guest is listening for, with one for each folder.
//!
//! When many changes wait, init says which inodes are watched. For the others it is enough that
//! the guest's kernel forgets what it has cached, and a listing does that for a page of names at a
//! time: init reads the folder from a position of its own, and is told that each of those names
//! leads to a stand-in that has no lease.

use std::collections::{BTreeSet, HashMap, HashSet};

use rustix::io::Errno;

use super::Server;
use super::backlog::{Change, Pending, Turn};
use super::listing::Reply;
use crate::Result;
use crate::name::Name;
use crate::nodes::{Link, NodeId, ROOT};
use crate::stat::Time;

/// Where init begins to read; `clawk_guest::replay` has the same number.
const FIRST_POSITION: u64 = 1 << 62;
/// Bounds each of the two sets of names and inodes. Past it, everything counts as in the set.
const MAX_COUNT: usize = 1 << 20;

#[derive(Default)]
struct CachedFolder {
    /// Names that the guest believes to be absent.
    absent: HashSet<Name>,
    has_more: bool,
    /// Its time of modification when the guest listed it. The listing holds while that does.
    listed_at: Option<Time>,
}

/// What the guest has cached beside its nodes, and what it watches.
#[derive(Default)]
pub struct Interests {
    folders: HashMap<NodeId, CachedFolder>,
    absent_count: usize,
    /// Nodes up to this one come from a snapshot, which does not say what was cached of them.
    pub restored: NodeId,
    watched: HashSet<u64>,
}

impl Interests {
    pub fn note_absence(&mut self, link: &Link) {
        let folder = self.folders.entry(link.folder).or_default();
        if self.absent_count < MAX_COUNT {
            self.absent_count += usize::from(folder.absent.insert(link.name.clone()));
        } else {
            folder.has_more = true;
        }
    }

    pub fn note_presence(&mut self, link: &Link) {
        if let Some(folder) = self.folders.get_mut(&link.folder) {
            self.absent_count -= usize::from(folder.absent.remove(&link.name));
        }
    }

    pub fn note_listing(&mut self, folder: NodeId, modified: Time) {
        self.folders.entry(folder).or_default().listed_at = Some(modified);
    }

    pub fn forget(&mut self, folder: NodeId) {
        self.absent_count -= self.folders.remove(&folder).map_or(0, |it| it.absent.len());
    }

    /// Takes inode numbers of 8 bytes each.
    pub fn note_watched(&mut self, numbers: &[u8]) {
        if self.watched.len() < MAX_COUNT {
            self.watched.extend(numbers.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        }
    }

    fn may_be_absent(&self, link: &Link) -> bool {
        let folder = self.folders.get(&link.folder);
        link.folder <= self.restored
            || folder.is_some_and(|folder| folder.has_more || folder.absent.contains(&link.name))
    }
}

impl Server {
    /// Whether somebody in the guest would hear of a change to `id`, or see it through an open file.
    fn has_audience(&self, id: NodeId) -> bool {
        self.nodes.get(id).is_ok_and(|node| {
            node.opens > 0
                || self.interests.watched.contains(&self.inode_number(node.stat.identity))
        })
    }

    /// The names that the guest must forget in place of replaying `change`, if that is enough.
    fn stale_names(&self, change: &Change) -> Option<Vec<Link>> {
        let involved = match change {
            Change::Refreshed { .. } => return None,
            Change::Removed { was, .. } => [*was, None],
            Change::Moved { was, replaced, .. } => [*was, *replaced],
            Change::Created { .. } | Change::Written(_) | Change::Touched(_) => [None, None],
        };
        let links = change.links();
        let files = involved.into_iter().chain(links.iter().map(|link| self.nodes.child(link)));
        // A folder has things cached below it, and a file may be cached under another name.
        let is_plain = |id: NodeId| {
            let node = self.nodes.get(id);
            !self.has_audience(id) && !node.is_ok_and(|it| it.stat.is_folder() || it.stat.links > 1)
        };
        let is_unwatched = |link: &&Link| link.folder != ROOT && !self.has_audience(link.folder);
        (links.iter().all(is_unwatched) && files.flatten().all(is_plain)).then_some(())?;
        let is_cached = |link: &&Link| {
            involved != [None, None]
                || self.nodes.child(link).is_some()
                || self.interests.may_be_absent(link)
        };
        Some(links.into_iter().filter(is_cached).cloned().collect())
    }

    /// Whether the guest may keep its listing of `folder` though it is given the folder's new time.
    fn may_keep_listing(&self, folder: NodeId) -> bool {
        match self.interests.folders.get(&folder).and_then(|cached| cached.listed_at) {
            Some(time) => self.folder(folder).is_ok_and(|now| now.host.stat.modified == time),
            None => folder <= self.interests.restored,
        }
    }

    /// Regroups the changes that were waiting when init began to look for watchers.
    pub fn regroup(&mut self) {
        let mut folders = HashMap::<NodeId, (Turn, BTreeSet<Name>)>::new();
        let mut listings = HashSet::new();
        let mut regrouped = Vec::new();
        let waiting = self.replay.backlog.iter().rev().filter(|(it, _)| *it < self.replay.horizon);
        for (turn, Pending { change, .. }) in waiting {
            if self.interests.watched.len() >= MAX_COUNT {
                break;
            }
            let Some(stale) = self.stale_names(change) else { continue };
            // Replaying any one change to a folder's entries ends its cached listing.
            let ends_listing = |link: &&Link| {
                change.is_structural()
                    && listings.insert(link.folder)
                    && self.may_keep_listing(link.folder)
            };
            let links = change.links();
            if links.iter().copied().filter(ends_listing).count() > 0 {
                continue;
            }
            for (link, turn) in links.into_iter().zip(turn..) {
                let (_, names) = folders.entry(link.folder).or_insert((turn, BTreeSet::new()));
                names.extend(stale.contains(link).then(|| link.name.clone()));
            }
            regrouped.push(turn);
        }
        regrouped.into_iter().for_each(|turn| _ = self.replay.backlog.take(turn));
        for (folder, (turn, names)) in folders {
            if let Some(link) = self.nodes.get(folder).ok().and_then(|it| it.last_known_link()) {
                let change = Change::Refreshed { link: link.clone(), names: Vec::from_iter(names) };
                self.replay.backlog.insert(turn, Pending { change, is_last_try: false });
            }
        }
        self.interests.watched.clear();
    }

    /// The next page of the names that the current change has the guest forget.
    pub fn replay_listing(&mut self, folder: NodeId, after: u64, room: usize) -> Result<Vec<u8>> {
        let done = after.checked_sub(FIRST_POSITION).and_then(|done| usize::try_from(done).ok());
        let (Some(Change::Refreshed { names, .. }), Some(done)) = (self.replay.current(), done)
        else {
            return Err(Errno::INVAL);
        };
        let mut reply = Reply::new(room, true);
        let names: Vec<_> = names.iter().skip(done).take(reply.capacity()).cloned().collect();
        let mut impostor = None;
        for (position, name) in (after + 1..).zip(names) {
            let link = Link { folder, name };
            if !reply.fits(link.name.as_bytes()) {
                break;
            }
            // The guest has found a folder there since, and may be in it.
            let known = self.nodes.child(&link).and_then(|id| self.nodes.get(id).ok());
            if known.is_some_and(|node| node.stat.is_folder() && node.is_looked_up()) {
                reply.push(position, link.name.as_bytes(), &Default::default());
                continue;
            }
            let entry = match impostor {
                None => *impostor.insert(self.impostor(&link, false)?),
                Some(entry) => {
                    self.nodes.count_lookup(entry.node);
                    entry
                }
            };
            self.interests.note_presence(&link);
            reply.push(position, link.name.as_bytes(), &entry);
        }
        Ok(reply.bytes)
    }
}
