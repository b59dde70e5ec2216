//! Puts back what the guest has changed.
//!
//! A rollback is recorded like any other writer. So it can be undone from the newest checkpoint,
//! and one that is cut short is finished by doing it again.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::{fmt, io};

use super::BLOCK;
use super::contents::Contents;
use super::editor::Editor;
use super::history::{Change, History, LiveFiles, are_equal, failure};
use super::place::Place;
use super::state::FileId;
use super::version::Version;
use crate::git::MAX_TEXT;
use crate::pinned::Pinned;
use crate::{Export, Journal};

/// How to roll back.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct RollbackOptions {
    /// Where the host has changed a path too, keep the host's last version.
    pub keep_mine: bool,
    /// Do not save the guest's versions, which are then lost. The host's are still saved.
    pub discard: bool,
}

/// A path that a rollback has not restored.
#[derive(Debug)]
#[non_exhaustive]
pub struct Unrestored {
    /// On the host, and absolute.
    pub path: PathBuf,
    /// Why not.
    pub obstacle: Obstacle,
}

/// Why a path was not restored.
#[derive(Debug)]
#[non_exhaustive]
pub enum Obstacle {
    /// Something of the host's is in the way.
    InTheWay,
    /// The journal lacks its old contents, or they are damaged.
    ContentsLost,
    /// It is left because it is what became of a file whose old contents are lost.
    LastVersion,
    /// The journal's record of what it held is damaged.
    RecordDamaged,
    /// It is a ref that the guest wrote, and that the host's git has since moved to `packed-refs`.
    RefPacked,
    /// A call to the host failed.
    Failed(io::Error),
}

impl fmt::Display for Obstacle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::InTheWay => "something of yours is in the way",
            Self::ContentsLost => {
                "its old contents were overwritten on the host, or are damaged in the journal"
            }
            Self::LastVersion => "it stays, since the file that it came from cannot be restored",
            Self::RecordDamaged => "the journal's record of it is damaged",
            Self::RefPacked => "your git has packed this branch since; move or delete it with `git branch`, by its `git reflog`",
            Self::Failed(error) => return error.fmt(formatter),
        })
    }
}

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

/// The `objects` folder, if `path` is a loose object, a pack, one of LFS, or a folder of those.
fn object_store(path: &Path) -> Option<&Path> {
    let store = path.ancestors().skip(1).take(3).find(|folder| folder.ends_with("objects"))?;
    let is_in_git = store.iter().any(|name| name.as_encoded_bytes().ends_with(b".git"));
    let rest = path.strip_prefix(store).ok()?.to_str()?;
    let is_loose = rest.bytes().all(|byte| byte == b'/' || byte.is_ascii_hexdigit());
    (is_in_git && (is_loose || rest == "pack" || rest.starts_with("pack/pack-"))).then_some(store)
}

impl History {
    /// Takes back the guest's changes, under a checkpoint that the caller has just taken, while no
    /// guest runs. Returns the paths that could not be restored without harm to the host's files.
    /// If the journal is damaged, or a write fails, the rest is restored before the error.
    pub fn roll_back(&self, keep_mine: bool) -> io::Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        let options = RollbackOptions { keep_mine, discard: false };
        for Unrestored { path, obstacle } in self.roll_back_with(options)? {
            if let Obstacle::Failed(error) = obstacle {
                return Err(failure("restore", &path, error));
            }
            paths.push(path);
        }
        match self.damage.first() {
            Some(damage) => Err(io::Error::other(format!(
                "{} is damaged, and these are not restored: {paths:?}",
                damage.log.display()
            ))),
            None => Ok(paths),
        }
    }

    /// Like [`roll_back`](Self::roll_back), but says what kept each path from being restored, and
    /// leaves it to the caller to ask for the [damaged logs](Self::damaged_logs).
    pub fn roll_back_with(&self, options: RollbackOptions) -> io::Result<Vec<Unrestored>> {
        let mut editor = Editor::new(&self.journal, self.exports.clone());
        let mut obstacles = self.beyond_reach();
        let (steps, _) = self.steps(options.keep_mine)?;
        obstacles.extend(losses(&steps));
        let is_open = |(change, _): &&Step| !obstacles.contains_key(&change.path);
        let steps: Vec<_> = steps.iter().filter(is_open).collect();

        let conflicts = steps.iter().filter(|(change, _)| change.is_conflict);
        let conflicts: Vec<_> = conflicts.map(|(change, _)| change.path.clone()).collect();
        editor.save(&conflicts)?;
        // What the guest has only moved or patched is still needed, to restore the old version from.
        let is_source = |wanted: &&Version| {
            wanted.contents.as_ref().is_some_and(|contents| contents.is_based_on(wanted.state.id))
        };
        let wanted = steps.iter().filter_map(|(_, wanted)| wanted.as_ref());
        let sources: HashSet<_> = wanted.filter(is_source).map(|it| it.state.id).collect();
        for (change, wanted) in steps.into_iter().rev() {
            let Some(now) = &change.after else { continue };
            editor.keep_contents(!options.discard || sources.contains(&now.state.id));
            if !wanted.as_ref().is_some_and(|wanted| can_mend(change, wanted))
                && let Err(error) = editor.remove(&change.path)
            {
                obstacles.insert(change.path.clone(), Obstacle::Failed(error));
            }
        }

        editor.keep_contents(!options.discard);

        // The files that the guest had moved are in the journal now.
        let history = Self::read(&self.journal, self.exports.clone(), self.since)?;
        let (mut steps, live) = history.steps(options.keep_mine)?;
        steps.retain(|(change, _)| !obstacles.contains_key(&change.path));
        let mut link_targets = link_targets(&steps, live);
        // A version may be made from a file that is to be mended, so that comes last.
        steps.sort_by_key(|(change, _)| change.after.as_ref().is_some_and(Version::is_file));
        for (change, wanted) in steps {
            let Some(wanted) = wanted else { continue };
            if let Err(obstacle) = restore(&mut editor, &change, &wanted, &mut link_targets) {
                obstacles.insert(change.path, obstacle);
            }
        }
        let unrestored = |(path, obstacle)| Unrestored { path, obstacle };
        Ok(obstacles.into_iter().map(unrestored).collect())
    }

    /// Takes the guest's changes back in copies of its folders, and leaves the folders alone. Each
    /// pair is a folder and its copy, and `scratch` is an empty folder. Returns the paths, in the
    /// originals, whose copies are not as they were.
    #[doc(hidden)]
    pub fn roll_back_copies(
        &self,
        pairs: &[(PathBuf, PathBuf)],
        scratch: &Path,
    ) -> io::Result<Vec<PathBuf>> {
        let copies: Vec<_> = pairs.iter().map(|(_, copy)| copy.clone()).collect();
        let exports = Export::of_real_folders(&copies)?;
        let journal = Journal::new(scratch.into(), u64::MAX);
        journal.checkpoint()?;
        let mut editor = Editor::new(&journal, exports.clone());
        editor.keep_contents(false);
        let place_of = |path: &Path| {
            let in_copy =
                |(own, copy): &(PathBuf, PathBuf)| Some(copy.join(path.strip_prefix(own).ok()?));
            Place::within(&exports, &pairs.iter().find_map(in_copy)?)
        };
        let (steps, _) = self.steps(false)?;
        let mut left: Vec<_> = self.beyond_reach().into_keys().collect();
        for (change, wanted) in steps.iter().rev() {
            let stays = change.after.iter().chain(wanted).filter(|it| it.is_folder()).count() == 2;
            if place_of(&change.path)
                .is_none_or(|place| !stays && editor.remove(&place.path).is_err())
            {
                left.push(change.path.clone());
            }
        }
        for (change, wanted) in &steps {
            let (Some(place), Some(wanted)) = (place_of(&change.path), wanted) else { continue };
            let outcome = match place.stat() {
                Ok(Some(stat)) if stat.is_folder() && wanted.is_folder() => {
                    editor.set_mode(&place.path, wanted.mode())
                }
                _ if wanted.is_lost() => Err(io::ErrorKind::NotFound.into()),
                _ => editor.make_way(&place).and_then(|_| editor.make(&place, wanted)),
            };
            left.extend(outcome.is_err().then(|| change.path.clone()));
        }
        Ok(left)
    }

    /// About how many bytes a rollback would add to the journal's filesystem, to be undone by.
    pub fn room_needed(&self, keep_mine: bool) -> io::Result<u64> {
        let device = Pinned::root(self.journal.path())?.stat.identity.device;
        let mut bytes = 0u64;
        for (change, wanted) in self.steps(keep_mine)?.0 {
            let file =
                change.place.stat()?.filter(|it| it.is_file() && it.identity.device != device);
            let Some(file) = file else { continue };
            let mended = wanted.filter(|wanted| can_mend(&change, wanted));
            let patched = mended.and_then(|it| it.contents.filter(|c| c.is_based_on(it.state.id)));
            let lost = patched.map_or(file.size, |contents| {
                // One more block is the one in which it ends.
                (contents.patches.len() as u64 + 1) * BLOCK
                    + file.size.saturating_sub(contents.size)
            });
            bytes = bytes.saturating_add(lost.min(file.blocks.saturating_mul(512)));
        }
        Ok(bytes)
    }

    /// What the guest has changed, though no [`Change`] tells of it.
    fn beyond_reach(&self) -> BTreeMap<PathBuf, Obstacle> {
        let shared =
            self.untraceable.iter().filter(|it| Place::within(&self.exports, it).is_some());
        let damaged = shared.map(|path| (path.clone(), Obstacle::RecordDamaged));
        let packed = self.made_and_gone().filter(|place| self.is_packed_branch(&place.path));
        damaged.chain(packed.map(|place| (place.path, Obstacle::RefPacked))).collect()
    }

    fn is_packed_branch(&self, path: &Path) -> bool {
        let listed = || {
            let heads = path.ancestors().skip(1).find(|folder| folder.ends_with("refs/heads"))?;
            let git_folder = heads.parent()?.parent()?;
            let name = path.strip_prefix(git_folder).ok()?.as_os_str().as_encoded_bytes();
            let list = Place::within(&self.exports, &git_folder.join("packed-refs"))?;
            let text = list.pin().ok()?.contents(16 * MAX_TEXT).ok()?;
            let mut words = text.split(|byte| matches!(byte, b' ' | b'\n'));
            words.any(|word| word == name).then_some(())
        };
        listed().is_some()
    }

    fn steps(&self, keep_mine: bool) -> io::Result<(Vec<Step>, LiveFiles)> {
        let (changes, live) = self.compare()?;
        let is_kept = |change: &Change| keep_mine && change.blocks_rollback();
        // A repository that the guest made goes whole, unless the user has worked in it.
        let is_new = |change: &&Change| {
            let path = &change.path;
            change.before.is_none() && path.ends_with("objects") && !path.ends_with("lfs/objects")
        };
        let new = changes.iter().filter(is_new).filter_map(|change| change.path.parent());
        let mut new_repositories: HashSet<PathBuf> = new.map(Into::into).collect();
        for kept in changes.iter().filter(|change| is_kept(change)) {
            new_repositories.retain(|git_folder| !kept.path.starts_with(git_folder));
        }
        let goes_whole = |store: &Path| {
            let depth = if store.ends_with("lfs/objects") { 2 } else { 1 };
            store.ancestors().nth(depth).is_some_and(|folder| new_repositories.contains(folder))
        };
        let mut steps = Vec::new();
        for change in changes {
            let wanted = if is_kept(&change) { change.mine.clone() } else { change.before.clone() };
            let is_spared = wanted.is_none()
                && object_store(&change.path).is_some_and(|store| !goes_whole(store));
            let is_done = is_kept(&change) && are_equal(wanted.as_ref(), change.after.as_ref());
            if !is_spared && !is_done {
                steps.push((change, wanted));
            }
        }
        Ok((steps, live))
    }
}

/// The paths whose old contents are lost, and the new paths that those files were moved to.
fn losses(steps: &[Step]) -> BTreeMap<PathBuf, Obstacle> {
    let mut obstacles = BTreeMap::new();
    let mut lost = HashSet::new();
    for (change, wanted) in steps {
        if let Some(wanted) = wanted.as_ref().filter(|wanted| wanted.is_lost()) {
            lost.insert(wanted.state.id);
            obstacles.insert(change.path.clone(), Obstacle::ContentsLost);
        }
    }
    for (change, _) in steps {
        if change.after.is_some() && change.left.is_some_and(|id| lost.contains(&id)) {
            obstacles.entry(change.path.clone()).or_insert(Obstacle::LastVersion);
        }
    }
    obstacles
}

/// For each file that is to stay, one of its names and what that will hold.
type LinkTargets = HashMap<FileId, (Place, Version)>;

fn link_targets(steps: &[Step], live: LiveFiles) -> LinkTargets {
    let mut link_targets = LinkTargets::new();
    for (id, (place, state)) in live {
        let contents = Some(Contents::live(place.clone(), state.size));
        link_targets.insert(id, (place, Version { state, contents }));
    }
    for (change, wanted) in steps {
        if let Some((now, wanted)) = change.after.as_ref().zip(wanted.as_ref())
            && now.is_file()
            && can_mend(change, wanted)
        {
            link_targets.insert(now.state.id, (change.place.clone(), wanted.clone()));
        }
    }
    link_targets
}

fn restore(
    editor: &mut Editor,
    change: &Change,
    wanted: &Version,
    link_targets: &mut LinkTargets,
) -> Result<(), Obstacle> {
    let place = &change.place;
    if wanted.is_file() && wanted.contents.is_none() {
        return Err(Obstacle::ContentsLost);
    }
    let outcome = match &change.after {
        Some(now) if can_mend(change, wanted) => editor.mend(place, &change.names, now, wanted),
        Some(_) => return Err(Obstacle::InTheWay),
        None if !editor.make_way(place).map_err(Obstacle::Failed)? => {
            return Err(Obstacle::InTheWay);
        }
        None => match link_targets.get(&wanted.state.id) {
            Some((twin, version)) if wanted.is_file() && version.equals(wanted) => {
                editor.link(twin, place)
            }
            _ => editor.make(place, wanted).map(|()| {
                link_targets.insert(wanted.state.id, (place.clone(), wanted.clone()));
            }),
        },
    };
    outcome.map_err(Obstacle::Failed)
}

/// Whether it can be put right where it is, as a file's other names require. A name that the host
/// has added is the user's version, which must stay as it is.
fn can_mend(change: &Change, wanted: &Version) -> bool {
    let Some(now) = &change.after else { return false };
    let is_same_file = now.is_file() && wanted.is_file() && now.state.id == wanted.state.id;
    now.is_folder() && wanted.is_folder() || is_same_file && !change.is_linked_by_host
}
