//! The FUSE server: what each request does, whichever way it came.

mod attributes;
mod entries;
mod files;
mod gate;
mod listing;
mod persist;
mod resolve;

use std::io;

use rustix::io::Errno;

pub use self::entries::New;
use self::listing::Listings;
use super::abi::{self, feature};
use super::descriptors::Descriptors;
use super::nodes::{NodeId, Nodes, ROOT};
use super::{Export, Owner, Result};

const MAX_PAGES: u16 = 256;
const PAGE_SIZE: u32 = 4096;

/// Locks are left out, so the guest's kernel keeps them itself, and so is the writeback cache, so
/// a write is on the host when it returns.
const FEATURES: u32 = feature::ASYNC_READ
    | feature::ATOMIC_O_TRUNC
    | feature::BIG_WRITES
    | feature::AUTO_INVAL_DATA
    | feature::DO_READDIRPLUS
    | feature::ASYNC_DIO
    | feature::PARALLEL_DIROPS
    | feature::MAX_PAGES
    | feature::CACHE_SYMLINKS
    | feature::HANDLE_KILLPRIV_V2;

pub struct Server {
    exports: Vec<Export>,
    owner: Owner,
    /// The host device whose inode numbers the guest sees unchanged.
    home_device: u64,
    nodes: Nodes,
    descriptors: Descriptors,
    listings: Listings,
}

impl Server {
    pub fn new(exports: Vec<Export>, owner: Owner) -> io::Result<Self> {
        for (index, export) in exports.iter().enumerate() {
            if exports.iter().take(index).any(|earlier| earlier.name == export.name) {
                let problem = format!("two shares are named {:?}", export.name);
                return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
            }
        }
        let home_device = match exports.iter().min_by_key(|export| export.read_only) {
            Some(export) => export.volume.stat(&export.root)?.identity.device,
            None => 0,
        };
        Ok(Self {
            exports,
            owner,
            home_device,
            nodes: Nodes::after(ROOT),
            descriptors: Descriptors::new(),
            listings: Listings::default(),
        })
    }

    pub fn init(&mut self, offer: &abi::InitIn) -> Result<abi::InitOut> {
        if offer.major != abi::MAJOR || offer.minor < abi::OLDEST_MINOR {
            return Err(Errno::PROTO);
        }
        self.reset();
        Ok(abi::InitOut {
            major: abi::MAJOR,
            minor: abi::MINOR,
            max_readahead: offer.max_readahead,
            flags: offer.flags & FEATURES,
            max_background: 64,
            congestion_threshold: 48,
            max_write: u32::from(MAX_PAGES) * PAGE_SIZE,
            time_gran: 1,
            max_pages: MAX_PAGES,
            ..Default::default()
        })
    }

    /// Forgets all that the guest knew.
    pub fn reset(&mut self) {
        self.nodes = Nodes::after(self.nodes.last());
        self.descriptors = Descriptors::new();
        self.listings = Listings::default();
    }

    pub fn forget(&mut self, id: NodeId, lookups: u64) {
        self.nodes.forget(id, lookups);
    }

    /// Lets go of what was held for nodes that are gone. Runs after each request.
    pub fn tidy(&mut self) {
        while let Some(id) = self.nodes.pop_dropped() {
            self.descriptors.close(id);
        }
    }

    fn export(&self, index: usize) -> Result<&Export> {
        self.exports.get(index).ok_or(Errno::STALE)
    }

    fn export_of(&self, id: NodeId) -> Result<&Export> {
        self.export(self.nodes.get(id)?.export)
    }
}
