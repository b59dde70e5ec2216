//! Files with several names, of which some may lie outside the share.
//!
//! pnpm and uv link a project's files to a store that all projects use. Before the guest changes
//! such a file, its names in the share get a copy of their own.

use std::collections::HashMap;
use std::fs::File;

use rustix::fs::renameat;
use rustix::io::Errno;

use super::Server;
use crate::name::Name;
use crate::nodes::{Link, NodeId};
use crate::pinned::Pinned;
use crate::stat::{FILE, Identity, Stat};
use crate::undo::{Place, copy_contents};
use crate::{Result, errno, sys};

/// Bounds the memory of one search. A name that is missed counts as outside, which harms nothing.
const MAX_NAMES: usize = 1 << 20;
const DRAFT: &[u8] = b".clawk-unshared";

#[derive(Default)]
struct Found {
    names: Vec<Vec<Name>>,
    /// How many more the file had.
    elsewhere: usize,
}

/// What the last search of each export found, so that one search serves for a whole tree of links.
#[derive(Default)]
pub struct LinkCache(HashMap<usize, HashMap<Identity, Found>>);

impl Server {
    /// The names of the file `stat` that the guest may change, in the export at `export`.
    pub(super) fn names_of(&mut self, export: usize, stat: &Stat) -> Result<Vec<Place>> {
        let names = self.known_names(export, stat)?;
        let found = self.link_cache.0.get(&export).and_then(|all| all.get(&stat.identity));
        if names.len() + found.map_or(0, |found| found.elsewhere) >= stat.links as usize {
            return Ok(names);
        }
        let all = self.search(export, stat)?;
        self.link_cache.0.insert(export, all);
        self.known_names(export, stat)
    }

    fn known_names(&self, index: usize, stat: &Stat) -> Result<Vec<Place>> {
        let export = self.export(index)?;
        let node = self.nodes.find(index, stat.identity).and_then(|id| self.nodes.get(id).ok());
        let path_of = |link: &Link| {
            let folder = self.nodes.path(link.folder).ok()?;
            Some([folder, vec![link.name.clone()]].concat())
        };
        let mut ways: Vec<_> = node.iter().flat_map(|it| it.links()).filter_map(path_of).collect();
        let found = self.link_cache.0.get(&index).and_then(|all| all.get(&stat.identity));
        ways.extend(found.iter().flat_map(|found| found.names.clone()));
        ways.sort();
        ways.dedup();
        let place = |names: Vec<Name>| Place {
            path: export.host_path(&names),
            base: export.root.clone(),
            names,
        };
        let is_there = |place: &Place| {
            self.hiding(index, &place.names).is_some()
                && place.stat().ok().flatten().is_some_and(|now| now.identity == stat.identity)
        };
        Ok(ways.into_iter().map(place).filter(is_there).collect())
    }

    /// Walks the whole export for the names of `wanted`, and of every file that has several.
    fn search(&self, index: usize, wanted: &Stat) -> Result<HashMap<Identity, Found>> {
        let export = self.export(index)?;
        let nowhere = Found { names: Vec::new(), elsewhere: wanted.links as usize };
        let mut all = HashMap::from([(wanted.identity, nowhere)]);
        let mut room = MAX_NAMES;
        let mut pending = vec![(Vec::new(), self.hiding(index, &[]).ok_or(Errno::STALE)?)];
        while let Some((way, hiding)) = pending.pop() {
            let Ok(folder) = export.root.descend(&way) else { continue };
            for name in folder.names().unwrap_or_default() {
                let Ok(stat) = folder.stat_of(&name) else { continue };
                let is_wanted = stat.identity == wanted.identity;
                let is_linked = stat.is_file() && stat.links > 1 && room > 0;
                if !(stat.is_folder() || is_wanted || is_linked) {
                    continue;
                }
                let Some(below) = self.hidden.step(&hiding, name.as_bytes()) else { continue };
                let way = [&way[..], &[name]].concat();
                if stat.is_folder() {
                    pending.push((way, below));
                } else if !self.guard.role(&export.host_path(&way)).is_guarded(FILE) {
                    let new = || Found { names: Vec::new(), elsewhere: stat.links as usize };
                    let found = all.entry(stat.identity).or_insert_with(new);
                    found.elsewhere = found.elsewhere.saturating_sub(1);
                    found.names.push(way);
                    room = room.saturating_sub(1);
                }
            }
        }
        Ok(all)
    }

    /// Sees to it that a change to the file `id` reaches no name outside its export. Returns
    /// whether the node now stands for a copy.
    pub(super) fn unshare(&mut self, id: NodeId, file: &Pinned) -> Result<bool> {
        let node = self.nodes.get(id)?;
        let export = node.export;
        let is_named = node.links().iter().any(|link| self.nodes.path(link.folder).is_ok());
        if !file.stat.is_file() || file.stat.links <= u32::from(is_named) {
            return Ok(false);
        }
        let names = self.names_of(export, &file.stat)?;
        if names.len() >= file.stat.links as usize {
            return Ok(false);
        }
        let draft = Name::new(DRAFT)?;
        let links = self.nodes.get(id)?.links().to_vec();
        let drafts = links.iter().map(|link| Link { folder: link.folder, name: draft.clone() });
        self.own_changes.links.extend(drafts.chain(links.clone()));
        self.record_replacement(export, &names)?;
        let mut copy = None;
        for place in &names {
            let (folder, name) = place.entry()?;
            let _ = folder.remove(&draft, false);
            let mut replace = || {
                match &copy {
                    None => copy = Some(make_copy(file, &folder, &draft)?),
                    Some(copy) => folder.insist(|| sys::link(&copy.fd, &folder.fd, &draft))?,
                }
                folder.insist(|| renameat(&folder.fd, DRAFT, &folder.fd, name.as_bytes()))
            };
            replace().inspect_err(|_| _ = folder.remove(&draft, false))?;
        }
        // With no name left in the share, the host has taken the file away.
        self.nodes.rebind(id, copy.ok_or(Errno::STALE)?.restat()?);
        self.descriptors.close(id);
        Ok(true)
    }
}

fn make_copy(file: &Pinned, folder: &Pinned, name: &Name) -> Result<Pinned> {
    let copy = File::from(folder.create(name, 0o600)?);
    copy_contents(file, &copy).map_err(errno)?;
    let copy = folder.wrap(std::os::fd::OwnedFd::from(copy))?;
    copy.copy_metadata_of(&file.stat).map(|()| copy)
}
