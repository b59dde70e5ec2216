//! The FUSE server: what each request does, whichever way it came.

mod attributes;
mod backlog;
mod entries;
mod files;
mod gate;
mod guarded;
mod hiding;
mod leases;
mod links;
mod listing;
mod mount_points;
mod observe;
mod owners;
mod persist;
mod record;
mod refresh;
mod replay;
mod resolve;
mod retries;
mod substitutes;
mod worktrees;

use std::io;
use std::path::Path;

use rustix::io::Errno;

pub use self::entries::New;
pub use self::hiding::Hider;
use self::leases::Watches;
use self::links::LinkCache;
use self::listing::Listings;
use self::mount_points::MountPoints;
use self::observe::OwnChanges;
use self::owners::Owners;
use self::refresh::Interests;
use self::replay::Replay;
use self::retries::Retries;
use self::substitutes::Substitutes;
use super::abi::{self, feature};
use super::descriptors::Descriptors;
use super::git::{Copies, Guard};
use super::hidden::{Hidden, MatchState, Pattern};
use super::jobs::{Ended, Jobs};
use super::nodes::{NodeId, Nodes, ROOT};
use super::undo::Recorder;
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
    | feature::HANDLE_KILLPRIV_V2
    | feature::INIT_EXT;

pub struct Server {
    exports: Vec<Export>,
    owner: Owner,
    owners: Owners,
    /// Who makes the current request.
    pub caller: Owner,
    /// The host device whose inode numbers the guest sees unchanged.
    home_device: u64,
    nodes: Nodes,
    descriptors: Descriptors,
    listings: Listings,
    hidden: Hidden,
    /// For each export.
    hiding_at_top: Vec<MatchState>,
    /// Beside the server's own folders.
    has_hidden_paths: bool,
    pub hider: Hider,
    mount_points: MountPoints,
    pub(super) guard: Guard,
    copies: Copies,
    substitutes: Substitutes,
    link_cache: LinkCache,
    recorder: Option<Recorder>,
    /// The current request changes the contents of a file.
    is_writing: bool,
    /// The number of the current request, if that may be put off.
    pub deferrable: Option<u64>,
    pub jobs_ended: Ended,
    /// By request, and whether it is the journal's turn.
    syncs: Jobs<(u64, bool), Result<()>>,
    pub watches: Watches,
    pub replay: Replay,
    pub interests: Interests,
    own_changes: OwnChanges,
    pub retries: Retries,
    /// How many requests have come, for benchmarks to read.
    pub requests: u64,
    /// How many of them were answered. The rest are forgets, which the kernel batches by chance.
    pub replies: u64,
}

impl Server {
    pub fn new(exports: Vec<Export>, owner: Owner) -> io::Result<Self> {
        for (index, export) in exports.iter().enumerate() {
            if exports.iter().take(index).any(|earlier| earlier.name == export.name) {
                let problem = format!("two shares are named {:?}", export.name);
                return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
            }
        }
        let home = exports.iter().min_by_key(|export| export.read_only);

        let writable = exports.iter().filter(|export| !export.read_only);
        let mut server = Self {
            owner,
            owners: Owners::default(),
            caller: owner,
            hider: Hider::default(),
            has_hidden_paths: exports.iter().any(|export| !export.hidden.is_empty()),
            mount_points: MountPoints::of(&exports),
            substitutes: Substitutes::default(),
            link_cache: LinkCache::default(),
            interests: Interests::default(),
            home_device: home.map_or(0, |export| export.root.stat.identity.device),
            nodes: Nodes::after(ROOT),
            descriptors: Descriptors::new(),
            listings: Listings::default(),
            hidden: Hidden::default(),
            hiding_at_top: Vec::new(),
            guard: Guard::new(writable.map(Export::host_folder)),
            copies: Copies::default(),
            recorder: None,
            is_writing: false,
            deferrable: None,
            jobs_ended: Ended::default(),
            syncs: Jobs::default(),
            watches: Watches::new(&exports),
            replay: Replay::default(),
            own_changes: OwnChanges::default(),
            retries: Retries::default(),
            requests: 0,
            replies: 0,
            exports,
        };
        let patterns = server.exports.iter().flat_map(|export| export.hidden.clone());
        server.hide(patterns.chain(Copies::temporary_stores()).collect());
        Ok(server)
    }

    /// The server trusts that folder, so it is hidden in case it lies in an export.
    pub fn keep_copies_in(&mut self, folder: &Path) -> io::Result<()> {
        let (parent, name) =
            folder.parent().zip(folder.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        let folder = folder.canonicalize().or_else(|_| {
            Path::new(".").join(parent).canonicalize().map(|parent| parent.join(name))
        })?;
        self.hide(vec![Pattern::exact(&folder)]);
        self.copies = Copies::kept_in(&folder);
        self.substitutes = Substitutes::kept_in(&folder);
        self.owners = Owners::kept_in(&folder);
        Ok(())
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
            flags2: feature::DIRECT_IO_ALLOW_MMAP,
            ..Default::default()
        })
    }

    /// Forgets all that the guest knew.
    pub fn reset(&mut self) {
        self.nodes = Nodes::after(self.nodes.last());
        self.descriptors = Descriptors::new();
        self.listings = Listings::default();
        self.watches.clear();
        self.replay.reset();
        self.interests = Interests::default();
        self.mount_points = MountPoints::of(&self.exports);
        self.retries = Retries::default();
    }

    pub fn forget(&mut self, id: NodeId, lookups: u64) {
        self.nodes.forget(id, lookups);
    }

    /// What a job must be given, if the current request may be put off for one.
    fn job_counter(&self) -> Option<Ended> {
        self.deferrable.map(|_| self.jobs_ended.clone())
    }

    pub fn drop_jobs(&mut self) {
        self.syncs = Jobs::default();
        self.recorder.iter_mut().for_each(Recorder::drop_jobs);
    }

    /// Does what must be done between a request and its reply.
    pub fn finish_request(&mut self) {
        for link in std::mem::take(&mut self.own_changes.copies) {
            // The guest's own change stands. The next one brings this along.
            if let Err(error) = self.publish(&link) {
                tracing::debug!("cannot update the host's {:?}: {error}", link.name);
            }
        }
        for (folder, path) in std::mem::take(&mut self.own_changes.guarded_folders) {
            self.copies.label_folder(&folder, &path);
        }
        if let Some(recorder) = &mut self.recorder {
            recorder.finish(std::mem::take(&mut self.is_writing));
        }
    }

    /// Lets go of what was held for nodes that are gone.
    fn let_go(&mut self) {
        self.retries.expire();
        while let Some(id) = self.nodes.pop_dropped() {
            self.descriptors.close(id);
            self.watches.remove(id);
            self.interests.forget(id);
            self.owners.forget(id);
        }
    }

    fn export(&self, index: usize) -> Result<&Export> {
        self.exports.get(index).ok_or(Errno::STALE)
    }

    fn export_of(&self, id: NodeId) -> Result<&Export> {
        self.export(self.nodes.get(id)?.export)
    }
}
