//! The host descriptors of files that the guest has open, of which there is a bounded number.
//!
//! A file that still has a name can be closed and opened again unseen. Only a file that has none
//! depends on its descriptor.

use std::collections::BTreeMap;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::Result;
use super::nodes::NodeId;
use super::sys::Handle;

#[derive(Clone)]
pub struct Held {
    pub file: Handle,
    pub writable: bool,
}

pub struct Descriptors {
    held: BTreeMap<NodeId, Held>,
    capacity: usize,
    /// Where the search for a descriptor to close goes on, so that each takes its turn.
    hand: NodeId,
}

impl Descriptors {
    /// Takes at most half of what the process may open, which leaves the rest to the network.
    pub fn new() -> Self {
        let limit = getrlimit(Resource::Nofile).current.and_then(|n| usize::try_from(n).ok());
        let capacity = (limit.unwrap_or(usize::MAX) / 2).clamp(4, 1 << 16);
        Self { held: BTreeMap::new(), capacity, hand: 0 }
    }

    pub fn get(&self, id: NodeId) -> Option<&Held> {
        self.held.get(&id)
    }

    /// Makes sure of room for one more, if need be by closing one that is `replaceable`.
    pub fn make_room(&mut self, replaceable: impl Fn(NodeId) -> bool) -> Result<()> {
        if self.held.len() >= self.capacity {
            let turns = self.held.range(self.hand..).chain(self.held.range(..self.hand));
            self.hand = turns.map(|(&id, _)| id).find(|&id| replaceable(id)).ok_or(Errno::NFILE)?;
            self.held.remove(&self.hand);
        }
        Ok(())
    }

    pub fn insert(&mut self, id: NodeId, held: Held) {
        self.held.insert(id, held);
    }

    pub fn close(&mut self, id: NodeId) {
        self.held.remove(&id);
    }
}
