//! Owners that only the guest sees, for programs that run as other users, such as a database.
//!
//! On the host every file is the user's. In the guest it is too, unless it is listed here. Root
//! counts as the user, so that what `sudo` makes can be edited without it.
//!
//! The list is kept as a log: a version byte, and then records (postcard). It goes by paths, so it
//! still fits when a rollback or a fork has made the files anew.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::Server;
use crate::abi::{SetattrIn, set};
use crate::nodes::{Link, NodeId};
use crate::stat::SET_GID;
use crate::{Owner, Result, errno, name};

const FILE: &str = "owners";
const VERSION: u8 = 1;
/// Bounds the memory of the list.
const MAX_WEIGHT: usize = 64 << 20;
/// What an entry takes beside its path.
const OVERHEAD: usize = 64;
/// The log is written afresh when it is this much longer than need be.
const SLACK: usize = 1 << 20;

/// From the device's root.
type Key = Vec<u8>;

#[derive(Serialize, Deserialize)]
struct Record(Key, Option<(u32, u32)>);

#[derive(Default)]
pub struct Owners {
    by_path: BTreeMap<Key, Owner>,
    /// For open files that have no name.
    by_node: HashMap<NodeId, Owner>,
    weight: usize,
    path: Option<PathBuf>,
    /// With how much has been added to it.
    log: Option<(File, usize)>,
}

impl Owners {
    pub fn kept_in(folder: &Path) -> Self {
        let mut owners = Self { path: Some(folder.join(FILE)), ..Self::default() };
        let bytes = fs::read(folder.join(FILE)).unwrap_or_default();
        let mut rest = bytes.strip_prefix(&[VERSION]).unwrap_or_default();
        while let Ok((Record(key, owner), after)) = postcard::take_from_bytes(rest) {
            owners.insert(key, owner.map(|(uid, gid)| Owner { uid, gid }));
            rest = after;
        }
        owners
    }

    pub fn forget(&mut self, id: NodeId) {
        self.by_node.remove(&id);
    }

    fn insert(&mut self, key: Key, owner: Option<Owner>) {
        let weight = key.len() + OVERHEAD;
        let old = match owner {
            Some(owner) => self.by_path.insert(key, owner),
            None => self.by_path.remove(&key),
        };
        self.weight += owner.map_or(0, |_| weight);
        self.weight -= old.map_or(0, |_| weight);
    }

    fn set(&mut self, key: Key, owner: Option<Owner>) -> Result<()> {
        if self.by_path.get(&key) == owner.as_ref() {
            return Ok(());
        }
        if owner.is_some() && self.weight > MAX_WEIGHT {
            return Err(Errno::NOSPC);
        }
        self.insert(key.clone(), owner);
        self.store(key, owner).inspect_err(|_| self.log = None).map_err(errno)
    }

    fn store(&mut self, key: Key, owner: Option<Owner>) -> io::Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let encode = |key: Key, owner: Option<Owner>| {
            let record = Record(key, owner.map(|owner| (owner.uid, owner.gid)));
            postcard::to_stdvec(&record).map_err(io::Error::other)
        };
        if let Some((log, added)) = self.log.as_mut().filter(|log| log.1 < self.weight + SLACK) {
            let bytes = encode(key, owner)?;
            *added += bytes.len();
            return log.write_all(&bytes);
        }
        let mut bytes = vec![VERSION];
        for (key, owner) in &self.by_path {
            bytes.extend(encode(key.clone(), Some(*owner))?);
        }
        let draft = path.with_extension("draft");
        path.parent().map(fs::create_dir_all).transpose()?;
        let mut log = File::create(&draft)?;
        log.write_all(&bytes)?;
        fs::rename(draft, path)?;
        self.log = Some((log, 0));
        Ok(())
    }

    /// Takes out `key` and all below it. Each comes with the rest of its path.
    fn take_tree(&mut self, key: &[u8]) -> Vec<(Key, Owner)> {
        let below = [key, b"/"].concat()..[key, b"0"].concat();
        let tree = self.by_path.get_key_value(key).into_iter().chain(self.by_path.range(below));
        let tree: Vec<_> = tree.map(|(path, owner)| (path[key.len()..].to_vec(), *owner)).collect();
        for (rest, _) in &tree {
            // It is gone from the list either way, and the next record writes the log afresh.
            let _ = self.set([key, rest].concat(), None);
        }
        tree
    }

    fn put_tree(&mut self, key: &[u8], tree: Vec<(Key, Owner)>) {
        for (rest, owner) in tree {
            // The rename has been made, and stands. The file is then the user's.
            let _ = self.set([key, &rest].concat(), Some(owner));
        }
    }
}

impl Server {
    fn owner_key(&self, link: &Link) -> Option<Key> {
        self.nodes.last_known_path(link).map(|path| name::join(&path))
    }

    fn listed_owner(&self, id: NodeId) -> Option<Owner> {
        if self.owners.by_path.is_empty() && self.owners.by_node.is_empty() {
            return None;
        }
        match self.nodes.get(id).ok()?.links() {
            [] => self.owners.by_node.get(&id).copied(),
            links => {
                let mut keys = links.iter().filter_map(|link| self.owner_key(link));
                keys.find_map(|key| self.owners.by_path.get(&key).copied())
            }
        }
    }

    pub(super) fn owner_of(&self, id: NodeId) -> Owner {
        self.listed_owner(id).unwrap_or(self.owner)
    }

    fn unless_users(&self, owner: Owner) -> Option<Owner> {
        let uid = if owner.uid == 0 { self.owner.uid } else { owner.uid };
        let gid = if owner.gid == 0 { self.owner.gid } else { owner.gid };
        Some(Owner { uid, gid }).filter(|owner| *owner != self.owner)
    }

    fn set_owner_at(&mut self, link: &Link, owner: Owner) -> Result<()> {
        let owner = self.unless_users(owner);
        if owner.is_none() && self.owners.by_path.is_empty() {
            return Ok(());
        }
        let key = self.owner_key(link).ok_or(Errno::STALE)?;
        self.owners.set(key, owner)
    }

    pub(super) fn set_owner(&mut self, id: NodeId, owner: Owner) -> Result<()> {
        let links = self.nodes.get(id)?.links().to_vec();
        self.owners.forget(id);
        if let Some(owner) = self.unless_users(owner).filter(|_| links.is_empty()) {
            self.owners.by_node.insert(id, owner);
        }
        links.iter().try_for_each(|link| self.set_owner_at(link, owner))
    }

    pub(super) fn chown(&mut self, id: NodeId, new: &SetattrIn) -> Result<()> {
        let old = self.owner_of(id);
        let uid = if new.valid & set::UID == 0 { old.uid } else { new.uid };
        let gid = if new.valid & set::GID == 0 { old.gid } else { new.gid };
        self.set_owner(id, Owner { uid, gid })
    }

    /// Who owns what the caller makes in `folder`.
    pub(super) fn creator(&self, folder: NodeId) -> Owner {
        let inherits = self.nodes.get(folder).is_ok_and(|it| it.stat.permissions & SET_GID != 0);
        Owner {
            gid: if inherits { self.owner_of(folder).gid } else { self.caller.gid },
            ..self.caller
        }
    }

    pub(super) fn own_new_entry(&mut self, link: &Link) -> Result<()> {
        self.set_owner_at(link, self.creator(link.folder))
    }

    pub(super) fn own_new_link(&mut self, id: NodeId, link: &Link) -> Result<()> {
        self.set_owner_at(link, self.owner_of(id))
    }

    /// The name `link` is gone. If the guest has its file open, that keeps its owner.
    pub(super) fn disown(&mut self, link: &Link) {
        let Some(key) = self.owner_key(link).filter(|_| !self.owners.by_path.is_empty()) else {
            return;
        };
        if let Some((id, owner)) = self.nodes.child(link).zip(self.owners.by_path.get(&key)) {
            self.owners.by_node.insert(id, *owner);
        }
        self.owners.take_tree(&key);
    }

    /// Follows a rename. What is listed at `to` stays, unless the two are exchanged.
    pub(super) fn move_owners(&mut self, from: &Link, to: &Link, is_exchange: bool) {
        if self.owners.by_path.is_empty() {
            return;
        }
        let Some((from, to)) = self.owner_key(from).zip(self.owner_key(to)) else { return };
        let moving = self.owners.take_tree(&from);
        if is_exchange {
            let displaced = self.owners.take_tree(&to);
            self.owners.put_tree(&from, displaced);
        }
        self.owners.put_tree(&to, moving);
    }
}
