//! Tells the guest what the host has changed, though virtio-fs has no way to notify it.
//!
//! The guest's init asks for one change at a time, by reading an extended attribute of the
//! device's root, and then makes the same change with a system call. The server plays along: it
//! answers that caller as if the change were still to be made, and does not touch the host. The
//! guest's kernel thus updates its caches and raises inotify events as for any other change.
//!
//! Nothing that is pretended is leased, so everyone else hears only the truth. The other half,
//! with the format of a change, is `clawk_guest::replay`.

use std::collections::HashSet;

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::Server;
use super::backlog::{Backlog, Change, Pending, Turn};
use super::observe::just_before_now;
use crate::abi::{Attr, AttrOut, EntryOut, OpenOut};
use crate::nodes::{Link, NodeId};
use crate::stat::{FILE, FOLDER, KIND_MASK, Stat, Time};
use crate::{Result, name};

/// Past this many, changes are dropped, and found again by a scan when the guest next asks.
const MAX_PENDING: usize = 1 << 18;

/// What a snapshot holds of a [`Replay`].
#[derive(Serialize, Deserialize)]
pub struct SavedReplay {
    active: bool,
    pending: Vec<Pending>,
    current: Option<(u32, Pending)>,
    complete_until: Time,
    lost_track: bool,
    impostors: u64,
}

#[derive(Default)]
pub struct Replay {
    /// A guest that has never asked gets no leases, and so needs no changes.
    active: bool,
    pub(super) backlog: Backlog,
    /// The change that is being replayed, and the thread in the guest that is at it.
    current: Option<(u32, Pending)>,
    /// The changes before this one were waiting when the guest last asked.
    pub(super) horizon: Turn,
    /// Every change before this time is pending or done.
    complete_until: Time,
    lost_track: bool,
    impostors: u64,
    pub on_change: Option<Box<dyn Fn() + Send>>,
    is_announced: bool,
    scanning: bool,
    /// The guest has been given a change, and will ask for the next at once.
    is_mid_round: bool,
    /// Folders that the guest has removed for itself alone. The host brings one back by changing
    /// what is in it, and nothing watches that.
    pub(super) removed_folders: HashSet<Link>,
}

impl Replay {
    pub fn is_active(&self) -> bool {
        self.active
    }

    pub fn reset(&mut self) {
        *self = Self { on_change: self.on_change.take(), ..Self::default() };
    }

    pub(super) fn save(&self) -> SavedReplay {
        SavedReplay {
            active: self.active,
            pending: self.backlog.iter().map(|(_, pending)| pending.clone()).collect(),
            current: self.current.clone(),
            complete_until: self.complete_until,
            lost_track: self.lost_track,
            impostors: self.impostors,
        }
    }

    pub(super) fn restore(&mut self, saved: SavedReplay) {
        saved.pending.into_iter().for_each(|pending| self.backlog.push_pending(pending));
        self.active = saved.active;
        self.current = saved.current;
        self.complete_until = saved.complete_until;
        self.lost_track = saved.lost_track;
        self.impostors = saved.impostors;
    }

    pub(super) fn push(&mut self, change: Change) {
        self.push_creation(change, false);
    }

    pub(super) fn push_creation(&mut self, change: Change, is_cancellable: bool) {
        if self.backlog.len() >= MAX_PENDING && !self.scanning {
            self.lose_track();
        } else if is_cancellable {
            self.backlog.push_cancellable(change);
        } else {
            self.backlog.push(change);
        }
    }

    pub fn lose_track(&mut self) {
        self.lost_track = self.active;
    }

    /// Has the next scan replay only what has changed after `time`.
    pub fn assume_known_until(&mut self, time: Time) {
        self.complete_until = time;
    }

    pub fn complete_until(&mut self, time: Time) {
        if !self.lost_track {
            self.complete_until = time;
        }
    }

    /// Asks the guest to come for its changes, once. It then goes on until there are none.
    pub fn ring(&mut self) {
        if (self.lost_track || self.backlog.len() > 0)
            && !std::mem::replace(&mut self.is_announced, true)
        {
            self.on_change.iter().for_each(|on_change| on_change());
        }
    }

    /// Whether the guest's thread `pid` is replaying a change.
    pub fn is_player(&self, pid: u32) -> bool {
        self.current.as_ref().is_some_and(|(player, _)| *player == pid)
    }

    pub(super) fn current(&self) -> Option<&Change> {
        self.current.as_ref().map(|(_, pending)| &pending.change)
    }

    fn arrived(&mut self) {
        self.current.iter_mut().for_each(|(_, pending)| pending.is_last_try = true);
    }

    /// Whether the guest has yet to finish replaying a write to the file at `link`.
    pub fn owes_write(&self, link: &Link) -> bool {
        self.backlog.has_write(link)
            || matches!(self.current(), Some(Change::Written(current)) if current == link)
    }

    /// Ends the current change. If it never reached the server, its path may lead through a rename
    /// that the guest has yet to hear of, so it gets one more try after the others.
    pub fn pause(&mut self) {
        self.is_mid_round = false;
        if let Some((_, Pending { change, is_last_try: false })) = self.current.take() {
            self.backlog.push_pending(Pending { change, is_last_try: true });
        }
    }
}

/// The host may be in the middle of writing the file. Of two replies that cross, the guest can
/// keep the older, so a size from that moment must not be believed for long.
fn player_lease(attr: &Attr, lease: u64) -> u64 {
    if attr.mode & KIND_MASK == FILE { 0 } else { lease }
}

impl Server {
    /// Starts the next change, for the guest's thread `pid`. Empty if there is none.
    pub fn next_change(&mut self, pid: u32) -> Vec<u8> {
        if let Some(watcher) = self.watches.watcher().filter(|_| !self.replay.is_mid_round) {
            watcher.flush();
        }
        if !self.replay.is_mid_round {
            self.look_for_removed_folders();
        }
        self.replay.pause();
        self.replay.active = true;
        // The guest asks before each command, which must see all that the host has done so far.
        self.replay.is_announced = true;
        self.hide_more();
        self.catch_up();
        self.guard.expire();
        let replay = &mut self.replay;
        if replay.backlog.len() < MAX_PENDING && std::mem::take(&mut replay.lost_track) {
            let since = std::mem::replace(&mut replay.complete_until, just_before_now());
            self.replay.scanning = true;
            self.rescan(since);
            self.replay.scanning = false;
        }
        self.replay.horizon = self.replay.backlog.next_turn();
        while let Some((turn, pending)) = self.replay.backlog.pop() {
            let path = |link| self.nodes.last_known_path(link).map(|path| name::join(&path));
            // The guest has nothing cached in a folder that it has forgotten.
            let paths: Vec<_> = pending.change.links().into_iter().map(path).collect();
            if let Some(paths) = paths.iter().cloned().collect::<Option<Vec<_>>>() {
                let waiting = u32::try_from(self.replay.backlog.len()).unwrap_or(u32::MAX);
                let letter = pending.change.letter();
                self.replay.current = Some((pid, pending));
                self.replay.is_mid_round = true;
                return [&waiting.to_le_bytes()[..], &[letter], &paths.join(&0)].concat();
            }
            if let Change::Moved { from, to, is_folder, .. } = pending.change {
                let change = match paths.first() {
                    Some(Some(_)) => Change::Removed { link: from, is_folder, was: None },
                    _ => Change::Created { link: to, is_folder },
                };
                self.replay.backlog.insert(turn, Pending { change, is_last_try: false });
            }
        }
        self.replay.is_announced = false;
        Vec::new()
    }

    /// Answers with things as they were before the current change.
    pub fn replay_lookup(&mut self, asked: &Link) -> Result<EntryOut> {
        match self.replay.current() {
            Some(Change::Created { link, .. }) if link == asked => Err(Errno::NOENT),
            Some(
                &Change::Removed { ref link, is_folder, was }
                | &Change::Moved { from: ref link, is_folder, was, .. },
            ) if link == asked => match self.former_entry(was, is_folder) {
                Some(entry) => Ok(entry),
                None => self.impostor(asked, is_folder),
            },
            Some(&Change::Moved { ref to, is_folder, replaced, .. }) if to == asked => {
                self.former_entry(replaced, is_folder).ok_or(Errno::NOENT)
            }
            _ => self.lookup(asked).map(|entry| EntryOut {
                attr_valid: player_lease(&entry.attr, entry.attr_valid),
                ..entry
            }),
        }
    }

    fn former_entry(&mut self, id: Option<NodeId>, is_folder: bool) -> Option<EntryOut> {
        let stat = self.nodes.get(id?).ok().filter(|n| n.stat.is_folder() == is_folder)?.stat;
        self.nodes.count_lookup(id?);
        Some(EntryOut { node: id?, attr: self.attr(&stat), ..Default::default() })
    }

    /// A stand-in for a file that may be long gone. The next lookup replaces it.
    pub(super) fn impostor(&mut self, link: &Link, is_folder: bool) -> Result<EntryOut> {
        self.replay.impostors += 1;
        let kind = if is_folder { FOLDER } else { FILE };
        let stat = Stat::imaginary(kind, self.replay.impostors);
        let node = self.nodes.remember(self.nodes.get(link.folder)?.export, stat)?;
        Ok(EntryOut { node, attr: self.attr(&stat), ..Default::default() })
    }

    pub fn replay_creation(&mut self, asked: &Link) -> Result<EntryOut> {
        match self.replay.current() {
            Some(&Change::Created { ref link, is_folder }) if link == asked => {
                self.replay.current = None;
                self.interests.note_presence(asked);
                self.impostor(asked, is_folder)
            }
            _ => Err(Errno::NOENT),
        }
    }

    /// A removal, or with a target, a rename.
    pub fn replay_departure(&mut self, asked: &Link, target: Option<&Link>) -> Result<()> {
        let dead = match (self.replay.current(), target) {
            (Some(Change::Removed { link, was, .. }), None) if link == asked => *was,
            (Some(Change::Moved { from, to, replaced, .. }), Some(target))
                if (from, to) == (asked, target) =>
            {
                *replaced
            }
            _ => return Err(Errno::NOENT),
        };
        self.replay.arrived();
        if let Some(id) = dead
            && self.nodes.get(id).is_ok_and(|n| n.stat.is_folder() && n.links().is_empty())
        {
            self.nodes.bury(id);
        }
        Ok(())
    }

    /// The guest checks its rights on a folder even to remove the last file in it.
    pub fn replay_getattr(&mut self, id: NodeId) -> Result<AttrOut> {
        if let Some(Change::Refreshed { link, .. }) = self.replay.current()
            && self.nodes.child(link) == Some(id)
        {
            self.replay.arrived();
        }
        let leased = |out: AttrOut| AttrOut { valid: player_lease(&out.attr, out.valid), ..out };
        self.getattr(id).map(leased).or_else(|_| {
            Ok(AttrOut { attr: self.attr(&self.nodes.get(id)?.stat), ..Default::default() })
        })
    }

    pub fn replay_setattr(&mut self, id: NodeId) -> Result<AttrOut> {
        if matches!(self.replay.current(), Some(Change::Written(_) | Change::Touched(_))) {
            self.replay.arrived();
        }
        self.replay_getattr(id)
    }

    /// With no flags in the reply, the guest drops the file's cached pages.
    pub fn replay_open(&mut self, id: NodeId) -> Result<OpenOut> {
        let node = self.nodes.get_mut(id)?;
        node.opens = node.opens.saturating_add(1);
        Ok(OpenOut::default())
    }
}
