//! Writes the journal. If it fails, the change that it was told of must not be made.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use rustix::io::Errno;

use super::KEPT;
use super::place::{Place, copy_contents};
use super::state::{FileId, Record, State};
use crate::fs::name::Name;
use crate::fs::pinned::Pinned;
use crate::fs::sys;
use crate::journal::{Journal, Log, Stream};

/// Bounds the memory of a page, by its [weight](Place::weight). A path that is forgotten is only
/// recorded once more.
const MAX_WEIGHT: usize = 256 << 20;
const BLOCK_SIZE: u64 = 512;

pub struct Recorder {
    journal: Journal,
    /// For how many seconds a change may go on after it was announced.
    patience: i64,
    max_weight: usize,
    /// Made at the first change, so that a guest that changes nothing costs nothing.
    page: Option<Page>,
    /// What the current request is changing.
    touched: HashMap<PathBuf, Place>,
}

/// What is known under one checkpoint.
struct Page {
    log: Log,
    kept: Pinned,
    kept_count: u64,
    /// The size of the other logs.
    others: u64,
    has_warned: bool,
    weight: usize,
    states: HashMap<OsString, Option<State>>,
    /// Paths whose last record is `Busy`, with the second at which that was written.
    busy: HashMap<OsString, i64>,
    /// Files that a record refers to, and whose contents are not saved yet.
    owed: HashSet<FileId>,
}

impl Page {
    fn start(journal: &Journal) -> io::Result<Self> {
        let others = Stream::Files.total_size(journal)?;
        let log = Log::start(journal, Stream::Files)?;
        fs::create_dir_all(log.folder.join(KEPT))?;
        let kept = Pinned::root(&log.folder.join(KEPT))?;
        let (states, busy, owed) = Default::default();
        Ok(Self {
            log,
            kept,
            kept_count: 0,
            others,
            has_warned: false,
            weight: 0,
            states,
            busy,
            owed,
        })
    }

    fn make_sure_of_room(&mut self, journal: &Journal, bytes: u64) -> io::Result<()> {
        let own = self.log.size();
        let fits = |others: u64| others.saturating_add(own).saturating_add(bytes) <= journal.limit;
        if !fits(self.others) {
            // Older checkpoints may have been forgotten since.
            self.others = Stream::Files.total_size(journal)?.saturating_sub(own);
        }
        if fits(self.others) {
            return Ok(());
        }
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!("a write to a share was refused: the journal of checkpoints is full");
        }
        Err(Errno::DQUOT.into())
    }

    /// If this fails, the paths stay busy, which is nearly as good.
    fn settle(&mut self) {
        let left = |(path, _)| Some(Record::Left { state: self.states.get(&path)?.clone(), path });
        let records: Vec<_> = std::mem::take(&mut self.busy).into_iter().filter_map(left).collect();
        let _ = self.log.append(&records);
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        self.settle();
    }
}

impl Recorder {
    pub fn new(journal: Journal, patience: i64) -> Self {
        Self { journal, patience, max_weight: MAX_WEIGHT, page: None, touched: HashMap::new() }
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
        let (path, (state, changed)) = (place.path.as_os_str(), place.look()?);
        let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs().cast_signed());
        let is_known = page.states.get(path) == Some(&state);
        if !is_known || page.busy.get(path) != Some(&now) {
            page.make_sure_of_room(&self.journal, 0)?;
            let mut records = Vec::new();
            if !is_known {
                if page.busy.contains_key(path) {
                    page.settle();
                }
                records.push(Record::Found { path: path.into(), state: state.clone(), changed });
            }
            records.push(Record::Busy { path: path.into(), until: now + self.patience });
            page.log.append(&records)?;
            page.busy.insert(path.into(), now);
        }
        if !is_known {
            page.weight += place.weight();
            page.owed.extend(state.as_ref().map(|state| state.id));
            page.states.insert(path.into(), state);
        }
        self.touched.insert(place.path.clone(), place);
        Ok(())
    }

    /// Saves the contents of the file at `place`, which was touched, if a record needs them.
    ///
    /// `is_going` promises that it is about to be removed and that nobody has it open. The journal
    /// then takes the file itself, if it can.
    pub fn keep(&mut self, place: &Place, is_going: bool) -> io::Result<()> {
        let Some(page) = &mut self.page else { return Ok(()) };
        let state = page.states.get(place.path.as_os_str()).and_then(Option::as_ref);
        if !state.is_some_and(|state| page.owed.contains(&state.id)) {
            return Ok(());
        }
        let (file, kept) = (place.pin()?, page.kept.clone());
        if !file.stat.is_file() {
            return Ok(());
        }
        let (id, size) = (FileId::of(&file.stat), file.stat.blocks.saturating_mul(BLOCK_SIZE));
        page.make_sure_of_room(&self.journal, size)?;
        page.kept_count += 1;
        let name = Name::new(format!("{}.{}", page.log.number, page.kept_count).as_bytes())?;
        let is_linked =
            is_going && file.stat.links == 1 && sys::link(&file.fd, &kept.fd, &name).is_ok();
        let mut save = || {
            if !is_linked {
                copy_contents(&file, &kept.create(&name, 0o600)?.into())?;
            }
            page.log.count(size)?;
            page.log.append(&[Record::Kept { id, name: name.clone() }])
        };
        save().inspect_err(|_| _ = kept.remove(&name, false))?;
        // Should the removal fail, a link is no copy.
        if !is_linked {
            page.owed.remove(&id);
        }
        Ok(())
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
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fs::{Export, History};

    #[test]
    fn paths_that_are_forgotten_for_room_still_roll_back() {
        let (share, store) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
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
                recorder.touch(file.clone()).and_then(|()| recorder.keep(file, false)).unwrap();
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
