//! The disk's part of the journal: each cluster is saved before its first write under a checkpoint.
//!
//! The disk itself stays one overlay, so no number of checkpoints makes a read any longer.

use std::collections::HashSet;
use std::io;

use clawk_devices::blk::{CLUSTER_SIZE, Disk, Recorder};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Journal, Log, Stream};

/// How many clusters a rollback restores between two syncs of the journal.
const BATCH: usize = 256;

#[derive(Serialize, Deserialize)]
struct Cluster<B> {
    index: u64,
    /// `None` if it was still the base's.
    bytes: Option<B>,
}

/// Saves a disk's old clusters in a journal, and puts them back.
pub struct DiskJournal {
    journal: Journal,
    /// With the clusters that it holds.
    log: Option<(Log, HashSet<u64>)>,
}

impl Recorder for DiskJournal {
    /// A filesystem cannot be rolled back in part, so old bytes are synced before they are lost. A
    /// cluster that was the base's can wait for the flush that makes it the overlay's.
    fn keep(&mut self, disk: &Disk, clusters: &mut dyn Iterator<Item = u64>) -> io::Result<()> {
        if self.log.as_ref().is_some_and(|(log, _)| !log.is_current(&self.journal)) {
            self.sync()?;
            self.log = None;
        }
        let (log, saved) = match &mut self.log {
            Some(log) => log,
            none => none.insert((Log::start(&self.journal, Stream::Disk)?, HashSet::new())),
        };
        let mut done = Vec::new();
        let mut has_bytes = false;
        for index in clusters.filter(|index| !saved.contains(index)) {
            let bytes = disk.own_bytes(index)?;
            log.append(&[Cluster { index, bytes: bytes.as_deref().map(serde_bytes::Bytes::new) }])?;
            has_bytes |= bytes.is_some();
            done.push(index);
        }
        if has_bytes {
            log.sync()?;
        }
        saved.extend(done);
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        match self.log.as_mut().map_or(Ok(()), |(log, _)| log.sync()) {
            // Its checkpoint has been forgotten.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }
}

impl DiskJournal {
    /// Records in `journal`, which has a checkpoint.
    pub fn new(journal: Journal) -> Self {
        Self { journal, log: None }
    }

    /// Returns `disk` to the checkpoint `since`. That is recorded under the newest checkpoint, so
    /// it can be undone, and if it is cut short it is finished by doing it again. If the journal is
    /// damaged, the error is of the kind `InvalidData`, and the disk is left as it is.
    pub fn roll_back(journal: &Journal, disk: &mut Disk, since: u64) -> io::Result<()> {
        Self::restore(journal, disk, since, Some(Self::new(journal.clone())))
    }

    /// Likewise, but it saves nothing, so later checkpoints no longer describe this disk.
    pub fn roll_back_for_good(journal: &Journal, disk: &mut Disk, since: u64) -> io::Result<()> {
        Self::restore(journal, disk, since, None)
    }

    fn restore(
        journal: &Journal,
        disk: &mut Disk,
        since: u64,
        mut recorder: Option<Self>,
    ) -> io::Result<()> {
        let cluster_count = disk.size().div_ceil(CLUSTER_SIZE);
        let invalid = |problem: String| io::Error::new(io::ErrorKind::InvalidData, problem);
        let damage =
            Stream::Disk.read(journal, since, |_, index: u64| match index < cluster_count {
                true => Ok(()),
                false => Err(invalid("the journal is of another disk".into())),
            })?;
        if let Some(damage) = damage.iter().find(|damage| !damage.is_unsynced) {
            return Err(invalid(format!("{} is damaged", damage.log.display())));
        }
        let mut seen = HashSet::new();
        let mut batch = Vec::new();
        Stream::Disk.read(journal, since, |_, cluster: Cluster<ByteBuf>| {
            if seen.insert(cluster.index) {
                batch.push(cluster);
            }
            if batch.len() < BATCH {
                return Ok(());
            }
            Self::put_back(disk, &std::mem::take(&mut batch), recorder.as_mut())
        })?;
        Self::put_back(disk, &batch, recorder.as_mut())?;
        disk.flush()
    }

    fn put_back(
        disk: &mut Disk,
        clusters: &[Cluster<ByteBuf>],
        recorder: Option<&mut Self>,
    ) -> io::Result<()> {
        if let Some(recorder) = recorder {
            recorder.keep(disk, &mut clusters.iter().map(|cluster| cluster.index))?;
            recorder.sync()?;
        }
        let of_the_base = clusters.iter().filter(|cluster| cluster.bytes.is_none());
        disk.discard(&of_the_base.map(|cluster| cluster.index).collect::<Vec<_>>())?;
        for Cluster { index, bytes } in clusters {
            if let Some(bytes) = bytes {
                disk.write_bytes(bytes, index * CLUSTER_SIZE)?;
            }
        }
        Ok(())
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
