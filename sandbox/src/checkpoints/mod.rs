//! Checkpoints, and isolated copies of the workspace. Both outlive their sandbox for a while.
//!
//! ```text
//! undo/ID/about.json      whose it is, and which folders it covers
//! undo/ID/journal/        see `clawk_vmm::undo`; each checkpoint has a `note.json` of ours
//! undo/ID/accepts/        a second journal, of what `accept` has changed in the real workspace
//! undo/ID/copy/N/         an isolated sandbox's copy of its Nth tree
//! undo/ID/merge/N/        a git folder that remembers how that copy began
//! undo/ID/vm/             a destroyed sandbox's copies of guarded files
//! undo/ID/retired         made when the sandbox is destroyed
//! rollbacks/ID/           a rollback that has not finished
//! reserve                 room for a rollback on a full disk
//! ```

mod accept;
mod checkpoint;
mod fork;
mod held;
mod isolate;
mod retention;
mod review;
mod rollback;
mod transfer;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use clawk_api::{Cause, Code, Error, SandboxName};
use clawk_message::Context;
use clawk_vmm::undo::{History, Journal};
use clawk_vmm::{ByteSize, Share};
use serde::{Deserialize, Serialize};

pub(crate) use self::accept::SideRef;
pub(crate) use self::checkpoint::Checkpoint;
pub(crate) use self::fork::FORK_EXTENSION;
pub(crate) use self::held::HeldFile;
pub(crate) use self::retention::remove_all;
pub(crate) use self::review::Difference;
#[cfg(test)]
#[cfg(target_os = "linux")]
pub(crate) use self::rollback::RollbackOutcome;
use crate::error::vm_error;
use crate::git::Git;
use crate::store::{DISK, Home, Record, Sandbox, Standby, Stored, Tree, resolve};

const DEFAULT_LIMIT: ByteSize = ByteSize::gib(16);
/// Where a standby's timeline lies in its folder.
const OF_STANDBY: &str = "undo";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct About {
    name: SandboxName,
    workspace: PathBuf,
    trees: Vec<Tree>,
    is_isolated: bool,
    /// It was not made by `run --rm`. Release `0986a7e` did not store this.
    #[serde(default)]
    is_lasting: bool,
    /// What the journal may speak of: the trees or their copies, and their git folders.
    folders: Vec<PathBuf>,
}

impl Stored for About {
    const FILE: &str = "about.json";
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        false
    }
}

/// What a worker needs to know of a timeline.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Recording {
    journal: PathBuf,
    limit: u64,
    /// For each tree, the host folder that the guest gets.
    pub(crate) folders: Vec<PathBuf>,
}

impl Recording {
    pub(crate) fn journal(&self) -> Journal {
        Journal::new(self.journal.clone(), self.limit)
    }
}

/// The checkpoints of one sandbox, which may be gone.
#[derive(Clone, Debug)]
pub struct Timeline {
    home: Home,
    folder: PathBuf,
    about: About,
    journal: Journal,
    /// Apart from the first, since a worker can write to that, and must not reach the workspace.
    accepts: Journal,
}

fn limit(home: &Home) -> Result<u64, Error> {
    let Some(text) = home.caller().text("CLAWK_JOURNAL_LIMIT") else {
        return Ok(DEFAULT_LIMIT.bytes());
    };
    let invalid =
        |error| Error::new(Code::InvalidArgument, format!("CLAWK_JOURNAL_LIMIT: {error}"));
    text.parse().map(ByteSize::bytes).map_err(invalid)
}

/// A name may be used again, so the time of creation is part of it.
fn id(name: &SandboxName, record: &Record) -> PathBuf {
    Path::new("undo").join(format!("{name}.{}", record.stamp()))
}

/// Those of the relative `paths` at which the guest could not put a file on the host: what is
/// hidden or private, and what the host's git would run or trust.
fn off_limits(
    share: &Share,
    paths: impl IntoIterator<Item = PathBuf>,
) -> Result<Vec<PathBuf>, Error> {
    Ok(share.export("share").map_err(vm_error)?.off_limits(paths))
}

impl Timeline {
    fn new(home: &Home, folder: PathBuf, about: About) -> Result<Self, Error> {
        let journal = Journal::new(folder.join("journal"), limit(home)?);
        let accepts = Journal::new(folder.join("accepts"), u64::MAX);
        Ok(Self { home: home.clone(), folder, about, journal, accepts })
    }

    fn open(home: &Home, folder: PathBuf) -> Result<Option<Self>, Error> {
        About::load(&folder)?.map(|about| Self::new(home, folder, about)).transpose()
    }

    /// Its sandbox's name.
    pub fn name(&self) -> &SandboxName {
        &self.about.name
    }

    /// What to call it in a command. A destroyed sandbox may not be the only one to have had its name.
    pub fn handle(&self) -> String {
        let needs_id = match self.sandbox() {
            // Its name means the checkpoints that the remote has.
            Some(sandbox) => sandbox.record().is_ok_and(|it| it.location.remote.is_some()),
            None => self.home.timelines(Some(self.name())).is_ok_and(|all| all.len() > 1),
        };
        if needs_id { self.long_handle() } else { self.name().to_string() }
    }

    /// Its folder's name, cut to the length of a sandbox's.
    fn long_handle(&self) -> String {
        format!("{:.46}.{}", self.name(), self.folder.extension().unwrap_or_default().display())
    }

    /// Whether its sandbox works on a copy of the workspace.
    pub fn is_isolated(&self) -> bool {
        self.about.is_isolated
    }

    pub fn workspace(&self) -> &Path {
        &self.about.workspace
    }

    /// Where the guest's files are on the host. With several trees, each has a number below this.
    pub fn copy_path(&self) -> Option<PathBuf> {
        let (_, first) = self.trees().next()?;
        if self.about.trees.len() == 1 { Some(first) } else { first.parent().map(Into::into) }
    }

    /// Whether it was isolated, and its sandbox is destroyed.
    pub fn is_discarded_copy(&self) -> bool {
        self.is_isolated() && self.sandbox().is_none()
    }

    /// Whether its sandbox was destroyed on request, and not at the end of a `run --rm`.
    pub fn was_destroyed_on_request(&self) -> bool {
        self.about.is_lasting && self.sandbox().is_none()
    }

    /// Whether its sandbox is gone, and did its last work before `time`.
    pub fn ended_before(&self, time: SystemTime) -> bool {
        self.sandbox().is_none() && self.last_active().is_some_and(|last| last < time)
    }

    /// Its sandbox, unless that was destroyed.
    pub fn sandbox(&self) -> Option<Sandbox> {
        let is_ours = |record: Record| self.folder.ends_with(id(self.name(), &record));
        self.home.get(self.name()).filter(|sandbox| sandbox.record().is_ok_and(is_ours))
    }

    /// The host folder that the guest gets for the tree at `index`.
    fn host_folder(&self, index: usize, tree: &Tree) -> PathBuf {
        if self.is_isolated() {
            self.folder.join(format!("copy/{index}"))
        } else {
            tree.path.clone()
        }
    }

    fn trees(&self) -> impl Iterator<Item = (&Tree, PathBuf)> {
        self.about
            .trees
            .iter()
            .enumerate()
            .map(|(index, tree)| (tree, self.host_folder(index, tree)))
    }

    /// Holds the files that go with its sandbox's disk, or what is left of them.
    fn companion_folder(&self) -> PathBuf {
        self.sandbox().map_or(self.folder.clone(), |sandbox| sandbox.folder().into())
    }

    /// What the guest writes to.
    fn shared_folders(&self) -> Vec<PathBuf> {
        self.about.folders.iter().filter(|folder| folder.exists()).cloned().collect()
    }

    /// What `accept` writes to.
    fn real_folders(&self) -> Vec<PathBuf> {
        let mut folders = vec![self.folder.join("merge")];
        for tree in &self.about.trees {
            let ask = ["rev-parse", "--path-format=absolute", "--git-common-dir"];
            let common = Git::new(&self.home, tree.original()).run(ask).ok();
            folders.push(tree.original().into());
            folders.extend(common.and_then(|folder| Path::new(&folder).canonicalize().ok()));
        }
        folders.retain(|folder| folder.exists());
        folders
    }

    fn history(&self, since: u64) -> Result<History, Error> {
        clawk_vmm::undo::history(&self.journal, &self.shared_folders(), since).map_err(vm_error)
    }

    /// What has been accepted since `checkpoint`, if anything ever was.
    fn history_of_accepts(&self, checkpoint: &Checkpoint) -> Result<Option<History>, Error> {
        let numbers = self.accepts.checkpoints().context("list the checkpoints")?;
        let since = numbers.into_iter().find(|&number| Some(number) >= checkpoint.accepts);
        let read = |since| clawk_vmm::undo::history(&self.accepts, &self.real_folders(), since);
        since.map(read).transpose().map_err(vm_error)
    }

    /// All that a rollback to `checkpoint` would take back.
    fn histories(&self, checkpoint: &Checkpoint) -> Result<Vec<History>, Error> {
        let own = self.history(checkpoint.number)?;
        Ok([own].into_iter().chain(self.history_of_accepts(checkpoint)?).collect())
    }

    /// Keeps other clawk processes from changing it, until the file is dropped.
    fn lock(&self) -> Result<File, Error> {
        let lock = File::open(&self.folder).and_then(|folder| folder.lock().map(|()| folder));
        Ok(lock.context(format_args!("lock the checkpoints of {}", self.name()))?)
    }

    /// When a checkpoint was last taken, or the guest last changed the workspace.
    fn last_active(&self) -> Option<SystemTime> {
        let newest = self.journal.folder_of(self.journal.checkpoints().ok()?.pop()?);
        let entries = newest.read_dir().ok()?.flatten();
        let entries =
            entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with("disk"));
        entries.filter_map(|entry| entry.metadata().ok()?.modified().ok()).max()
    }
}

impl Home {
    /// The timelines of the sandboxes that have had this name, or else of those that worked on the
    /// caller's folder: its own sandbox, and any that are gone. The last to be active is first,
    /// but copies that were thrown away come after all others.
    pub fn timelines(&self, name: Option<&SandboxName>) -> Result<Vec<Timeline>, Error> {
        let here = name.is_none().then(|| self.workspace()).transpose()?;
        let own = here.as_ref().map(|here| self.find(here)).transpose()?.flatten();
        let is_wanted = |timeline: &Timeline| match (&here, timeline.sandbox()) {
            (None, _) => name
                .is_some_and(|it| it == timeline.name() || timeline.long_handle() == it.as_str()),
            (Some(_), Some(sandbox)) => {
                own.as_ref().is_some_and(|own| own.name() == sandbox.name())
            }
            (Some(here), None) => here.belongs_to(&timeline.about.workspace),
        };
        let folders = fs::read_dir(self.undo_folder("undo")).into_iter().flatten().flatten();
        let all = folders.filter_map(|entry| Timeline::open(self, entry.path()).transpose());
        let mut timelines = Vec::new();
        for timeline in all {
            match timeline {
                Ok(timeline) => timelines.extend(Some(timeline).filter(is_wanted)),
                // It may be anybody's, and must not keep the others from their rollback.
                Err(Error { code: Code::UnreadableData, .. }) => {}
                Err(error) => return Err(error),
            }
        }
        timelines.sort_by_cached_key(|timeline| {
            (timeline.is_discarded_copy(), std::cmp::Reverse(timeline.last_active()))
        });
        Ok(timelines)
    }

    /// The journal knows a copy by its path without symlinks.
    fn undo_folder(&self, id: impl AsRef<Path>) -> PathBuf {
        resolve(self.path()).join(id)
    }
}

impl Sandbox {
    /// Its checkpoints.
    pub fn timeline(&self) -> Result<Timeline, Error> {
        let name = self.name();
        let home = self.home();
        Timeline::open(home, home.undo_folder(id(name, &self.record()?)))?.ok_or_else(|| {
            Error::new(Code::WrongState, format!("{name} has never run, so it has no checkpoint"))
                .hint(format!("run `clawk up {name}`"))
        })
    }

    /// Makes the files that a start has written outlast a power cut, without holding that start up.
    pub(crate) fn sync_what_a_boot_made(&self) {
        let Ok(Timeline { folder, .. }) = self.timeline() else { return };
        let disk = self.folder().join(DISK);
        for file in [folder.join(About::FILE), disk] {
            for path in file.ancestors().take(3) {
                let _ = File::open(path).and_then(|file| file.sync_all());
            }
        }
    }

    /// Tells its timeline, if it has one, what the trees hide now.
    pub(crate) fn update_timeline(&self, record: &Record) -> Result<(), Error> {
        let Ok(mut timeline) = self.timeline() else { return Ok(()) };
        let _lock = timeline.lock()?;
        timeline.about.trees.clone_from(&record.trees);
        timeline.about.store(&timeline.folder)
    }

    /// The timeline as `record` would have it, whatever is stored.
    fn draft_timeline(&self, record: &Record) -> Result<Timeline, Error> {
        let id = if self.is_standby() {
            self.folder().strip_prefix(self.home().path()).unwrap_or(self.folder()).join(OF_STANDBY)
        } else {
            id(self.name(), record)
        };
        self.home().private_folder(&id)?;
        let about = About {
            name: self.name().clone(),
            workspace: record.workspace.clone(),
            trees: record.trees.clone(),
            is_isolated: record.isolated,
            is_lasting: !record.ephemeral,
            folders: Vec::new(),
        };
        Timeline::new(self.home(), self.home().undo_folder(id), about)
    }

    /// Takes over the journal that `standby` records in. Its first checkpoint counts from now.
    pub(crate) fn adopt_journal(&self, record: &Record, standby: &Standby) -> Result<(), Error> {
        let timeline = self.draft_timeline(record)?;
        let journal = &timeline.journal;
        let moved = standby.pass_on(Path::new(OF_STANDBY).join("journal"), journal.path());
        moved.context("take over the standby's journal")?;
        for first in timeline.checkpoints()? {
            let folder = journal.folder_of(first.number);
            Checkpoint { taken: SystemTime::now(), ..first }.store(&folder)?;
        }
        Ok(())
    }

    /// Makes what a boot needs: the copies, if it is isolated, and a first checkpoint. The caller
    /// holds the daemon's lock.
    pub(crate) fn prepare_recording(&self, record: &Record) -> Result<Recording, Error> {
        let mut timeline = self.draft_timeline(record)?;
        timeline.check_not_rolling_back()?;
        self.home().keep_reserve();
        let stored = About::load(&timeline.folder).ok().flatten();
        let mut folders = stored.as_ref().map(|about| about.folders.clone()).unwrap_or_default();
        for (index, (tree, host)) in timeline.trees().enumerate() {
            if timeline.is_isolated() && !host.exists() {
                timeline.isolate(index, tree, None)?;
            }
            folders.extend(tree.share(&host).host_folders().map_err(vm_error)?);
        }
        folders.sort();
        folders.dedup();
        timeline.about.folders = folders;
        if stored.as_ref() != Some(&timeline.about) {
            timeline.about.store(&timeline.folder)?;
        }
        if timeline.numbers()?.is_empty() {
            timeline.mark(Cause::Creation, None)?;
        }
        let folders = timeline.trees().map(|(_, host)| host).collect();
        Ok(Recording {
            journal: timeline.journal.path().into(),
            limit: limit(self.home())?,
            folders,
        })
    }
}
