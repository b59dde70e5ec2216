//! The disk's part of the journal: each cluster is saved before its first write under a checkpoint.
//!
//! The disk itself stays one overlay, so no number of checkpoints makes a read any longer.

use std::collections::HashSet;
use std::io;

use serde::{Deserialize, Serialize};

use super::Disk;
use crate::journal::{Journal, Log, Stream};

/// That of qcow2.
const CLUSTER_SIZE: u64 = 64 << 10;

#[derive(Serialize, Deserialize)]
struct Cluster<B> {
    index: u64,
    /// `None` if it was still the base's.
    bytes: Option<B>,
}

pub(super) struct Recorder {
    journal: Journal,
    /// With the clusters that it holds.
    log: Option<(Log, HashSet<u64>)>,
}

impl Recorder {
    pub(super) fn new(journal: Journal) -> Self {
        Self { journal, log: None }
    }

    /// Saves what a write of `len` bytes at `offset` would destroy.
    pub(super) fn keep(&mut self, disk: &Disk, offset: u64, len: u64) -> io::Result<()> {
        self.log.take_if(|(log, _)| !log.is_current(&self.journal));
        let (log, saved) = match &mut self.log {
            Some(log) => log,
            none => none.insert((Log::start(&self.journal, Stream::Disk)?, HashSet::new())),
        };
        for index in offset / CLUSTER_SIZE..(offset + len).div_ceil(CLUSTER_SIZE) {
            if !saved.contains(&index) {
                let bytes = disk.own_bytes(index * CLUSTER_SIZE, CLUSTER_SIZE)?;
                log.append(&[Cluster {
                    index,
                    bytes: bytes.as_deref().map(serde_bytes::Bytes::new),
                }])?;
                saved.insert(index);
            }
        }
        Ok(())
    }
}

impl Disk {
    /// Visits each cluster that was written since the checkpoint, with its offset and old bytes.
    fn past(
        &self,
        journal: &Journal,
        since: u64,
        mut visit: impl FnMut(u64, Vec<u8>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut seen = HashSet::new();
        Stream::Disk.read(journal, since, |_, cluster: Cluster<serde_bytes::ByteBuf>| {
            let offset = cluster.index.checked_mul(CLUSTER_SIZE).filter(|&at| at < self.size());
            let offset =
                offset.ok_or_else(|| io::Error::other("the journal is of another disk"))?;
            match cluster.bytes {
                _ if !seen.insert(offset) => Ok(()),
                Some(bytes) => visit(offset, bytes.into_vec()),
                None => visit(offset, self.base_bytes(offset, CLUSTER_SIZE)?),
            }
        })
    }

    /// Returns the disk to the checkpoint `since`. That is recorded under the newest checkpoint, so
    /// it can be undone, and if it is cut short it is finished by doing it again.
    pub fn roll_back(&self, journal: &Journal, since: u64) -> io::Result<()> {
        let mut recorder = Recorder::new(journal.clone());
        self.past(journal, since, |offset, bytes| {
            recorder.keep(self, offset, bytes.len() as u64)?;
            self.write_bytes(&bytes, offset)
        })?;
        self.flush()
    }
}

impl Journal {
    /// How many clusters of the disk were written since the checkpoint `since`.
    #[doc(hidden)]
    pub fn clusters_written(&self, since: u64) -> io::Result<usize> {
        let mut seen = HashSet::new();
        Stream::Disk.read(self, since, |_, index: u64| {
            seen.insert(index);
            Ok(())
        })?;
        Ok(seen.len())
    }
}
