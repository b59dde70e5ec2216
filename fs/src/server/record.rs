//! Tells the journal, if there is one, of each change before it is made.

use std::io;

use rustix::io::Errno;

use super::Server;
use super::gate::Entry;
use crate::hidden::Pattern;
use crate::journal::Journal;
use crate::nodes::{NodeId, ROOT};
use crate::pinned::Pinned;
use crate::undo::{Loss, Place, Recorder};
use crate::{Result, errno};

/// After this process is killed, what changed within so many seconds counts as the guest's doing.
const BUSY_SECONDS: i64 = 2;
/// The weight of the largest tree that one request may move: about half a million files.
const MAX_TREE: usize = 192 << 20;

impl Entry {
    /// The host's side of it, whatever the guest sees there.
    fn place(&self) -> Place {
        let base = self.folder.host.clone();
        let names = vec![self.link.name.clone()];
        Place { path: self.host_path.clone(), base, names }
    }
}

impl Server {
    /// The journal is hidden in case it lies in an export.
    pub fn record_in(&mut self, journal: Journal) -> io::Result<()> {
        self.hide(vec![Pattern::exact(&journal.path().canonicalize()?)]);
        self.recorder = Some(Recorder::new(journal, BUSY_SECONDS));
        Ok(())
    }

    fn record(
        &mut self,
        export: usize,
        tell: impl FnOnce(&mut Recorder) -> io::Result<()>,
    ) -> Result<()> {
        let is_recorded = self.export(export)?.is_recorded;
        let outcome =
            self.recorder.as_mut().filter(|_| is_recorded).map_or(Ok(()), tell).map_err(errno);
        // These two would have the guest believe something about its own file.
        outcome.map_err(|error| match error {
            Errno::NOENT | Errno::EXIST => Errno::IO,
            error => error,
        })
    }

    pub(super) fn record_entry(&mut self, entry: &Entry) -> Result<()> {
        self.record(entry.folder.export, |recorder| recorder.touch(entry.place()))
    }

    pub fn sync_journal(&mut self) -> Result<()> {
        self.recorder.as_mut().map_or(Ok(()), Recorder::sync).map_err(errno)
    }

    /// If the file at `place`, which was touched, has other names, the journal hears of those too,
    /// so that a rollback can link them again.
    fn record_other_names(&mut self, export: usize, place: &Place) -> Result<()> {
        if self.recorder.as_ref().is_some_and(|recorder| recorder.is_old(place))
            && let Some(stat) = place.stat()?.filter(|stat| stat.links > 1)
        {
            let names = self.names_of(export, &stat)?;
            self.record(export, |recorder| {
                names.into_iter().try_for_each(|it| recorder.touch(it))
            })?;
        }
        Ok(())
    }

    /// The file at `entry` is about to be removed or replaced, or may be if it is guarded.
    pub(super) fn record_loss(&mut self, entry: &Entry, kind: u32) -> Result<()> {
        let node = self.nodes.child(&entry.link).and_then(|id| self.nodes.get(id).ok());
        let is_closed = !entry.is_guarded(kind) && node.is_some_and(|node| node.opens == 0);
        let export = entry.folder.export;
        let place = entry.place();
        self.record_other_names(export, &place)?;
        // A request about one of git's own files may have done something already.
        let is_plain = !entry.is_guarded(kind) && entry.link.name.as_bytes() != b"index";
        let ended = self.job_counter().filter(|_| is_plain);
        let loss = Loss::Name { is_closed };
        self.record(export, |recorder| recorder.keep_or_put_off(&place, &loss, ended.as_ref()))
    }

    /// The server is about to write the file at `entry` anew.
    pub(super) fn record_overwrite(&mut self, entry: &Entry) -> Result<()> {
        self.record(entry.folder.export, |recorder| recorder.keep(&entry.place(), &Loss::ALL_BYTES))
    }

    /// The files at `places` are about to be replaced by the server.
    pub(super) fn record_replacement(&mut self, export: usize, places: &[Place]) -> Result<()> {
        self.record(export, |recorder| {
            places.iter().try_for_each(|place| recorder.touch(place.clone()))?;
            places.iter().try_for_each(|it| recorder.keep(it, &Loss::Name { is_closed: false }))
        })
    }

    /// All that is left in the folder at `entry` is about to be removed.
    pub(super) fn record_clearance(&mut self, entry: &Entry) -> Result<()> {
        let top = entry.place();
        if self.recorder.is_none() {
            return Ok(());
        }
        let places: Vec<_> = top.descendants(MAX_TREE)?.iter().map(|way| top.join(way)).collect();
        self.record_replacement(entry.folder.export, &places)
    }

    /// What is at `from`, and below it, is about to be at `to`.
    pub(super) fn record_move(&mut self, from: &Entry, to: &Entry) -> Result<()> {
        let export = from.folder.export;
        if self.recorder.is_none() || !self.export(export)?.is_recorded {
            return Ok(());
        }
        let from = from.place();
        let to = to.place();
        for way in from.descendants(MAX_TREE)?.iter().chain([&Vec::new()]) {
            let source = from.join(way);
            self.record(export, |recorder| {
                recorder.touch(source.clone()).and_then(|()| recorder.touch(to.join(way)))
            })?;
            self.record_other_names(export, &source)?;
            self.record(export, |recorder| recorder.keep(&source, &Loss::Nothing))?;
        }
        Ok(())
    }

    /// `file`, whose node is `id`, is about to suffer `loss`, or else to get another name.
    pub(super) fn record_file(
        &mut self,
        id: NodeId,
        file: &Pinned,
        loss: Option<&Loss>,
    ) -> Result<()> {
        let node = self.nodes.get(id)?;
        let index = node.export;
        let export = self.export(index)?;
        if self.recorder.is_none() || !export.is_recorded {
            return Ok(());
        }
        let paths = node.links().iter().filter_map(|link| match link.folder {
            ROOT => Some(export.path.clone()),
            folder => {
                Some(export.host_path(&self.nodes.path(folder).ok()?).join(link.name.as_os_str()))
            }
        });
        let mut paths: Vec<_> = paths.collect();
        if loss.is_some() && file.stat.is_file() && file.stat.links as usize > paths.len() {
            paths = self.names_of(index, &file.stat)?.into_iter().map(|it| it.path).collect();
        }
        let place = |path| Place { path, base: file.clone(), names: Vec::new() };
        let places: Vec<_> = paths.into_iter().map(place).collect();
        self.is_writing = matches!(loss, Some(Loss::Bytes(_)));
        let ended = self.job_counter();
        self.record(index, |recorder| {
            places.iter().try_for_each(|place| recorder.touch(place.clone()))?;
            places.first().zip(loss).map_or(Ok(()), |(place, loss)| {
                recorder.keep_or_put_off(place, loss, ended.as_ref())
            })
        })
    }
}
