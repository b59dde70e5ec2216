//! Writes the journal. If it fails, the change that it was told of must not be made.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::time::SystemTime;

use rustix::io::Errno;

use super::BLOCK;
use super::contents::read_at;
use super::place::Place;
use super::state::{FileId, Record, State};
use super::store::{Prepared, Store, checksum};
use crate::jobs::{Ended, Jobs};
use crate::journal::{Journal, Log, Stream};
use crate::name::Name;
use crate::pinned::Pinned;

/// Bounds the memory of a page, by its [weight](Place::weight). A path that is forgotten is only
/// recorded once more.
const MAX_WEIGHT: usize = 256 << 20;
/// The records under one checkpoint may take this much, however low the limit is.
const MIN_LOG_ROOM: u64 = 1 << 30;
/// A file of at most this size is saved whole.
const SMALL: u64 = 1 << 20;
/// Room for small files that are saved in case the host goes on to overwrite them.
const SPARE_ROOM: u64 = 64 << 20;
/// A checksum means reading the file, which past these sizes would hold the guest up.
const MAX_SUMMED: u64 = 1 << 30;
const MAX_SUMMED_AT_REMOVAL: u64 = 64 << 20;
/// The unit of `Stat::blocks`.
const SECTOR: u64 = 512;

/// What is about to happen to a file.
#[derive(Clone)]
pub enum Loss {
    /// These of its bytes are overwritten or cut off. For an append, that is none.
    Bytes(Range<u64>),
    /// It is removed or replaced. If nobody has it open, the journal can take the file itself.
    Name { is_closed: bool },
    /// It is moved, or its metadata changes. Its contents are then only the host's to lose.
    Nothing,
}

impl Loss {
    pub const ALL_BYTES: Self = Self::Bytes(0..u64::MAX);
}

pub struct Recorder {
    journal: Journal,
    /// For how many seconds a change may go on after it was announced.
    busy_seconds: i64,
    max_weight: usize,
    /// Without this, paths are recorded and contents are lost.
    pub keeps_contents: bool,
    /// Made at the first change, so that a guest that changes nothing costs nothing.
    page: Option<Page>,
    /// What the current request is changing.
    touched: HashMap<PathBuf, Place>,
}

/// How far a file that a record refers to is from being saved.
#[derive(Default)]
struct PendingSave {
    /// As it was found. What lies beyond is new.
    size: u64,
    is_saved: bool,
    is_altered: bool,
    /// The blocks that are saved, once it is being saved by blocks.
    blocks: Option<HashSet<u64>>,
}

/// What is known under one checkpoint.
struct Page {
    log: Log,
    store: Store,
    limit: u64,
    spare_room: u64,
    has_warned: bool,
    /// Something has been logged since the last sync that a rollback cannot do without.
    needs_sync: bool,
    weight: usize,
    states: HashMap<OsString, Option<State>>,
    /// Paths whose last record is `Busy`, with the second at which that was written.
    busy: HashMap<OsString, i64>,
    pending_saves: HashMap<FileId, PendingSave>,
    jobs: Jobs<FileId, Prepared>,
}

impl Page {
    fn start(journal: &Journal) -> io::Result<Self> {
        let log = Log::start(journal, Stream::Files)?;
        Ok(Self {
            store: Store::beside(&log)?,
            log,
            limit: journal.limit,
            spare_room: SPARE_ROOM,
            has_warned: false,
            needs_sync: false,
            weight: 0,
            states: HashMap::new(),
            busy: HashMap::new(),
            pending_saves: HashMap::new(),
            jobs: Jobs::default(),
        })
    }

    fn refuse(&mut self) -> io::Result<()> {
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                "a write to a share was refused: the journal is full until the next checkpoint"
            );
        }
        Err(Errno::DQUOT.into())
    }

    fn make_sure_of_room(&mut self, bytes: u64) -> io::Result<()> {
        let fits = self.log.total_charged().saturating_add(bytes) <= self.limit;
        if fits || bytes == 0 { Ok(()) } else { self.refuse() }
    }

    fn append(&mut self, record: Record) -> io::Result<()> {
        self.needs_sync = true;
        self.log.append(&[record])
    }

    /// If this fails, the paths stay busy, which is nearly as good.
    fn settle(&mut self) {
        let left = |(path, _)| Some(Record::Left { state: self.states.get(&path)?.clone(), path });
        let records: Vec<_> = std::mem::take(&mut self.busy).into_iter().filter_map(left).collect();
        let _ = self.log.append(&records);
    }

    fn sync(&mut self) -> io::Result<()> {
        if self.needs_sync {
            self.store.sync()?;
            self.log.sync()?;
            self.needs_sync = false;
        }
        Ok(())
    }

    /// Has a job do the slow part of saving a large file, and returns what that has done.
    fn prepare(
        &mut self,
        file: &Pinned,
        max_summed: u64,
        copies: bool,
        ended: Option<&Ended>,
    ) -> io::Result<Option<Prepared>> {
        let size = file.stat.size;
        let is_slow = size > SMALL && (copies || size <= max_summed);
        let describe = || is_slow.then(|| self.store.prepare(file.clone(), max_summed, copies));
        let prepared = self.jobs.result(FileId::of(&file.stat), ended, describe)?;
        // The host may have written to the file meanwhile.
        Ok(prepared.filter(|it| {
            it.stat.has_contents_of(&file.stat) && it.stat.changed == file.stat.changed
        }))
    }

    /// Saves what `loss` would destroy of `file`, as far as `pending_save` has not seen to that.
    fn save(
        &mut self,
        file: &Pinned,
        pending_save: &mut PendingSave,
        loss: &Loss,
        ended: Option<&Ended>,
    ) -> io::Result<()> {
        let size = file.stat.size;
        match loss {
            Loss::Nothing if size > SMALL || size >= self.spare_room => {}
            Loss::Nothing => {
                self.spare_room = self.spare_room.saturating_sub(size + SECTOR);
                // The change itself destroys nothing, so it goes ahead either way.
                pending_save.is_saved = self.save_whole(file, false, None).is_ok();
            }
            Loss::Name { is_closed } => {
                let can_link = *is_closed && self.store.can_link(file);
                let max_summed = if can_link { MAX_SUMMED_AT_REMOVAL } else { MAX_SUMMED };
                let prepared = self.prepare(file, max_summed, !can_link, ended)?;
                if *is_closed
                    && file.stat.links == 1
                    && let Ok(name) = self.store.link(file)
                {
                    // Should the removal fail, a link is no copy, so the file is still to be saved.
                    let checksum = sum(file, MAX_SUMMED_AT_REMOVAL, prepared.as_ref());
                    return self.log_file(file, name, checksum.unwrap_or(None), false);
                }
                self.save_whole(file, false, prepared)?;
                pending_save.is_saved = true;
            }
            Loss::Bytes(range) => {
                let lost = range.start.min(pending_save.size)..range.end.min(pending_save.size);
                if size <= SMALL || lost.end - lost.start > size / 2 {
                    self.make_sure_of_room(size.min(file.stat.blocks.saturating_mul(SECTOR)))?;
                    let prepared = self.prepare(file, MAX_SUMMED, true, ended)?;
                    self.save_whole(file, true, prepared)?;
                    pending_save.is_saved = true;
                    return Ok(());
                }
                if pending_save.blocks.is_none() {
                    let id = FileId::of(&file.stat);
                    let prepared = self.prepare(file, MAX_SUMMED, false, ended)?;
                    let checksum = sum(file, MAX_SUMMED, prepared.as_ref())?;
                    if let Ok(name) = self.store.reflink(file) {
                        self.log.count(lost.end - lost.start, false)?;
                        self.append(Record::Copied { id, name, checksum })?;
                        pending_save.is_saved = true;
                        return Ok(());
                    }
                    self.append(Record::Summed { id, checksum })?;
                }
                self.save_blocks(file, pending_save.blocks.get_or_insert_default(), lost)?;
            }
        }
        Ok(())
    }

    fn save_whole(
        &mut self,
        file: &Pinned,
        is_charged: bool,
        mut prepared: Option<Prepared>,
    ) -> io::Result<()> {
        if file.stat.size > SMALL {
            let name = match prepared.as_mut().and_then(|it| self.store.adopt(it)) {
                Some(name) => name,
                None => self.store.reflink(file).or_else(|_| self.store.copy(file))?,
            };
            let checksum = sum(file, MAX_SUMMED, prepared.as_ref()).unwrap_or(None);
            return self.log_file(file, name, checksum, is_charged);
        }
        let extent = self.store.pack(&file.contents(SMALL)?)?;
        self.log.count(extent.len, is_charged)?;
        self.append(Record::Packed { id: FileId::of(&file.stat), extent })
    }

    /// A file that cannot be read has no checksum, and can still be removed.
    fn log_file(
        &mut self,
        file: &Pinned,
        name: Name,
        checksum: Option<u32>,
        is_charged: bool,
    ) -> io::Result<()> {
        let record = Record::Copied { id: FileId::of(&file.stat), name: name.clone(), checksum };
        let counted = self.log.count(file.stat.blocks.saturating_mul(SECTOR), is_charged);
        counted.and_then(|()| self.append(record)).inspect_err(|_| self.store.remove(&name))
    }

    fn save_blocks(
        &mut self,
        file: &Pinned,
        saved: &mut HashSet<u64>,
        lost: Range<u64>,
    ) -> io::Result<()> {
        let id = FileId::of(&file.stat);
        let blocks = lost.start / BLOCK..lost.end.div_ceil(BLOCK);
        let mut blocks = blocks.filter(|block| !saved.contains(block)).peekable();
        if lost.is_empty() || blocks.peek().is_none() {
            return Ok(());
        }
        let input = File::from(file.open(false)?);
        let mut done = Vec::new();
        for block in blocks {
            self.make_sure_of_room(BLOCK)?;
            let extent = self.store.pack(&read_at(&input, block * BLOCK, BLOCK)?)?;
            self.log.count(extent.len, true)?;
            self.append(Record::Patched { id, block, extent })?;
            done.push(block);
        }
        // The file's earlier versions are made from it, so one lost block would spoil them all.
        self.sync()?;
        saved.extend(done);
        Ok(())
    }
}

fn sum(file: &Pinned, limit: u64, prepared: Option<&Prepared>) -> io::Result<Option<u32>> {
    prepared.and_then(|it| it.checksum).map_or_else(|| checksum(file, limit), |sum| Ok(Some(sum)))
}

impl Drop for Page {
    fn drop(&mut self) {
        self.settle();
        if let Err(error) = self.sync() {
            tracing::debug!("cannot sync the journal: {error}");
        }
    }
}

impl Recorder {
    pub fn new(journal: Journal, busy_seconds: i64) -> Self {
        Self {
            journal,
            busy_seconds,
            max_weight: MAX_WEIGHT,
            keeps_contents: true,
            page: None,
            touched: HashMap::new(),
        }
    }

    /// Announces a change to `place`. One request stays under one checkpoint.
    pub fn touch(&mut self, place: Place) -> io::Result<()> {
        if self.touched.contains_key(&place.path) {
            return Ok(());
        }
        if self.touched.is_empty() {
            self.page.take_if(|page| {
                !page.log.is_current(&self.journal) || page.weight > self.max_weight
            });
        }
        let page = match &mut self.page {
            Some(page) => page,
            none => none.insert(Page::start(&self.journal)?),
        };
        let path = place.path.as_os_str();
        let (state, changed) = place.look()?;
        let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs().cast_signed());
        let is_known = page.states.get(path) == Some(&state);
        if !is_known || page.busy.get(path) != Some(&now) {
            if page.log.total_len() > page.limit.max(MIN_LOG_ROOM) {
                return page.refuse();
            }
            let mut records = Vec::new();
            if !is_known {
                // What the guest has written so far must not be taken for the host's doing.
                if self.touched.is_empty() || page.busy.contains_key(path) {
                    page.settle();
                }
                records.push(Record::Found { path: path.into(), state: state.clone(), changed });
                page.needs_sync = true;
            }
            records.push(Record::Busy { path: path.into(), until: now + self.busy_seconds });
            page.log.append(&records)?;
            page.busy.insert(path.into(), now);
        }
        if !is_known {
            page.weight += place.weight();
            if let Some(file) = state.as_ref().filter(|state| state.is_file()) {
                page.pending_saves
                    .insert(file.id, PendingSave { size: file.size, ..PendingSave::default() });
            }
            page.states.insert(path.into(), state);
        }
        self.touched.insert(place.path.clone(), place);
        Ok(())
    }

    /// Whether the file at `place`, which was touched, is one that a rollback could bring back.
    pub fn is_old(&self, place: &Place) -> bool {
        let Some(page) = &self.page else { return false };
        let state = page.states.get(place.path.as_os_str()).and_then(Option::as_ref);
        state.is_some_and(|state| page.pending_saves.contains_key(&state.id))
    }

    /// Saves what a record needs of the file at `place`, which was touched, before its `loss`.
    pub fn keep(&mut self, place: &Place, loss: &Loss) -> io::Result<()> {
        self.keep_or_put_off(place, loss, None)
    }

    /// With `ended`, it may start a [job](crate::jobs) instead.
    pub fn keep_or_put_off(
        &mut self,
        place: &Place,
        loss: &Loss,
        ended: Option<&Ended>,
    ) -> io::Result<()> {
        let Some(page) = &mut self.page else { return Ok(()) };
        let state = page.states.get(place.path.as_os_str()).and_then(Option::as_ref);
        let Some((id, mut pending_save)) =
            state.and_then(|state| page.pending_saves.remove_entry(&state.id))
        else {
            return Ok(());
        };
        let mut pay = || {
            if !pending_save.is_saved && self.keeps_contents {
                let file = place.pin()?;
                if file.stat.is_file() {
                    page.save(&file, &mut pending_save, loss, ended)?;
                }
            }
            if !pending_save.is_altered && !matches!(loss, Loss::Nothing) {
                page.append(Record::Altered { id })?;
                pending_save.is_altered = true;
            }
            Ok(())
        };
        let outcome = pay();
        page.pending_saves.insert(id, pending_save);
        outcome
    }

    /// Notes what the request has left. After a write more are likely, so the log can wait.
    pub fn finish(&mut self, was_write: bool) {
        let Some(page) = self.page.as_mut().filter(|_| !self.touched.is_empty()) else { return };
        for place in std::mem::take(&mut self.touched).into_values() {
            match place.look() {
                Ok((state, _)) => _ = page.states.insert(place.path.into(), state),
                Err(_) => _ = page.states.remove(place.path.as_os_str()),
            }
        }
        if !was_write {
            page.settle();
        }
    }

    /// Logs what the writes so far have left.
    pub fn settle(&mut self) {
        self.page.iter_mut().for_each(Page::settle);
    }

    pub fn drop_jobs(&mut self) {
        self.page.iter_mut().for_each(|page| page.jobs = Jobs::default());
    }

    /// A job that makes [`sync`](Self::sync) quick, unless that is quick anyway.
    pub fn write_out(&self) -> Option<impl FnOnce() -> crate::Result<()> + Send + use<>> {
        self.page.as_ref()?.store.write_out()
    }

    /// Returns once all that has been saved would outlast a power cut.
    pub fn sync(&mut self) -> io::Result<()> {
        // A checkpoint that has been forgotten meanwhile has nothing to sync.
        let outcome = self.page.as_mut().map_or(Ok(()), Page::sync);
        outcome.or_else(|error| match error.kind() {
            io::ErrorKind::NotFound => Ok(()),
            _ => Err(error),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::{Export, History};

    #[test]
    fn paths_that_are_forgotten_for_room_still_roll_back() {
        let share = tempfile::tempdir().unwrap();
        let store = tempfile::tempdir().unwrap();
        let export = Export::new("share", share.path()).unwrap();
        let top = Place { path: export.path.clone(), base: export.root.clone(), names: Vec::new() };
        let files: Vec<_> = (b'a'..=b'z').map(|n| top.join(&[Name::new(&[n]).unwrap()])).collect();
        files.iter().for_each(|file| fs::write(&file.path, "old").unwrap());
        let journal = Journal::new(store.path().into(), u64::MAX);
        let since = journal.checkpoint().unwrap();

        let mut recorder = Recorder::new(journal.clone(), 0);
        recorder.max_weight = 3 * files[0].weight();
        for text in ["newer", "the newest"] {
            for file in &files {
                recorder.touch(file.clone()).unwrap();
                recorder.keep(file, &Loss::ALL_BYTES).unwrap();
                fs::write(&file.path, text).unwrap();
                recorder.finish(true);
                assert!(recorder.page.as_ref().unwrap().states.len() <= 4);
            }
        }
        drop(recorder);

        let history = History::read(&journal, vec![export], since).unwrap();
        assert!(!history.changes().unwrap().iter().any(|change| change.is_conflict));
        journal.checkpoint().and_then(|_| history.roll_back(false)).unwrap();
        for file in &files {
            assert_eq!(fs::read_to_string(&file.path).unwrap(), "old", "{:?}", file.path);
        }
    }
}
