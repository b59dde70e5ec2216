//! Reads the journal back: what the guest has changed since a checkpoint.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use super::KEPT;
use super::contents::Contents;
use super::place::Place;
use super::saved::{Event, Saved};
use super::state::{FileId, Record, State, are_alike, pack_name};
use super::version::Version;
use crate::Export;
use crate::journal::{Damage, Journal, Stream};
use crate::name::Name;
use crate::pinned::Pinned;

/// A path that the guest has changed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Change {
    /// On the host, and absolute.
    pub path: PathBuf,
    /// What was there when the guest first touched it.
    pub before: Option<Version>,
    /// What is there now.
    pub after: Option<Version>,
    /// The host has changed it too, since then.
    pub is_conflict: bool,
    /// Where the file that was there is now, if the guest has only moved it.
    pub moved_to: Option<PathBuf>,
    pub(super) place: Place,
    /// In a conflict, what the host last put there.
    pub(super) mine: Option<Version>,
    /// The file that the guest last left there.
    pub(super) left: Option<FileId>,
    /// The names of the file that is there, as far as the guest has left them so.
    pub(super) names: Vec<Place>,
    /// The file that is there has a name that the host has given it since.
    pub(super) is_linked_by_host: bool,
}

/// A state, and the position of the record that tells of it.
type Observation = (Option<State>, usize);

/// What has happened to one path.
struct PathHistory {
    first: Observation,
    /// The last thing that the host put there, and the guest then changed.
    mine: Option<Observation>,
    left: Option<State>,
    busy_until: Option<i64>,
}

/// What the guest has done to some exports since a checkpoint.
pub struct History {
    pub(super) journal: Journal,
    pub(super) exports: Vec<Export>,
    pub(super) since: u64,
    path_histories: BTreeMap<PathBuf, PathHistory>,
    saved: Saved,
    /// How each file was last seen, by any of its names.
    latest: HashMap<FileId, State>,
    /// How the host last left each file that it has written to in between.
    hosts: HashMap<FileId, State>,
    pub(super) damage: Vec<Damage>,
    /// Paths that the guest has changed, of which the first record is damaged.
    pub(super) untraceable: BTreeSet<PathBuf>,
}

/// Where the files that the logs speak of are now.
pub(super) type LiveFiles = HashMap<FileId, (Place, State)>;

impl History {
    /// Whatever the journal says about paths outside `exports` is ignored.
    #[doc(hidden)]
    pub fn read(journal: &Journal, exports: Vec<Export>, since: u64) -> io::Result<Self> {
        let mut history = Self {
            journal: journal.clone(),
            exports,
            since,
            path_histories: BTreeMap::new(),
            saved: Saved::default(),
            latest: HashMap::new(),
            hosts: HashMap::new(),
            damage: Vec::new(),
            untraceable: BTreeSet::new(),
        };
        let base = Pinned::root(journal.path())?;
        let top = Place { path: journal.path().into(), base, names: Vec::new() };
        let mut position = 0;
        history.damage = Stream::Files.read(journal, since, |checkpoint, record| {
            position += 1;
            history.take_in(record, position, |name| {
                let folder = Name::new(checkpoint.to_string().as_bytes())?;
                Ok(top.join(&[folder, Name::new(KEPT.as_bytes())?, name]))
            })
        })?;
        Ok(history)
    }

    /// The logs that have lost records. What the guest changed may then be more than is told.
    pub fn damaged_logs(&self) -> Vec<PathBuf> {
        self.damage.iter().map(|damage| damage.log.clone()).collect()
    }

    /// `kept` finds a file that is kept under the record's checkpoint.
    fn take_in(
        &mut self,
        record: Record,
        position: usize,
        kept: impl Fn(Name) -> io::Result<Place>,
    ) -> io::Result<()> {
        let (id, event) = match record {
            Record::Found { path, state, changed } => {
                self.found(path.into(), (state, position), changed);
                return Ok(());
            }
            Record::Busy { path, until } => {
                match self.path_histories.get_mut(Path::new(&path)) {
                    Some(path_history) => path_history.busy_until = Some(until),
                    None => _ = self.untraceable.insert(path.into()),
                }
                return Ok(());
            }
            Record::Left { path, state } => {
                self.left(path.as_ref(), state);
                return Ok(());
            }
            Record::Kept { id, name } => {
                self.saved.add(id, position, Event::Copied(kept(name)?, None));
                (id, Event::Altered)
            }
            Record::Altered { id } => (id, Event::Altered),
            Record::Copied { id, name, checksum } => (id, Event::Copied(kept(name)?, checksum)),
            Record::Packed { id, extent } => {
                (id, Event::Packed(kept(pack_name(extent.log)?)?, extent))
            }
            Record::Summed { id, checksum } => (id, Event::Summed(checksum)),
            Record::Patched { id, block, extent } => {
                (id, Event::Patched(block, kept(pack_name(extent.log)?)?, extent))
            }
        };
        self.saved.add(id, position, event);
        Ok(())
    }

    fn found(&mut self, path: PathBuf, found: Observation, changed: i64) {
        let (state, position) = found.clone();
        let path_history = self.path_histories.remove(&path);
        let is_guests =
            path_history.as_ref().is_some_and(|it| self.is_guests(it, state.as_ref(), changed));
        let mut path_history = match path_history {
            Some(path_history) if is_guests => path_history,
            Some(path_history) if !self.is_idle(&path_history) => {
                PathHistory { mine: Some(found), ..path_history }
            }
            _ => PathHistory { first: found, mine: None, left: None, busy_until: None },
        };
        if let Some(file) = state.as_ref().filter(|state| state.is_file()) {
            if !is_guests && self.is_edited(file) {
                self.saved.add(file.id, position, Event::Edited);
                self.hosts.insert(file.id, file.clone());
            }
            self.latest.insert(file.id, file.clone());
        }
        path_history.left = state;
        self.path_histories.insert(path, path_history);
    }

    fn left(&mut self, path: &Path, state: Option<State>) {
        if let Some(file) = state.as_ref().filter(|state| state.is_file()) {
            self.latest.insert(file.id, file.clone());
        }
        if let Some(path_history) = self.path_histories.get_mut(path) {
            path_history.left = state;
            path_history.busy_until = None;
        }
    }

    /// Whether `file` has been written to since a record last told of it.
    fn is_edited(&self, file: &State) -> bool {
        self.latest.get(&file.id).is_some_and(|latest| !file.has_contents_of(latest))
    }

    /// Whether it was the guest that left `state`, at the second `changed`.
    fn is_guests(&self, path_history: &PathHistory, state: Option<&State>, changed: i64) -> bool {
        let by_another_name = |state: &State| {
            path_history.left.as_ref().is_some_and(|left| left.is_file() && left.id == state.id)
                && self.latest.get(&state.id) == Some(state)
                && !self.hosts.get(&state.id).is_some_and(|hosts| state.has_contents_of(hosts))
        };
        path_history.busy_until.is_some_and(|until| changed <= until)
            || are_alike(path_history.left.as_ref(), state)
            || state.is_some_and(by_another_name)
    }

    /// Whether the guest has left the path as it found it. It can forge sizes and times.
    fn is_idle(&self, path_history: &PathHistory) -> bool {
        let (first, position) = &path_history.first;
        let is_intact = |state: &State| {
            state.is_index()
                || !state.is_file()
                || !self.saved.is_altered_after(state.id, *position)
        };
        path_history.busy_until.is_none()
            && path_history.mine.is_none()
            && are_alike(first.as_ref(), path_history.left.as_ref())
            && first.as_ref().is_none_or(is_intact)
    }

    /// The paths that differ from what the guest found, each folder before what is in it.
    pub fn changes(&self) -> io::Result<Vec<Change>> {
        self.compare().map(|(changes, _)| changes)
    }

    /// Whether the host has changed any path after the guest did, even if only to put it back.
    #[doc(hidden)]
    pub fn is_overwritten_by_host(&self) -> bool {
        self.path_histories.iter().filter(|(_, path_history)| !self.is_idle(path_history)).any(
            |(path, path_history)| {
                let now = Place::within(&self.exports, path).and_then(|place| place.look().ok());
                now.is_some_and(|(state, changed)| {
                    !self.is_guests(path_history, state.as_ref(), changed)
                })
            },
        )
    }

    pub(super) fn compare(&self) -> io::Result<(Vec<Change>, LiveFiles)> {
        let mut touched = Vec::new();
        let mut live = LiveFiles::new();
        let mut edited = HashMap::new();
        let mut guests_names = HashMap::<FileId, Vec<Place>>::new();
        for (path, path_history) in &self.path_histories {
            let Some(place) = Place::within(&self.exports, path) else { continue };
            let (state, changed) = place.look().map_err(|error| failure("read", path, error))?;
            let is_guests = self.is_guests(path_history, state.as_ref(), changed);
            if let Some(file) = state.as_ref().filter(|state| state.is_file()) {
                live.entry(file.id).or_insert_with(|| (place.clone(), file.clone()));
                guests_names.entry(file.id).or_default().extend(is_guests.then(|| place.clone()));
                *edited.entry(file.id).or_insert(true) &= !is_guests && self.is_edited(file);
            }
            if !self.is_idle(path_history) {
                touched.push((is_guests, path_history, place, state));
            }
        }
        let past = |(state, position): &Observation| {
            let state = state.clone()?;
            let place = live.get(&state.id).map(|(place, _)| place);
            let contents = state.is_file().then(|| self.saved.contents(&state, *position, place));
            let is_spoilt = |contents: &Contents| {
                let is_edited = edited.get(&state.id) == Some(&true);
                is_edited && contents.checksum.is_none() && contents.is_based_on(state.id)
            };
            Some(Version { contents: contents.flatten().filter(|it| !is_spoilt(it)), state })
        };
        let mut changes = Vec::new();
        for (is_guests, path_history, place, state) in touched {
            let before = past(&path_history.first);
            let after = state.map(|state| {
                let place = live.get(&state.id).map(|(place, _)| place.clone());
                Version { contents: place.map(|place| Contents::live(place, state.size)), state }
            });
            if are_equal(before.as_ref(), after.as_ref()) {
                continue;
            }
            let is_only_moved = |before: &&Version| {
                !self.saved.is_altered_after(before.state.id, path_history.first.1)
                    && edited.get(&before.state.id) == Some(&false)
            };
            let now = before.as_ref().filter(is_only_moved).and_then(|it| live.get(&it.state.id));
            let known = after.as_ref().and_then(|after| guests_names.get(&after.state.id));
            let links = place.stat().ok().flatten().map_or(0, |stat| u64::from(stat.links));
            changes.push(Change {
                is_linked_by_host: known.is_some_and(|known| links > known.len().max(1) as u64),
                names: known.filter(|_| links > 1).cloned().unwrap_or_default(),
                path: place.path.clone(),
                moved_to: now.map(|(to, _)| to.path.clone()).filter(|to| *to != place.path),
                is_conflict: !is_guests || path_history.mine.is_some(),
                mine: path_history.mine.as_ref().filter(|_| is_guests).map_or(after.clone(), past),
                left: path_history.left.as_ref().filter(|left| left.is_file()).map(|left| left.id),
                before,
                after,
                place,
            });
        }
        Ok((changes, live))
    }

    /// The paths at which the guest made a file, and the host has removed that.
    pub(super) fn made_and_gone(&self) -> impl Iterator<Item = Place> {
        let made =
            self.path_histories.iter().filter(|(_, it)| it.first.0.is_none() && it.left.is_some());
        let places = made.filter_map(|(path, _)| Place::within(&self.exports, path));
        places.filter(|place| place.stat() == Ok(None))
    }
}

pub(super) fn are_equal(a: Option<&Version>, b: Option<&Version>) -> bool {
    a.zip(b).map_or(a.is_none() && b.is_none(), |(a, b)| a.equals(b))
}

pub(super) fn failure(verb: &str, path: &Path, error: impl Into<io::Error>) -> io::Error {
    let error = error.into();
    io::Error::new(error.kind(), format!("cannot {verb} {path:?}: {error}"))
}
