//! Applies layers to a tree in memory (OCI image specification, layer.md, "Applying Changesets").

use std::collections::BTreeMap;

use super::tar::{self, Header, Kind};
use crate::region::Region;

const WHITEOUT: &str = ".wh.";
const OPAQUE: &str = ".wh..wh..opq";
/// Linux's own limits.
const MAX_SYMLINKS: usize = 40;
const MAX_PATH: usize = 4096;
/// Half of the disk's inodes.
const MAX_NODES: usize = 2 << 20;

pub(crate) type NodeId = usize;
pub(crate) const ROOT: NodeId = 0;

/// Why an entry is refused, as the rest of a sentence that starts with its name.
type Result<T> = std::result::Result<T, &'static str>;

/// An inode. Hard links are several names for one.
#[derive(Default)]
pub(crate) struct Node<'a> {
    /// `None` for a folder that is only implied by what it holds.
    pub header: Option<&'a Header>,
    pub content: Option<Region>,
    children: BTreeMap<&'a str, Child>,
    /// The last layer to have hidden all that lower layers put below this folder.
    cleared_in: usize,
}

#[derive(Clone, Copy)]
struct Child {
    node: NodeId,
    /// The last layer to have written at or below this name. Whiteouts spare their own layer.
    layer: usize,
}

impl<'a> Node<'a> {
    pub fn kind(&self) -> &'a Kind {
        self.header.map_or(&Kind::Folder, |header| &header.kind)
    }

    pub fn children(&self) -> impl Iterator<Item = (&'a str, NodeId)> {
        self.children.iter().map(|(name, child)| (*name, child.node))
    }
}

pub(crate) struct Tree<'a> {
    nodes: Vec<Node<'a>>,
    layer: usize,
}

impl<'a> Tree<'a> {
    pub fn new() -> Self {
        Self { nodes: vec![Node::default()], layer: 0 }
    }

    pub fn node(&self, id: NodeId) -> &Node<'a> {
        &self.nodes[id]
    }

    pub fn start_layer(&mut self) {
        self.layer += 1;
    }

    pub fn apply(&mut self, header: &'a Header, content: Option<Region>) -> Result<()> {
        let path = components(&header.path)?;
        let Some((&name, parents)) = path.split_last() else {
            if header.kind != Kind::Folder {
                return Err("replaces the root with something that is not a folder");
            }
            self.nodes[ROOT].header = Some(header);
            return Ok(());
        };
        if let Some(hidden) = name.strip_prefix(WHITEOUT) {
            match self.find_folder(parents, false)? {
                Some(folder) if name == OPAQUE => self.clear(folder),
                Some(folder) => self.hide(folder, hidden),
                None => {}
            }
            return Ok(());
        }
        // AUFS keeps its own books in folders named like whiteouts.
        if parents.iter().any(|parent| parent.starts_with(WHITEOUT)) {
            return Ok(());
        }

        let folder = self.find_folder(parents, true)?.ok_or("lies below a file")?;
        let node = match (&header.kind, self.child(folder, name)) {
            (Kind::HardLink(target), _) => self.link_target(target)?,
            (Kind::Folder, Some(old)) if *self.nodes[old].kind() == Kind::Folder => {
                self.nodes[old].header = Some(header);
                old
            }
            _ => self.add(Node { header: Some(header), content, ..Node::default() })?,
        };
        self.link(folder, name, node);
        Ok(())
    }

    pub fn child(&self, folder: NodeId, name: &str) -> Option<NodeId> {
        self.nodes[folder].children.get(name).map(|child| child.node)
    }

    fn add(&mut self, node: Node<'a>) -> Result<NodeId> {
        if self.nodes.len() == MAX_NODES {
            return Err("takes the image over 2 million files");
        }
        self.nodes.push(node);
        Ok(self.nodes.len() - 1)
    }

    fn link(&mut self, folder: NodeId, name: &'a str, node: NodeId) {
        self.nodes[folder].children.insert(name, Child { node, layer: self.layer });
    }

    fn link_target(&mut self, target: &'a str) -> Result<NodeId> {
        let path = components(target).map_err(|_| "is a hard link to a path outside the root")?;
        let node = match path.split_last() {
            Some((name, parents)) => {
                self.find_folder(parents, false)?.and_then(|folder| self.child(folder, name))
            }
            None => Some(ROOT),
        };
        match node {
            Some(node) if *self.nodes[node].kind() != Kind::Folder => Ok(node),
            Some(_) => Err("is a hard link to a folder"),
            None => Err("is a hard link to a file that is not in the image"),
        }
    }

    /// Walks a path as the guest would: symlinks are followed, and `..` stops at the root. When
    /// `writing`, missing folders are made and those passed count as part of this layer.
    fn find_folder(&mut self, path: &[&'a str], writing: bool) -> Result<Option<NodeId>> {
        let mut pending: Vec<&str> = path.iter().rev().copied().collect();
        let mut trail = Vec::new();
        let mut symlinks = 0;
        while let Some(name) = pending.pop() {
            let folder = trail.last().copied().unwrap_or(ROOT);
            let node = match (name, self.child(folder, name)) {
                ("" | ".", _) => continue,
                ("..", _) => {
                    trail.pop();
                    continue;
                }
                (_, Some(node)) => node,
                (_, None) if writing => self.add(Node::default())?,
                (_, None) => return Ok(None),
            };
            match self.nodes[node].kind() {
                Kind::Folder => {
                    if writing {
                        self.link(folder, name, node);
                    }
                    trail.push(node);
                }
                Kind::Symlink(target) => {
                    symlinks += 1;
                    if symlinks > MAX_SYMLINKS || target.len() > MAX_PATH {
                        return Err("lies below a symlink that never resolves");
                    }
                    if target.starts_with('/') {
                        trail.clear();
                    }
                    pending.extend(target.rsplit('/'));
                }
                _ => return Ok(None),
            }
        }
        Ok(Some(trail.last().copied().unwrap_or(ROOT)))
    }

    /// Removes what lower layers put at and below one name.
    fn hide(&mut self, folder: NodeId, name: &str) {
        match self.nodes[folder].children.get(name).copied() {
            Some(child) if child.layer == self.layer => self.clear(child.node),
            _ => drop(self.nodes[folder].children.remove(name)),
        }
    }

    /// Removes what lower layers put below a folder.
    fn clear(&mut self, folder: NodeId) {
        let mut pending = vec![folder];
        while let Some(id) = pending.pop() {
            let node = &mut self.nodes[id];
            if node.cleared_in != self.layer {
                node.cleared_in = self.layer;
                node.children.retain(|_, child| child.layer == self.layer);
                pending.extend(node.children.values().map(|child| child.node));
            }
        }
    }
}

fn components(path: &str) -> Result<Vec<&str>> {
    if path.len() > MAX_PATH {
        return Err("is longer than 4096 bytes");
    }
    tar::components(path).ok_or("leaves the root")
}
