//! Changes that the host makes to its own shares, and records like a guest's so that they can be
//! undone. No path is reached through a link.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustix::fs::{self, Mode};
use rustix::io::Errno;

use super::BLOCK;
use super::history::failure;
use super::place::Place;
use super::recorder::{Loss, Recorder};
use super::version::Version;
use crate::journal::Journal;
use crate::name::Name;
use crate::stat::{FILE, FOLDER, SET_ID, SYMLINK};
use crate::{Export, sys};

/// How many seconds one file may take to copy.
const BUSY_SECONDS: i64 = 3600;
/// A file is written under this name, so that it appears whole.
const DRAFT: &[u8] = b".clawk-draft";

/// Writes to some exports, under a journal's newest checkpoint. Paths are absolute.
pub struct Editor {
    exports: Vec<Export>,
    recorder: Recorder,
}

impl Editor {
    /// The journal's limit does not hold for it.
    pub fn new(journal: &Journal, exports: Vec<Export>) -> Self {
        let unlimited = Journal::new(journal.path().into(), u64::MAX);
        Self { exports, recorder: Recorder::new(unlimited, BUSY_SECONDS) }
    }

    pub(super) fn keep_contents(&mut self, keeps_contents: bool) {
        self.recorder.keeps_contents = keeps_contents;
    }

    fn place(&self, path: &Path) -> io::Result<Place> {
        let outside = || failure("write", path, io::Error::other("it is in no share"));
        Place::within(&self.exports, path).ok_or_else(outside)
    }

    /// Runs one change to `place`.
    fn change<T>(
        &mut self,
        place: &Place,
        work: impl FnOnce(&mut Recorder) -> io::Result<T>,
    ) -> io::Result<T> {
        let outcome = self.recorder.touch(place.clone()).and_then(|()| work(&mut self.recorder));
        self.recorder.finish(false);
        outcome
    }

    /// Saves what is at `paths` so that it would outlast a power cut, whatever is done to it next.
    pub fn save(&mut self, paths: &[PathBuf]) -> io::Result<()> {
        self.record(paths, || ())
    }

    /// Likewise, and records what `work`, which may run another program, leaves at them.
    pub fn record<T>(&mut self, paths: &[PathBuf], work: impl FnOnce() -> T) -> io::Result<T> {
        let mut save = || {
            for path in paths {
                let place = self.place(path)?;
                let saved = (self.recorder.touch(place.clone()))
                    .and_then(|()| self.recorder.keep(&place, &Loss::Name { is_closed: false }));
                saved.map_err(|error| failure("save", path, error))?;
            }
            self.recorder.sync()
        };
        let outcome = save().map(|()| work());
        self.recorder.finish(false);
        outcome
    }

    /// Removes a file or a link, or a folder unless something is left in it.
    pub fn remove(&mut self, path: &Path) -> io::Result<()> {
        let place = self.place(path)?;
        let Some(stat) = place.stat()? else { return Ok(()) };
        self.change(&place, |recorder| {
            recorder.keep(&place, &Loss::Name { is_closed: true })?;
            let (folder, name) = place.entry()?;
            match folder.remove(name, stat.is_folder()) {
                Err(Errno::NOTEMPTY) => Ok(()),
                outcome => Ok(outcome?),
            }
        })
    }

    /// Puts a file in place of any file or link at `path`, and makes the folders above it.
    pub fn write(&mut self, path: &Path, mode: u32, mut contents: impl Read) -> io::Result<()> {
        let place = self.reach(path)?;
        let above = place.parent().ok_or(io::ErrorKind::IsADirectory)?;
        let draft = above.join(&[Name::new(DRAFT)?]);
        self.remove(&draft.path)?;
        self.change(&place, |recorder| {
            recorder.touch(draft.clone())?;
            recorder.keep(&place, &Loss::Name { is_closed: false })?;
            let (folder, name) = place.entry()?;
            let mut file = File::from(folder.create(&Name::new(DRAFT)?, 0o600)?);
            let mut finish = || {
                io::copy(&mut contents, &mut file)?;
                fs::fchmod(&file, sys::mode(mode & 0o7777 & !SET_ID))?;
                let rename = || fs::renameat(&folder.fd, DRAFT, &folder.fd, name.as_bytes());
                Ok(folder.insist(rename)?)
            };
            finish().inspect_err(|_| _ = Name::new(DRAFT).and_then(|it| folder.remove(&it, false)))
        })
    }

    /// Likewise, for a symbolic link.
    pub fn symlink(&mut self, path: &Path, target: &[u8]) -> io::Result<()> {
        let place = self.reach(path)?;
        self.remove(path)?;
        self.change(&place, |_| {
            let (folder, name) = place.entry()?;
            Ok(folder.insist(|| fs::symlinkat(target, &folder.fd, name.as_bytes()))?)
        })
    }

    /// Makes a folder and those above it, unless it is there.
    pub fn make_folder(&mut self, path: &Path) -> io::Result<()> {
        self.reach(&path.join("any")).map(drop)
    }

    /// Sets the permissions of a file or a folder.
    pub fn set_mode(&mut self, path: &Path, mode: u32) -> io::Result<()> {
        let place = self.place(path)?;
        self.change(&place, |recorder| {
            let file = place.pin()?;
            if file.stat.kind() == SYMLINK {
                return Err(Errno::LOOP.into());
            }
            recorder.keep(&place, &Loss::Nothing)?;
            Ok(sys::set_permissions(&file.fd, mode & 0o7777 & !SET_ID)?)
        })
    }

    fn reach(&mut self, path: &Path) -> io::Result<Place> {
        let place = self.place(path)?;
        if self.make_way(&place)? { Ok(place) } else { Err(Errno::NOTDIR.into()) }
    }

    /// Makes the folders above `place` that are missing. False if one is something else.
    pub(super) fn make_way(&mut self, place: &Place) -> io::Result<bool> {
        let Some(above) = place.parent() else { return Ok(false) };
        match above.stat()? {
            Some(stat) => Ok(stat.is_folder()),
            None if self.make_way(&above)? => self.change(&above, |_| {
                let (folder, name) = above.entry()?;
                let mode = Mode::from_raw_mode(0o777);
                folder.insist(|| fs::mkdirat(&folder.fd, name.as_bytes(), mode))?;
                Ok(true)
            }),
            None => Ok(false),
        }
    }

    /// Makes `place`, where nothing is, another name of the file at `twin`.
    pub(super) fn link(&mut self, twin: &Place, place: &Place) -> io::Result<()> {
        self.change(place, |_| {
            let (folder, name) = place.entry()?;
            let twin = twin.pin()?;
            Ok(folder.insist(|| sys::link(&twin.fd, &folder.fd, name))?)
        })
    }

    /// Makes `wanted` at `place`, where nothing is.
    pub(super) fn make(&mut self, place: &Place, wanted: &Version) -> io::Result<()> {
        self.change(place, |_| {
            let (folder, name) = place.entry()?;
            let state = &wanted.state;
            match (state.kind, &wanted.contents) {
                (FILE, Some(contents)) => {
                    let file = folder.create(name, 0o600)?.into();
                    contents.copy_into(&file).inspect_err(|_| _ = folder.remove(name, false))?;
                }
                (FOLDER, _) => {
                    folder.insist(|| fs::mkdirat(&folder.fd, name.as_bytes(), Mode::RWXU))?;
                }
                (SYMLINK, _) => {
                    folder.insist(|| fs::symlinkat(&*state.gist, &folder.fd, name.as_bytes()))?;
                }
                (kind, _) => folder.insist(|| sys::make_node(&folder.fd, name, kind))?,
            }
            Ok(state.apply_to(&folder.pin(name)?)?)
        })
    }

    /// Turns the folder or file at `place`, which is `now`, into `wanted`. That changes what is at
    /// its other `names` too.
    pub(super) fn mend(
        &mut self,
        place: &Place,
        names: &[Place],
        now: &Version,
        wanted: &Version,
    ) -> io::Result<()> {
        self.change(place, |recorder| {
            names.iter().try_for_each(|name| recorder.touch(name.clone()))?;
            match wanted.contents.as_ref().filter(|_| !now.has_bytes_of(wanted)) {
                Some(contents) if contents.is_based_on(now.state.id) => {
                    for block in contents.patches.keys() {
                        let start = block.saturating_mul(BLOCK);
                        recorder.keep(place, &Loss::Bytes(start..start.saturating_add(BLOCK)))?;
                    }
                    recorder.keep(place, &Loss::Bytes(contents.size..u64::MAX))?;
                    contents.patch(&place.pin()?.open(true)?.into())?;
                }
                Some(contents) => {
                    recorder.keep(place, &Loss::ALL_BYTES)?;
                    contents.copy_into(&place.pin()?.open(true)?.into())?;
                }
                None => recorder.keep(place, &Loss::Nothing)?,
            }
            Ok(wanted.state.apply_to(&place.pin()?)?)
        })
    }
}
