//! The files that the guest knows, by the numbers that it knows them by.
//!
//! A node stands for a host file's identity, so hard links share one. It holds no descriptor: its
//! names are hints for finding the file again, and whoever follows them checks the identity.

use std::collections::{BTreeMap, HashMap};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::Result;
use super::name::Name;
use super::stat::{Identity, Stat};

pub type NodeId = u64;

/// The synthetic folder that holds the exports. It is not in the table.
pub const ROOT: NodeId = 1;

/// Bounds the memory of a guest that never forgets.
const MAX_NODES: usize = 1 << 22;
/// Ends the walk up a chain of stale hints that has become a loop.
const MAX_DEPTH: usize = 4096;

/// A name in a folder.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Link {
    pub folder: NodeId,
    pub name: Name,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub export: usize,
    /// The file as the guest last heard of it.
    pub stat: Stat,
    /// How many times the guest has it open.
    pub opens: u64,
    lookups: u64,
    links: Vec<Link>,
    /// The name that it lost last, by which the guest may still know it.
    former: Option<Link>,
    retired: bool,
}

impl Node {
    pub fn links(&self) -> &[Link] {
        &self.links
    }

    /// A name that it has, or else the one that it lost last.
    pub fn last_known_link(&self) -> Option<&Link> {
        self.links.last().or(self.former.as_ref())
    }

    pub fn is_looked_up(&self) -> bool {
        self.lookups > 0
    }

    fn lose(&mut self, link: &Link) {
        self.links.retain(|other| other != link);
        self.former = Some(link.clone());
    }
}

pub struct Nodes {
    nodes: HashMap<NodeId, Node>,
    by_identity: HashMap<(usize, Identity), NodeId>,
    children: HashMap<NodeId, BTreeMap<Name, NodeId>>,
    /// Numbers are never reused, so a stale one cannot reach another file.
    last: NodeId,
    dropped: Vec<NodeId>,
}

impl Nodes {
    pub fn after(last: NodeId) -> Self {
        let (nodes, by_identity, children) = Default::default();
        Self { nodes, by_identity, children, last: last.max(ROOT), dropped: Vec::new() }
    }

    pub fn last(&self) -> NodeId {
        self.last
    }

    pub fn iter(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        self.nodes.iter().map(|(&id, node)| (id, node))
    }

    pub fn get(&self, id: NodeId) -> Result<&Node> {
        self.nodes.get(&id).ok_or(Errno::STALE)
    }

    pub fn get_mut(&mut self, id: NodeId) -> Result<&mut Node> {
        self.nodes.get_mut(&id).ok_or(Errno::STALE)
    }

    pub fn find(&self, export: usize, identity: Identity) -> Option<NodeId> {
        self.by_identity.get(&(export, identity)).copied()
    }

    pub fn child(&self, link: &Link) -> Option<NodeId> {
        self.children.get(&link.folder)?.get(&link.name).copied()
    }

    pub fn names_in(&self, folder: NodeId) -> Vec<Name> {
        self.children.get(&folder).into_iter().flat_map(BTreeMap::keys).cloned().collect()
    }

    /// Counts one more reference by the guest to the file `stat`, which is added if it is new.
    pub fn remember(&mut self, export: usize, stat: Stat) -> Result<NodeId> {
        let id = match self.find(export, stat.identity) {
            Some(id) => id,
            None if self.nodes.len() >= MAX_NODES => return Err(Errno::NFILE),
            None => {
                let id = self.last.checked_add(1).ok_or(Errno::NFILE)?;
                let (links, former) = Default::default();
                let node =
                    Node { export, stat, opens: 0, lookups: 0, links, former, retired: false };
                self.insert(id, node);
                id
            }
        };
        self.get_mut(id)?.stat = stat;
        self.count_lookup(id);
        Ok(id)
    }

    pub fn count_lookup(&mut self, id: NodeId) {
        if let Some(node) = self.nodes.get_mut(&id) {
            node.lookups = node.lookups.saturating_add(1);
        }
    }

    pub fn insert(&mut self, id: NodeId, node: Node) {
        self.last = self.last.max(id);
        if !node.retired {
            self.by_identity.insert((node.export, node.stat.identity), id);
        }
        for link in &node.links {
            self.children.entry(link.folder).or_default().insert(link.name.clone(), id);
        }
        self.nodes.insert(id, node);
    }

    /// Makes `id` stand for the file `stat`, which has taken its file's place.
    pub fn rebind(&mut self, id: NodeId, stat: Stat) {
        self.retire(id);
        if let Some(node) = self.nodes.get_mut(&id) {
            (node.stat, node.retired) = (stat, false);
            self.by_identity.insert((node.export, stat.identity), id);
        }
    }

    /// Keeps a later file that gets the same identity from being taken for this one.
    pub fn retire(&mut self, id: NodeId) {
        let Some(node) = self.nodes.get_mut(&id) else { return };
        node.retired = true;
        let key = (node.export, node.stat.identity);
        if self.by_identity.get(&key) == Some(&id) {
            self.by_identity.remove(&key);
        }
    }

    /// Records that the file has lost its last name.
    pub fn bury(&mut self, id: NodeId) {
        self.retire(id);
        if let Some(node) = self.nodes.get_mut(&id) {
            node.stat.links = 0;
        }
    }

    /// Records that `link` leads to `id`.
    pub fn link(&mut self, link: Link, id: NodeId) {
        let Some(node) = self.nodes.get_mut(&id) else { return };
        if node.links.contains(&link) {
            return;
        }
        let former = if node.stat.is_folder() { node.links.pop() } else { None };
        node.links.push(link.clone());
        let siblings = self.children.entry(link.folder).or_default();
        if let Some(displaced) = siblings.insert(link.name.clone(), id)
            && let Some(displaced) = self.nodes.get_mut(&displaced)
        {
            displaced.lose(&link);
        }
        if let Some(former) = former {
            self.unlink(&former);
        }
    }

    /// Records that `link` leads nowhere, and returns where it led.
    pub fn unlink(&mut self, link: &Link) -> Option<NodeId> {
        let id = self.remove_child(link)?;
        if let Some(node) = self.nodes.get_mut(&id) {
            node.lose(link);
        }
        self.collect(link.folder);
        Some(id)
    }

    fn remove_child(&mut self, link: &Link) -> Option<NodeId> {
        let siblings = self.children.get_mut(&link.folder)?;
        let id = siblings.remove(&link.name);
        if siblings.is_empty() {
            self.children.remove(&link.folder);
        }
        id
    }

    pub fn forget(&mut self, id: NodeId, lookups: u64) {
        if let Some(node) = self.nodes.get_mut(&id) {
            node.lookups = node.lookups.saturating_sub(lookups);
            self.collect(id);
        }
    }

    /// Drops `id` if neither the guest nor a child needs it, and then the folders above it.
    fn collect(&mut self, id: NodeId) {
        let mut candidates = vec![id];
        while let Some(id) = candidates.pop() {
            if self.children.contains_key(&id) || !self.get(id).is_ok_and(|n| n.lookups == 0) {
                continue;
            }
            self.retire(id);
            for link in self.nodes.remove(&id).into_iter().flat_map(|node| node.links) {
                self.remove_child(&link);
                candidates.push(link.folder);
            }
            self.dropped.push(id);
        }
    }

    /// The next node that has left the table, so that what was held for it can be let go.
    pub fn pop_dropped(&mut self) -> Option<NodeId> {
        self.dropped.pop()
    }

    /// The names that lead to `link` from the device's root, or that did before a folder went.
    pub fn last_known_path<'a>(&'a self, mut link: &'a Link) -> Option<Vec<Name>> {
        let mut path = vec![link.name.clone()];
        while link.folder != ROOT {
            let folder = self.nodes.get(&link.folder).filter(|_| path.len() < MAX_DEPTH)?;
            link = folder.last_known_link()?;
            path.push(link.name.clone());
        }
        path.reverse();
        Some(path)
    }

    /// The names that lead to `id` from the top of its export.
    pub fn path(&self, mut id: NodeId) -> Result<Vec<Name>> {
        let mut path = Vec::new();
        while path.len() < MAX_DEPTH {
            let link = self.get(id)?.links.last().ok_or(Errno::STALE)?;
            if link.folder == ROOT {
                path.reverse();
                return Ok(path);
            }
            path.push(link.name.clone());
            id = link.folder;
        }
        Err(Errno::STALE)
    }
}
