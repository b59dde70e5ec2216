//! Turns the host's events into changes for the guest to replay.
//!
//! The server's own changes raise events too. Those are compared with the node table, which
//! already has them, so that only a difference is replayed.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::Server;
use super::backlog::Change;
use crate::git::View;
use crate::nodes::{Link, NodeId, ROOT};
use crate::pinned::Pinned;
use crate::stat::{Stat, Time};
use crate::sys::{Event, EventKind};

/// How long the second half of a rename may take to follow the first.
const RENAME_TIMEOUT: Duration = Duration::from_millis(20);
/// How far a file's times may lag behind the clock, on the coarsest filesystem.
const CLOCK_SLACK: Duration = Duration::from_secs(2);
/// With more changes waiting than this, a file that is saved by a rename is replayed as written.
const BUSY: usize = 64;

/// Each is looked at before every command.
const MAX_REMOVED_FOLDERS: usize = 256;

/// What the last request changed.
#[derive(Default)]
pub struct OwnChanges {
    pub links: Vec<Link>,
    pub nodes: Vec<NodeId>,
    pub closed: Option<NodeId>,
    /// Guarded files, whose harmless part is yet to be passed on.
    pub copies: Vec<Link>,
    /// Folders in which the guest may now have copies of its own, with their paths.
    pub guarded_folders: Vec<(Pinned, PathBuf)>,
}

/// How the host's entry compares with the table's.
struct Review {
    now: Option<Stat>,
    /// The node that the table had here, if it is still here.
    same: Option<NodeId>,
    /// That node, if it is not.
    gone: Option<NodeId>,
}

/// A time that is before the times of all changes from now on.
pub fn just_before_now() -> Time {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(CLOCK_SLACK);
    Time { seconds: now.as_secs().cast_signed(), nanos: now.subsec_nanos() }
}

impl Server {
    /// Does what can wait until the last reply is on its way, and takes in the host's events.
    pub fn catch_up(&mut self) {
        for id in self.own_changes.nodes.clone() {
            // What the guest has removed needs no more attention.
            if self.nodes.get(id).is_ok_and(|node| node.stat.links > 0)
                && let Ok(file) = self.pin(id)
                && let Ok(node) = self.nodes.get_mut(id)
            {
                node.stat = Stat { identity: node.stat.identity, ..file.stat };
            }
        }
        while !self.observe_batch() {}
        self.own_changes = OwnChanges::default();
        self.let_go();
        self.replay.ring();
    }

    /// Returns whether that was all.
    fn observe_batch(&mut self) -> bool {
        let Some(watcher) = self.watches.watcher() else { return true };
        let mut events = Vec::new();
        let started = just_before_now();
        let mut complete = watcher.read(&mut events);
        if let Some(last @ Event { kind: EventKind::MovedFrom(_), .. }) = events.last()
            && !self.own_changes.links.iter().any(|link| Some(&link.name) == last.name.as_ref())
        {
            watcher.wait(RENAME_TIMEOUT);
            complete = watcher.read(&mut events);
        }
        let mut arrivals = HashMap::new();
        for event in &events {
            if let EventKind::MovedTo(cookie) = event.kind {
                arrivals.insert(cookie, self.subjects(event));
            }
        }
        for event in &events {
            match event.kind {
                EventKind::Lost => self.replay.lose_track(),
                EventKind::Ended => {
                    self.watches.nodes(event.watch).to_vec().iter().for_each(|&id| {
                        self.watches.remove(id);
                        self.nodes.retire(id);
                    });
                }
                EventKind::MovedFrom(cookie) => {
                    for from in self.subjects(event) {
                        let targets = arrivals.entry(cookie).or_default();
                        let export = |link: &Link| self.nodes.get(link.folder).map(|n| n.export);
                        match targets.iter().position(|to| export(to) == export(&from)) {
                            Some(index) => self.moved(from, targets.remove(index), event.is_folder),
                            None => self.happened(from, event),
                        }
                    }
                }
                EventKind::MovedTo(cookie) => {
                    let unpaired = arrivals.remove(&cookie).unwrap_or_default();
                    unpaired.into_iter().for_each(|link| self.happened(link, event));
                }
                _ => self.subjects(event).into_iter().for_each(|link| self.happened(link, event)),
            }
        }
        if complete {
            self.replay.complete_until(started);
        }
        complete
    }

    /// The entries that `event` is about, as far as the guest may know of them.
    fn subjects(&self, event: &Event) -> Vec<Link> {
        let subject = |&id: &NodeId| match &event.name {
            None => self.nodes.get(id).ok()?.links().last().cloned(),
            Some(name) => {
                let link = Link { folder: id, name: name.clone() };
                let path = self.nodes.last_known_path(&link)?;
                self.hiding(self.nodes.get(id).ok()?.export, path.get(1..)?).map(|_| link)
            }
        };
        self.watches.nodes(event.watch).iter().filter_map(subject).collect()
    }

    fn is_own(&self, link: &Link) -> bool {
        self.own_changes.links.contains(link)
            || self.nodes.child(link).is_some_and(|id| self.own_changes.nodes.contains(&id))
    }

    fn happened(&mut self, link: Link, event: &Event) {
        let is_folder = event.is_folder;
        let known = self.nodes.child(&link);
        match event.kind {
            EventKind::Unsure => self.compare(link, None),
            // These have just been looked at.
            EventKind::Written | EventKind::Touched | EventKind::Closed
                if known.is_some_and(|id| self.own_changes.nodes.contains(&id)) => {}
            EventKind::Closed if known.is_some() && known == self.own_changes.closed => {}
            _ if self.is_own(&link) => self.compare(link, None),
            EventKind::Closed if known.is_some() => self.compare(link, None),
            EventKind::Written | EventKind::Closed if !is_folder => {
                self.replay.push(Change::Written(link));
            }
            EventKind::Created => self.arrived(link, is_folder, true),
            EventKind::MovedTo(_) => {
                self.arrived(link.clone(), is_folder, false);
                self.replay.push(Change::to_file(link, !is_folder));
            }
            EventKind::Removed | EventKind::MovedFrom(_) => {
                let Review { now, gone, .. } = self.review(&link);
                if now.is_none() {
                    self.disown(&link);
                }
                if gone.is_some() || !self.cancel_creation(&link) {
                    self.departed(link, is_folder, gone);
                }
            }
            _ => self.replay.push(Change::Touched(link)),
        }
    }

    fn moved(&mut self, from: Link, to: Link, is_folder: bool) {
        if self.is_own(&from) && self.is_own(&to) {
            self.compare(from, None);
            return self.compare(to, None);
        }
        let was = self.review(&from).gone;
        let replaced = self.review(&to).gone;
        replaced.into_iter().for_each(|id| self.write_off(id));
        self.guard.expire();
        self.move_owners(&from, &to, false);
        // `ln -f` makes its link under another name first, which may have been gone when it was heard of.
        if let Some(other) = self.other_name(&to).filter(|_| was.is_none()) {
            self.replay.push(Change::Touched(other));
        }
        let may_merge = !is_folder && was.is_none() && self.replay.backlog.len() > BUSY;
        if may_merge && self.cancel_creation(&from) {
            replaced.into_iter().for_each(|id| self.displaced(to.clone(), id));
            self.replay.push(Change::Created { link: to.clone(), is_folder });
            return self.replay.push(Change::Written(to));
        }
        self.replay.push(Change::Moved { from, to, is_folder, was, replaced });
    }

    /// A file that has come and gone unseen leaves only its folder's time to catch up with.
    fn cancel_creation(&mut self, link: &Link) -> bool {
        let folder = self.nodes.get(link.folder).ok().and_then(|node| node.last_known_link());
        let Some(folder) = folder.cloned() else { return false };
        let is_cancelled = self.replay.backlog.cancel_creation(link);
        if is_cancelled {
            self.replay.push(Change::Refreshed { link: folder, names: Vec::new() });
        }
        is_cancelled
    }

    /// `was_free` says that nothing had that name just before.
    fn arrived(&mut self, link: Link, is_folder: bool, was_free: bool) {
        if let Some(id) = self.review(&link).gone {
            self.displaced(link.clone(), id);
        }
        let is_cancellable = was_free && self.nodes.child(&link).is_none();
        let other = self.other_name(&link);
        self.replay.push_creation(Change::Created { link, is_folder }, is_cancellable);
        other.into_iter().for_each(|other| self.replay.push(Change::Touched(other)));
    }

    /// Another name of the file that has come to `link`, under which its count of links has changed.
    fn other_name(&self, link: &Link) -> Option<Link> {
        let node = self.nodes.get(self.nodes.child(link)?).ok()?;
        node.links().iter().find(|other| *other != link).cloned()
    }

    fn displaced(&mut self, link: Link, id: NodeId) {
        let is_folder = self.nodes.get(id).is_ok_and(|node| node.stat.is_folder());
        self.departed(link, is_folder, Some(id));
    }

    fn departed(&mut self, link: Link, is_folder: bool, was: Option<NodeId>) {
        was.into_iter().for_each(|id| self.write_off(id));
        self.replay.push(Change::Removed { link, is_folder, was });
    }

    /// The guest is about to take this file for dead, so if it turns up again it is a new node.
    fn write_off(&mut self, id: NodeId) {
        if self.nodes.get(id).is_ok_and(|node| node.stat.is_folder() || node.stat.links <= 1) {
            self.nodes.retire(id);
        }
    }

    /// Brings the table's entry at `link` in line with the host.
    fn review(&mut self, link: &Link) -> Review {
        let folder = self.folder(link.folder);
        let now = folder.as_ref().ok().and_then(|folder| self.stat_in(folder, &link.name).ok());
        let known = self.nodes.child(link);
        let found =
            folder.ok().zip(now).and_then(|(f, now)| self.nodes.find(f.export, now.identity));
        if known.is_some() && known == found {
            return Review { now, same: known, gone: None };
        }
        match found {
            Some(id) => self.nodes.link(link.clone(), id),
            None => _ = self.nodes.unlink(link),
        }
        Review { now, same: None, gone: known }
    }

    /// Replays whatever differs between the host and the table at `link`. With a time, events were
    /// missed from then on, and only what has changed since is of interest.
    fn compare(&mut self, link: Link, since: Option<Time>) {
        if link.folder == ROOT {
            return;
        }
        let Review { now, same, gone } = self.review(&link);
        if let Some(id) = gone {
            self.displaced(link.clone(), id);
        }
        let Some(now) = now else { return };
        let is_recent = since.is_some_and(|since| now.changed >= since);
        match same.and_then(|id| self.nodes.get(id).ok()).map(|node| node.stat) {
            // A folder's own entries speak for its contents.
            Some(known) if now.is_folder() && now.permissions == known.permissions => {}
            Some(known) if is_recent || !now.has_contents_of(&known) => {
                self.replay.push(Change::to_file(link, now.is_file()));
            }
            Some(known) if now.permissions != known.permissions => {
                self.replay.push(Change::Touched(link));
            }
            None if since.is_none() || is_recent || gone.is_some() => {
                self.replay.push(Change::Created { link, is_folder: now.is_folder() });
            }
            _ => {}
        }
    }

    /// Remembers that the guest is told of no folder at `link`, though the host has one.
    pub(super) fn note_removed_folder(&mut self, link: &Link) {
        if self.replay.removed_folders.len() < MAX_REMOVED_FOLDERS {
            self.replay.removed_folders.insert(link.clone());
        }
    }

    pub(super) fn look_for_removed_folders(&mut self) {
        for link in std::mem::take(&mut self.replay.removed_folders) {
            let Ok(folder) = self.folder(link.folder) else { continue };
            if matches!(self.copies.view(&folder.host, &link.name), Ok(View::Removed)) {
                self.note_removed_folder(&link);
            } else {
                self.compare(link, None);
            }
        }
    }

    /// Watches every file that the guest knows, and finds what has changed `since` a time.
    pub(super) fn rescan(&mut self, since: Time) {
        let mut ids: Vec<_> = self.nodes.iter().map(|(id, _)| id).collect();
        ids.sort_unstable();
        for id in ids {
            self.watch(id);
            let Ok(folder) = self.folder(id) else { continue };
            let mut names = self.nodes.names_in(id);
            if folder.host.stat.changed >= since {
                names.extend(folder.host.names().unwrap_or_default());
                names.sort_unstable();
                names.dedup();
                let own = self.nodes.get(id).ok().and_then(|node| node.links().last().cloned());
                own.into_iter().for_each(|link| self.replay.push(Change::Touched(link)));
            }
            names.into_iter().for_each(|name| self.compare(Link { folder: id, name }, Some(since)));
        }
    }
}
