//! Tells the journal, if there is one, of each change before it is made.

use std::io;

use rustix::io::Errno;

use super::Server;
use super::gate::Entry;
use crate::fs::hidden::Pattern;
use crate::fs::nodes::{NodeId, ROOT};
use crate::fs::pinned::Pinned;
use crate::fs::undo::{Place, Recorder};
use crate::fs::{Result, errno};
use crate::journal::Journal;

/// After this process is killed, what changed within so many seconds counts as the guest's doing.
const PATIENCE: i64 = 2;
/// The weight of the largest tree that one request may move: about half a million files.
const MAX_TREE: usize = 192 << 20;

impl Entry {
    /// The host's side of it, whatever the guest sees there.
    fn place(&self) -> Place {
        let (base, names) = (self.folder.host.clone(), vec![self.link.name.clone()]);
        Place { path: self.host_path.clone(), base, names }
    }
}

impl Server {
    /// The journal is hidden in case it lies in an export.
    pub fn record_in(&mut self, journal: Journal) -> io::Result<()> {
        self.hide(vec![Pattern::exact(&journal.path().canonicalize()?)]);
        self.recorder = Some(Recorder::new(journal, PATIENCE));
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

    /// The file at `entry` is about to be removed or replaced, or may be if it is guarded.
    pub(super) fn record_loss(&mut self, entry: &Entry, kind: u32) -> Result<()> {
        let node = self.nodes.child(&entry.link).and_then(|id| self.nodes.get(id).ok());
        let is_going = !entry.is_guarded(kind) && node.is_some_and(|node| node.opens == 0);
        self.record(entry.folder.export, |recorder| recorder.keep(&entry.place(), is_going))
    }

    /// All that is left in the folder at `entry` is about to be removed.
    pub(super) fn record_clearance(&mut self, entry: &Entry) -> Result<()> {
        self.record(entry.folder.export, |recorder| {
            let top = entry.place();
            top.descendants(MAX_TREE)?.iter().map(|way| top.join(way)).try_for_each(|place| {
                recorder.touch(place.clone()).and_then(|()| recorder.keep(&place, false))
            })
        })
    }

    /// Whatever is below `from` is about to be below `to`.
    pub(super) fn record_move(&mut self, from: &Entry, to: &Entry) -> Result<()> {
        self.record(from.folder.export, |recorder| {
            let (from, to) = (from.place(), to.place());
            from.descendants(MAX_TREE)?.iter().try_for_each(|way| {
                recorder.touch(from.join(way)).and_then(|()| recorder.touch(to.join(way)))
            })
        })
    }

    /// The metadata of `file`, whose node is `id`, is about to change, and perhaps its contents.
    pub(super) fn record_file(&mut self, id: NodeId, file: &Pinned, contents: bool) -> Result<()> {
        if self.recorder.is_none() {
            return Ok(());
        }
        let export = self.export_of(id)?;
        let paths = self.nodes.get(id)?.links().iter().filter_map(|link| match link.folder {
            ROOT => Some(export.path.clone()),
            folder => {
                Some(export.host_path(&self.nodes.path(folder).ok()?).join(link.name.as_os_str()))
            }
        });
        let places: Vec<_> =
            paths.map(|path| Place { path, base: file.clone(), names: Vec::new() }).collect();
        self.is_writing = contents;
        self.record(self.nodes.get(id)?.export, |recorder| {
            places.iter().try_for_each(|place| recorder.touch(place.clone()))?;
            places.first().filter(|_| contents).map_or(Ok(()), |place| recorder.keep(place, false))
        })
    }
}
