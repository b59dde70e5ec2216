//! Puts back what the guest has changed.
//!
//! A rollback is recorded like any other writer. So it can be undone from the newest checkpoint,
//! and one that is cut short is finished by doing it again.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{self, Mode};
use rustix::io::Errno;

use super::history::{Change, History, are_equal, failure};
use super::place::{Place, copy_contents};
use super::recorder::Recorder;
use super::state::FileId;
use super::version::Version;
use crate::fs::pinned::Pinned;
use crate::fs::stat::{FILE, FOLDER, SYMLINK};
use crate::fs::sys;
use crate::journal::Journal;

/// How many seconds one file may take to copy.
const PATIENCE: i64 = 3600;

/// A change to take back, and what to put in its place.
type Step = (Change, Option<Version>);

impl Change {
    /// Whether it is one of git's objects, which a rollback never takes from a repository.
    #[doc(hidden)]
    pub fn is_git_object(&self) -> bool {
        object_store(&self.path).is_some()
    }

    /// Whether it stands in the way of a rollback. Git's objects never do: their names fix them.
    pub fn blocks_rollback(&self) -> bool {
        self.is_conflict && !self.is_git_object()
    }
}

/// The `objects` folder, if `path` is a loose object, a pack, or a folder of those.
fn object_store(path: &Path) -> Option<&Path> {
    let store = path.ancestors().skip(1).take(2).find(|folder| folder.ends_with("objects"))?;
    let is_in_git = store.iter().any(|name| name.as_encoded_bytes().ends_with(b".git"));
    let rest = path.strip_prefix(store).ok()?.to_str()?;
    let is_loose = rest.bytes().all(|byte| byte == b'/' || byte.is_ascii_hexdigit());
    (is_in_git && (is_loose || rest == "pack" || rest.starts_with("pack/pack-"))).then_some(store)
}

impl History {
    /// Takes back the guest's changes, under a checkpoint that the caller has just taken, while no
    /// guest runs. Returns the paths that could not be restored without harm to the host's files.
    pub fn roll_back(&self, keep_mine: bool) -> io::Result<Vec<PathBuf>> {
        let unlimited = Journal::new(self.journal.path().into(), u64::MAX);
        let mut writer =
            Writer { recorder: Recorder::new(unlimited, PATIENCE), made: HashMap::new() };
        for (change, wanted) in self.steps(keep_mine)?.iter().rev() {
            let cleared = writer.clear(change, wanted.as_ref());
            writer.recorder.finish(false);
            cleared.map_err(|error| failure("remove", &change.path, error))?;
        }
        // The files that the guest had moved are in the journal now.
        let (history, mut skipped) =
            (Self::read(&self.journal, self.exports.clone(), self.since)?, Vec::new());
        for (change, wanted) in history.steps(keep_mine)? {
            let Some(wanted) = wanted else { continue };
            let restored = writer.restore(&change, &wanted);
            writer.recorder.finish(false);
            if !restored.map_err(|error| failure("restore", &change.path, error))? {
                skipped.push(change.path);
            }
        }
        Ok(skipped)
    }

    fn steps(&self, keep_mine: bool) -> io::Result<Vec<Step>> {
        let (changes, mut steps) = (self.changes()?, Vec::new());
        let is_kept = |change: &Change| keep_mine && change.blocks_rollback();
        // A repository that the guest made goes whole, unless the user has worked in it.
        let is_new = |change: &&Change| change.before.is_none() && change.path.ends_with("objects");
        let mut new_stores: HashSet<_> =
            changes.iter().filter(is_new).map(|c| c.path.clone()).collect();
        for kept in changes.iter().filter(|change| is_kept(change)) {
            new_stores
                .retain(|store| !store.parent().is_some_and(|git| kept.path.starts_with(git)));
        }
        for change in changes {
            let wanted = if is_kept(&change) { change.mine.clone() } else { change.before.clone() };
            let is_spared = wanted.is_none()
                && object_store(&change.path).is_some_and(|store| !new_stores.contains(store));
            let is_done = is_kept(&change) && are_equal(wanted.as_ref(), change.after.as_ref())?;
            if !is_spared && !is_done {
                steps.push((change, wanted));
            }
        }
        Ok(steps)
    }
}

struct Writer {
    recorder: Recorder,
    /// The files that are back, for their other names to link to.
    made: HashMap<FileId, (Place, Version)>,
}

impl Writer {
    /// Removes what is there, unless it can be mended where it is, as its other names require.
    fn clear(&mut self, change: &Change, wanted: Option<&Version>) -> io::Result<()> {
        let Some(now) = &change.after else { return Ok(()) };
        if wanted.is_some_and(|wanted| can_mend(now, wanted) || is_lost(wanted)) {
            return Ok(());
        }
        self.recorder.touch(change.place.clone())?;
        self.recorder.keep(&change.place, true)?;
        let (folder, name) = change.place.entry()?;
        match folder.remove(name, now.is_folder()) {
            // What is left in it is the user's.
            Err(Errno::NOTEMPTY) => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    /// Returns false if something of the user's is in the way.
    fn restore(&mut self, change: &Change, wanted: &Version) -> io::Result<bool> {
        let (place, state) = (&change.place, &wanted.state);
        let is_blocked = change.after.as_ref().is_some_and(|now| !can_mend(now, wanted));
        if is_blocked || is_lost(wanted) || change.after.is_none() && !self.make_way(place)? {
            return Ok(false);
        }
        self.recorder.touch(place.clone())?;
        let file = match &change.after {
            None => self.make(place, wanted)?,
            Some(now) if now.is_folder() || now.shares_contents_with(wanted) => place.pin()?,
            Some(_) => {
                self.recorder.keep(place, false)?;
                fill(&place.pin()?.open(true)?.into(), wanted)?;
                place.pin()?
            }
        };
        state.apply_to(&file)?;
        if state.kind == FILE {
            self.made.insert(state.id, (place.clone(), wanted.clone()));
        }
        Ok(true)
    }

    /// Makes the folders above `place` that the host has removed. False if one is something else.
    fn make_way(&mut self, place: &Place) -> io::Result<bool> {
        let mut above = place.clone();
        above.names.pop();
        above.path.pop();
        match above.stat()? {
            Some(stat) => Ok(stat.is_folder()),
            None if self.make_way(&above)? => {
                self.recorder.touch(above.clone())?;
                let (folder, name) = above.entry()?;
                folder.insist(|| {
                    fs::mkdirat(&folder.fd, name.as_bytes(), Mode::from_raw_mode(0o777))
                })?;
                Ok(true)
            }
            None => Ok(false),
        }
    }

    fn make(&self, place: &Place, wanted: &Version) -> io::Result<Pinned> {
        let ((folder, name), state) = (place.entry()?, &wanted.state);
        match (state.kind, self.made.get(&state.id)) {
            (FILE, Some((twin, version))) if version.equals(wanted)? => {
                let twin = twin.pin()?;
                folder.insist(|| sys::link(&twin.fd, &folder.fd, name))?;
            }
            (FILE, _) => fill(&folder.create(name, 0o600)?.into(), wanted)?,
            (FOLDER, _) => {
                folder.insist(|| fs::mkdirat(&folder.fd, name.as_bytes(), Mode::RWXU))?
            }
            (SYMLINK, _) => {
                folder.insist(|| fs::symlinkat(&*state.gist, &folder.fd, name.as_bytes()))?
            }
            (kind, _) => folder.insist(|| sys::make_node(&folder.fd, name, kind))?,
        }
        Ok(folder.pin(name)?)
    }
}

fn can_mend(now: &Version, wanted: &Version) -> bool {
    now.is_folder() && wanted.is_folder()
        || now.is_file() && wanted.is_file() && now.state.id == wanted.state.id
}

fn is_lost(version: &Version) -> bool {
    version.is_file() && version.source.is_none()
}

fn fill(file: &File, version: &Version) -> io::Result<()> {
    copy_contents(&version.source.as_ref().ok_or(io::ErrorKind::NotFound)?.pin()?, file)
}
