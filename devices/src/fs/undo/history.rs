//! Reads the journal back: what the guest has changed since a checkpoint.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use super::KEPT;
use super::place::Place;
use super::state::{FileId, Record, State, are_alike};
use super::version::Version;
use crate::fs::Export;
use crate::fs::name::Name;
use crate::fs::pinned::Pinned;
use crate::fs::stat::FILE;
use crate::journal::{Journal, Stream};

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
}

/// A state, and the position of the record that tells of it.
type Sighting = (Option<State>, usize);

/// What has happened to one path.
struct Trail {
    first: Sighting,
    /// The last thing that the host put there, and the guest then changed.
    mine: Option<Sighting>,
    left: Option<State>,
    busy_until: Option<i64>,
}

/// What the guest has done to some exports since a checkpoint.
pub struct History {
    pub(super) journal: Journal,
    pub(super) exports: Vec<Export>,
    pub(super) since: u64,
    trails: BTreeMap<PathBuf, Trail>,
    /// The position, the checkpoint and the name of each copy of a file.
    kept: HashMap<FileId, Vec<(usize, u64, Name)>>,
    /// How the guest last left each file, by any of its names.
    latest: HashMap<FileId, State>,
}

impl History {
    /// Whatever the journal says about paths outside `exports` is ignored.
    #[doc(hidden)]
    pub fn read(journal: &Journal, exports: Vec<Export>, since: u64) -> io::Result<Self> {
        let (trails, kept, latest) = Default::default();
        let mut history = Self { journal: journal.clone(), exports, since, trails, kept, latest };
        let mut position = 0;
        Stream::Files.read(journal, since, |checkpoint, record| {
            position += 1;
            history.take_in(record, position, checkpoint);
            Ok(())
        })?;
        Ok(history)
    }

    fn take_in(&mut self, record: Record, position: usize, checkpoint: u64) {
        match record {
            Record::Found { path, state, changed } => {
                let (path, found) = (PathBuf::from(path), (state.clone(), position));
                let trail = match self.trails.remove(&path) {
                    Some(trail) if self.is_guests(&trail, state.as_ref(), changed) => trail,
                    Some(trail) if !self.is_idle(&trail) => Trail { mine: Some(found), ..trail },
                    _ => Trail { first: found, mine: None, left: None, busy_until: None },
                };
                self.latest.extend(state.clone().map(|state| (state.id, state)));
                self.trails.insert(path, Trail { left: state, ..trail });
            }
            Record::Busy { path, until } => {
                if let Some(trail) = self.trails.get_mut(Path::new(&path)) {
                    trail.busy_until = Some(until);
                }
            }
            Record::Left { path, state } => {
                self.latest.extend(state.clone().map(|state| (state.id, state)));
                if let Some(trail) = self.trails.get_mut(Path::new(&path)) {
                    (trail.left, trail.busy_until) = (state, None);
                }
            }
            Record::Kept { id, name } => {
                self.kept.entry(id).or_default().push((position, checkpoint, name));
            }
        }
    }

    /// Whether it was the guest that left `state`, at the second `changed`.
    fn is_guests(&self, trail: &Trail, state: Option<&State>, changed: i64) -> bool {
        let file = trail.left.as_ref().filter(|left| left.kind == FILE);
        let by_another_name = file.and_then(|left| self.latest.get(&left.id));
        trail.busy_until.is_some_and(|until| changed <= until)
            || are_alike(trail.left.as_ref(), state)
            || by_another_name.is_some_and(|left| Some(left) == state)
    }

    /// Whether the guest has left the path as it found it. It can forge sizes and times.
    fn is_idle(&self, trail: &Trail) -> bool {
        let (first, position) = &trail.first;
        let is_intact =
            |state: &State| state.is_index() || self.copies_after(state.id, *position).is_empty();
        trail.busy_until.is_none()
            && trail.mine.is_none()
            && are_alike(first.as_ref(), trail.left.as_ref())
            && first.as_ref().is_none_or(is_intact)
    }

    fn copies_after(&self, id: FileId, position: usize) -> &[(usize, u64, Name)] {
        let copies = self.kept.get(&id).map_or(&[][..], Vec::as_slice);
        &copies[copies.partition_point(|(at, ..)| *at < position)..]
    }

    fn place(&self, path: &Path) -> Option<Place> {
        self.exports.iter().filter(|export| !export.read_only).find_map(|export| {
            let names = path.strip_prefix(&export.path).ok()?.iter();
            let names = names.map(|name| Name::new(name.as_encoded_bytes()).ok());
            Some(Place {
                path: path.into(),
                base: export.root.clone(),
                names: names.collect::<Option<_>>()?,
            })
        })
    }

    /// The saved contents of the file `id`, as they were at `position`.
    fn copy(&self, top: &Pinned, id: FileId, position: usize) -> io::Result<Option<Place>> {
        let top = Place { path: self.journal.path().into(), base: top.clone(), names: Vec::new() };
        let mut copies = self.copies_after(id, position).iter().peekable();
        while let Some((_, checkpoint, name)) = copies.next() {
            let folder = Name::new(checkpoint.to_string().as_bytes())?;
            let copy = top.join(&[folder, Name::new(KEPT.as_bytes())?, name.clone()]);
            let Some(stat) = copy.stat()? else { return Ok(Some(copy)) };
            // The file itself was taken, for a removal that never came about.
            let lived_on = FileId::of(&stat) == id && (stat.links > 1 || copies.peek().is_some());
            if !lived_on {
                return Ok(Some(copy));
            }
        }
        Ok(None)
    }

    /// The paths that differ from what the guest found, each folder before what is in it.
    pub fn changes(&self) -> io::Result<Vec<Change>> {
        let (mut touched, mut live) = (Vec::new(), HashMap::new());
        for (path, trail) in &self.trails {
            let Some(place) = self.place(path) else { continue };
            let (state, changed) = place.look().map_err(|error| failure("read", path, error))?;
            if let Some(file) = state.as_ref().filter(|state| state.kind == FILE) {
                live.entry(file.id).or_insert_with(|| place.clone());
            }
            if !self.is_idle(trail) {
                touched.push((self.is_guests(trail, state.as_ref(), changed), trail, place, state));
            }
        }
        let top = Pinned::root(self.journal.path())?;
        let past = |(state, position): &Sighting| {
            let Some(state) = state.clone() else { return io::Result::Ok(None) };
            let source = self.copy(&top, state.id, *position)?;
            Ok(Some(Version { source: source.or_else(|| live.get(&state.id).cloned()), state }))
        };
        let mut changes = Vec::new();
        for (is_guests, trail, place, state) in touched {
            let before = past(&trail.first)?;
            let after = state.map(|state| Version { source: live.get(&state.id).cloned(), state });
            if are_equal(before.as_ref(), after.as_ref())? {
                continue;
            }
            let mine = trail.mine.as_ref().filter(|_| is_guests).map_or(Ok(after.clone()), past)?;
            let source = before.as_ref().and_then(|before| before.source.as_ref());
            let moved_to = (source.map(|source| source.path.clone()))
                .filter(|to| *to != place.path && !to.starts_with(self.journal.path()));
            let (path, is_conflict) = (place.path.clone(), !is_guests || trail.mine.is_some());
            changes.push(Change { path, before, after, is_conflict, moved_to, place, mine });
        }
        Ok(changes)
    }
}

pub(super) fn are_equal(a: Option<&Version>, b: Option<&Version>) -> io::Result<bool> {
    a.zip(b).map_or(Ok(a.is_none() && b.is_none()), |(a, b)| a.equals(b))
}

pub(super) fn failure(verb: &str, path: &Path, error: impl Into<io::Error>) -> io::Error {
    let error = error.into();
    io::Error::new(error.kind(), format!("cannot {verb} {path:?}: {error}"))
}
