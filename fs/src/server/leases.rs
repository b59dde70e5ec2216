//! How long the guest may believe what it is told.
//!
//! What the server would hear of a change to is leased for good, and taken back by a replay.
//! Everything else is not cached at all, which is slow but never wrong.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::io::Errno;

use super::Server;
use crate::nodes::{Link, NodeId, ROOT};
use crate::stat::Stat;
use crate::sys::{WatchId, Watcher};
use crate::{Export, Owner, Result, abi};

/// In seconds.
pub const FOR_GOOD: u64 = 365 * 24 * 60 * 60;
/// The guest could not name an entry below a longer path than this in one system call.
const MAX_WATCHED_PATH: usize = 3500;

pub struct Watches {
    watcher: Option<Watcher>,
    /// Half of the user's allowance, which leaves the rest to editors and other sandboxes.
    pub budget: usize,
    by_node: HashMap<NodeId, WatchId>,
    /// Exports that overlap have a node each for one file.
    by_watch: HashMap<WatchId, Vec<NodeId>>,
    warned: bool,
}

impl Watches {
    pub fn new(exports: &[Export]) -> Self {
        let (by_node, by_watch) = Default::default();
        let watcher =
            Watcher::new(&exports.iter().map(Export::host_folder).collect::<Vec<_>>()).ok();
        let budget = if watcher.is_some() { Watcher::limit() / 2 } else { 0 };
        Self { watcher, budget, by_node, by_watch, warned: false }
    }

    pub fn watcher(&self) -> Option<&Watcher> {
        self.watcher.as_ref()
    }

    pub fn has(&self, id: NodeId) -> bool {
        self.by_node.contains_key(&id)
    }

    pub fn nodes(&self, watch: WatchId) -> &[NodeId] {
        self.by_watch.get(&watch).map_or(&[], Vec::as_slice)
    }

    pub fn remove(&mut self, id: NodeId) {
        let Some(watch) = self.by_node.remove(&id) else { return };
        let nodes = self.by_watch.entry(watch).or_default();
        nodes.retain(|&other| other != id);
        if nodes.is_empty() {
            self.by_watch.remove(&watch);
            self.watcher.iter().for_each(|watcher| watcher.remove(watch));
        }
    }

    pub fn clear(&mut self) {
        self.by_node.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.remove(id));
    }

    fn warn(&mut self) {
        if !std::mem::replace(&mut self.warned, true) {
            tracing::warn!(
                "out of file watches, so some shared folders are slow and raise no events in the \
                 guest: {}",
                Watcher::REMEDY
            );
        }
    }
}

impl Server {
    /// Readable when the host has changed something.
    pub fn host_events(&self) -> Option<BorrowedFd<'_>> {
        self.watches.watcher().map(AsFd::as_fd)
    }

    pub(super) fn entry_lease(&self, link: &Link) -> u64 {
        let is_export = link.folder == ROOT && self.replay.is_active();
        if is_export || self.watches.has(link.folder) { FOR_GOOD } else { 0 }
    }

    /// Whether a change to the file `id` would be heard of.
    pub(super) fn is_watched(&self, id: NodeId) -> bool {
        self.watches.has(id)
            || self.nodes.get(id).is_ok_and(|node| {
                !needs_own_watch(&node.stat)
                    && node.links().iter().any(|link| self.watches.has(link.folder))
            })
    }

    /// The attributes of `id`, whose node is up to date, and how long they hold.
    pub(super) fn leased_attr(&mut self, id: NodeId) -> Result<(abi::Attr, u64)> {
        // It may have changed just before the watch began.
        if let Some(stat) = self.watch(id) {
            self.nodes.get_mut(id)?.stat = stat;
        }
        let lease = if self.is_watched(id) { FOR_GOOD } else { 0 };
        let Owner { uid, gid } = self.owner_of(id);
        Ok((abi::Attr { uid, gid, ..self.attr(&self.nodes.get(id)?.stat) }, lease))
    }

    /// Starts a watch on `id` if it needs one, and then says how the file is.
    pub(super) fn watch(&mut self, id: NodeId) -> Option<Stat> {
        let stat = self.nodes.get(id).ok()?.stat;
        if !self.replay.is_active() || !needs_own_watch(&stat) || self.watches.has(id) {
            return None;
        }
        // A folder's watch serves many files, so files leave half of the budget to folders.
        if self.watches.by_watch.len() >= self.watches.budget / if stat.is_folder() { 1 } else { 2 }
        {
            self.watches.warn();
            return None;
        }
        let length =
            self.nodes.path(id).ok()?.iter().map(|n| n.as_bytes().len() + 1).sum::<usize>();
        let file = self.pin(id).ok().filter(|_| length <= MAX_WATCHED_PATH)?;
        match self.watches.watcher()?.add(&file.fd) {
            Ok(watch) => {
                self.watches.by_node.insert(id, watch);
                self.watches.by_watch.entry(watch).or_default().push(id);
            }
            Err(Errno::NOSPC) => self.watches.warn(),
            Err(_) => {}
        }
        file.restat().ok()
    }
}

/// A folder's watch does not hear of a write that goes through a hard link in another folder.
fn needs_own_watch(stat: &Stat) -> bool {
    stat.is_folder() || stat.links > 1
}
