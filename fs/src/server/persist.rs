//! The server's saved state: the node table, and the open files that have no name.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;

use clawk_devices::{Kind, SavedState, StateError};
use rustix::fs::{self, SeekFrom};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::Server;
use super::attributes::safe_permissions;
use super::observe::just_before_now;
use super::replay::SavedReplay;
use crate::descriptors::Held;
use crate::name::Name;
use crate::nodes::{Node, NodeId, Nodes, ROOT};
use crate::stat::{Identity, Time};
use crate::sys;

/// Version 2 is the `State` alone. Version 3 adds the mount points, each with its export's name.
const VERSION: u32 = 3;
/// The saved state is built in memory, and the guest chooses how large its files are.
const MAX_UNLINKED_BYTES: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
struct State {
    exports: Vec<(Name, Identity)>,
    last: NodeId,
    nodes: Vec<(NodeId, Node)>,
    unlinked: Vec<(NodeId, Contents)>,
    replay: SavedReplay,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    size: u64,
    /// What is not a hole, by offset.
    extents: Vec<(u64, Vec<u8>)>,
}

impl Contents {
    fn read(fd: &sys::Handle, budget: &mut u64) -> io::Result<Self> {
        let file = File::from(fd.as_fd().try_clone_to_owned()?);
        let mut contents = Self { size: file.metadata()?.len(), extents: Vec::new() };
        let mut end = 0;
        loop {
            let start = match fs::seek(fd, SeekFrom::Data(end)) {
                Err(Errno::NXIO) => return Ok(contents),
                start => start?,
            };
            end = fs::seek(fd, SeekFrom::Hole(start))?;
            let len = end.saturating_sub(start);
            *budget = budget.checked_sub(len).ok_or_else(|| {
                io::Error::other(
                    "the guest holds over 1 GiB of deleted shared files open: close them first",
                )
            })?;
            let mut data = vec![0; usize::try_from(len).map_err(io::Error::other)?];
            file.read_exact_at(&mut data, start)?;
            contents.extents.push((start, data));
        }
    }

    fn write(&self, fd: OwnedFd) -> io::Result<OwnedFd> {
        let file = File::from(fd);
        file.set_len(self.size)?;
        self.extents.iter().try_for_each(|(offset, data)| file.write_all_at(data, *offset))?;
        Ok(file.into())
    }
}

impl Server {
    pub fn save(&mut self) -> Result<SavedState, StateError> {
        self.catch_up();
        let mut state = State {
            replay: self.replay.save(),
            exports: self.export_identities(),
            last: self.nodes.last(),
            nodes: self.nodes.iter().map(|(id, node)| (id, node.clone())).collect(),
            unlinked: Vec::new(),
        };
        let mut budget = MAX_UNLINKED_BYTES;
        for (id, node) in &state.nodes {
            if let Some(held) = self.descriptors.get(*id)
                && (node.links().is_empty() || self.pin(*id).is_ok_and(|f| f.stat.links == 0))
            {
                state.unlinked.push((*id, Contents::read(&held.file, &mut budget)?));
            }
        }
        let named = |(export, path): &(usize, Vec<Name>)| {
            Some((self.exports.get(*export)?.name.clone(), path.clone()))
        };
        let mount_points: Vec<_> = self.mount_points.0.iter().filter_map(named).collect();
        SavedState::encode(Kind::Fs, VERSION, &(state, Some(mount_points)))
    }

    fn export_identities(&self) -> Vec<(Name, Identity)> {
        self.exports.iter().map(|export| (export.name.clone(), export.root.stat.identity)).collect()
    }

    /// Exports are matched by name. The files of one that is gone are stale, and those of one that
    /// is now another folder, such as a copy, are taken to be the files at the same paths there.
    pub fn restore(&mut self, saved: &SavedState) -> Result<(), StateError> {
        let (state, mount_points): (State, Option<Vec<(Name, Vec<_>)>>) = match saved.version() {
            2 => (saved.decode(Kind::Fs, 2)?, None),
            _ => saved.decode(Kind::Fs, VERSION)?,
        };
        let exports = self.export_identities();
        self.reset();
        self.nodes = Nodes::after(state.last);
        self.interests.restored = state.last;
        // A template has mounted nothing yet.
        if let Some(points) = mount_points.filter(|_| !state.nodes.is_empty()) {
            let index = |name| exports.iter().position(|(other, _)| *other == name);
            let points = points.into_iter().filter_map(|(name, path)| Some((index(name)?, path)));
            self.mount_points.0 = points.collect();
        }
        let mut moved = Vec::new();
        let mut seen = HashSet::from([0, ROOT]);
        for (id, mut node) in state.nodes {
            let (name, identity) = (state.exports.get(node.export).filter(|_| seen.insert(id)))
                .ok_or(StateError::Inconsistent("a node is repeated, or belongs to no share"))?;
            let Some(index) = exports.iter().position(|(other, _)| other == name) else { continue };
            if !exports.contains(&(name.clone(), *identity)) {
                moved.push(id);
            }
            node.export = index;
            self.nodes.insert(id, node);
        }
        let has_moved = !moved.is_empty();
        for id in moved {
            // A file that the new folder lacks stays stale.
            let _ = self.adopt(id);
        }
        state.unlinked.iter().try_for_each(|(id, contents)| self.revive(*id, contents))?;
        // Nothing watched the host in between.
        self.replay.restore(state.replay);
        if self.nodes.iter().next().is_none() {
            // A guest that knew no file, as a template's, has missed nothing.
            self.replay.assume_known_until(just_before_now());
            return Ok(());
        }
        if has_moved {
            // Another folder's files are news however old they are.
            self.replay.assume_known_until(Time::default());
        }
        self.replay.lose_track();
        Ok(())
    }

    fn adopt(&mut self, id: NodeId) -> crate::Result<()> {
        let export = self.export_of(id)?;
        let path = self.nodes.path(id)?;
        let stat = match path.split_last() {
            None => export.root.restat()?,
            Some((name, above)) => export.root.descend(above)?.stat_of(name)?,
        };
        if stat.kind() == self.nodes.get(id)?.stat.kind() {
            self.nodes.rebind(id, stat);
        }
        Ok(())
    }

    fn revive(&mut self, id: NodeId, contents: &Contents) -> io::Result<()> {
        let Ok(export) = self.export_of(id) else { return Ok(()) };
        let beside = if export.read_only { None } else { sys::unnamed_file(&export.root.fd).ok() };
        let file = contents.write(beside.map_or_else(sys::memory_file, Ok)?)?;
        sys::set_permissions(&file, safe_permissions(self.nodes.get(id)?.stat.permissions, false))?;
        self.nodes.retire(id);
        self.descriptors.insert(id, Held { file: file.into(), writable: true });
        Ok(())
    }
}
