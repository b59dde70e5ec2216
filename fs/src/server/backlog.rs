//! The host's changes that the guest has yet to replay, less those that cancel out.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::name::Name;
use crate::nodes::{Link, NodeId};

/// Snapshots hold these, so new variants go at the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    Created {
        link: Link,
        is_folder: bool,
    },
    Removed {
        link: Link,
        is_folder: bool,
        was: Option<NodeId>,
    },
    Moved {
        from: Link,
        to: Link,
        is_folder: bool,
        was: Option<NodeId>,
        replaced: Option<NodeId>,
    },
    Written(Link),
    Touched(Link),
    /// The guest is to forget what it knows of `names` in the folder at `link`, and the folder's
    /// own attributes. That raises no event.
    Refreshed {
        link: Link,
        names: Vec<Name>,
    },
}

impl Change {
    pub fn to_file(link: Link, has_contents: bool) -> Self {
        if has_contents { Self::Written(link) } else { Self::Touched(link) }
    }

    /// What stands for it on the wire.
    pub fn letter(&self) -> u8 {
        match self {
            Self::Created { is_folder: true, .. } => b'C',
            Self::Created { .. } => b'c',
            Self::Removed { is_folder: true, .. } => b'R',
            Self::Removed { .. } => b'r',
            Self::Moved { .. } => b'm',
            Self::Written(_) => b'w',
            Self::Touched(_) => b't',
            Self::Refreshed { names, .. } if names.is_empty() => b'l',
            Self::Refreshed { .. } => b'L',
        }
    }

    /// The entries that it is about.
    pub fn links(&self) -> Vec<&Link> {
        match self {
            Self::Moved { from, to, .. } => vec![from, to],
            Self::Created { link, .. }
            | Self::Removed { link, .. }
            | Self::Refreshed { link, .. }
            | Self::Written(link)
            | Self::Touched(link) => vec![link],
        }
    }

    /// Whether its names mean other files after it.
    pub fn is_structural(&self) -> bool {
        matches!(self, Self::Created { .. } | Self::Removed { .. } | Self::Moved { .. })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Pending {
    pub change: Change,
    /// It has reached the server, or has had its second try.
    pub is_last_try: bool,
}

/// A change's place in the order. Each has two, since a rename may be split.
pub type Turn = u64;

#[derive(Default)]
pub struct Backlog {
    pending: BTreeMap<Turn, Pending>,
    /// The turns of each entry's changes, in order.
    by_link: HashMap<Link, Vec<Turn>>,
    /// Creations under a name that was free, so that a removal leaves all as it was.
    cancellable: HashSet<Turn>,
    next: Turn,
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.pending.len()
    }

    pub fn next_turn(&self) -> Turn {
        self.next
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Turn, &Pending)> {
        self.pending.iter().map(|(turn, pending)| (*turn, pending))
    }

    /// What has happened to the file that is at `link` now, from the newest back to its arrival.
    fn latest<'a>(&'a self, link: &Link) -> impl Iterator<Item = (Turn, &'a Change)> + use<'a> {
        let turns = self.by_link.get(link).into_iter().flatten().rev();
        let changes = turns.filter_map(|turn| Some((*turn, &self.pending.get(turn)?.change)));
        let mut has_arrived = false;
        changes.take_while(move |(_, it)| !std::mem::replace(&mut has_arrived, it.is_structural()))
    }

    pub fn has_write(&self, link: &Link) -> bool {
        self.latest(link).any(|(_, change)| matches!(change, Change::Written(_)))
    }

    /// Adds `change`, unless it only repeats one that is waiting.
    pub fn push(&mut self, change: Change) {
        let repeats = |link: &Link| self.latest(link).any(|(_, other)| *other == change);
        if matches!(change, Change::Moved { .. }) || !change.links().into_iter().all(repeats) {
            self.push_pending(Pending { change, is_last_try: false });
        }
    }

    pub fn push_pending(&mut self, pending: Pending) {
        self.insert(self.next, pending);
        self.next += 2;
    }

    /// Adds the creation of a file under a name that was free.
    pub fn push_cancellable(&mut self, change: Change) {
        self.cancellable.insert(self.next);
        self.push_pending(Pending { change, is_last_try: false });
    }

    /// `turn` is one that has been taken out.
    pub fn insert(&mut self, turn: Turn, pending: Pending) {
        for link in pending.change.links() {
            let turns = self.by_link.entry(link.clone()).or_default();
            turns.insert(turns.partition_point(|other| *other < turn), turn);
        }
        self.pending.insert(turn, pending);
    }

    /// If the guest has yet to hear that the file at `link` was made, it never will. Says whether.
    pub fn cancel_creation(&mut self, link: &Link) -> bool {
        let turns: Vec<_> = self.latest(link).map(|(turn, _)| turn).collect();
        let is_unheard = turns.last().is_some_and(|turn| self.cancellable.contains(turn));
        if is_unheard {
            turns.into_iter().for_each(|turn| _ = self.take(turn));
        }
        is_unheard
    }

    pub fn pop(&mut self) -> Option<(Turn, Pending)> {
        let turn = *self.pending.keys().next()?;
        Some((turn, self.take(turn)?))
    }

    pub fn take(&mut self, turn: Turn) -> Option<Pending> {
        let pending = self.pending.remove(&turn)?;
        self.cancellable.remove(&turn);
        for link in pending.change.links() {
            let Some(turns) = self.by_link.get_mut(link) else { continue };
            if let Ok(index) = turns.binary_search(&turn) {
                turns.remove(index);
            }
            if turns.is_empty() {
                self.by_link.remove(link);
            }
        }
        Some(pending)
    }
}
