//! Snapshots of machines that are no sandbox yet, which the cache keeps for warm starts.
//!
//! ```text
//! templates/HOST-KEY        a snapshot; HOST stands for the CPU and the kernel that took it
//! templates/HOST-KEY.pages  its working set: the format's version, then runs of pages (postcard)
//! templates/HOST-KEY.lock   held by whoever makes it
//! ```

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use clawk_machine::{Ram, WorkingSet};
use clawk_message::Context;

use super::{Contents, Shape, Snapshot, VERSION};
use crate::{Cache, Error, Provider, sys};

const FOLDER: &str = "templates";
/// Each takes about 100 MiB.
const MAX_KEPT: usize = 12;
/// An older draft has lost its writer.
const DRAFT_LIFE: Duration = Duration::from_secs(300);
/// After waiting this long for another's template, a start does without.
const MAKER_TIMEOUT: Duration = Duration::from_secs(20);
const PAGES_VERSION: u32 = 1;
const MAX_PAGES_FILE: u64 = 1 << 20;

/// How far a template's guest has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Stage {
    /// It has yet to mount its disk, so it fits any disk of that size, new or used.
    BeforeDisk,
    /// It has mounted a new disk, of one image.
    WithNewDisk,
}

/// The two templates of one kind of machine.
pub(crate) struct Templates {
    folder: PathBuf,
    /// How the names of this host's templates begin.
    prefix: String,
    before_disk: PathBuf,
    with_new_disk: PathBuf,
}

fn hash(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

impl Templates {
    /// `shape` gives all that a template of each stage must agree with.
    pub(crate) fn of(
        cache: &Cache,
        provider: Provider,
        shape: impl Fn(Stage) -> Shape,
        command_line: &[&str],
    ) -> Self {
        let folder = cache.path().join(FOLDER);
        let prefix = hash(sys::host_fingerprint());
        let build = (VERSION, env!("CARGO_PKG_VERSION"), env!("CLAWK_INIT_HASH"), command_line);
        let qemu = (provider == Provider::Qemu).then(sys::qemu_fingerprint);
        let user = rustix::process::getuid().as_raw();
        let path = |stage| {
            let key = hash((build, &qemu, user, stage, shape(stage)));
            folder.join(format!("{prefix}-{key}"))
        };
        let before_disk = path(Stage::BeforeDisk);
        let with_new_disk = path(Stage::WithNewDisk);
        Self { folder, prefix, before_disk, with_new_disk }
    }

    fn path(&self, stage: Stage) -> &PathBuf {
        match stage {
            Stage::BeforeDisk => &self.before_disk,
            Stage::WithNewDisk => &self.with_new_disk,
        }
    }

    pub(crate) fn has(&self, stage: Stage) -> bool {
        self.path(stage).exists()
    }

    pub(crate) fn open(&self, stage: Stage) -> Result<Snapshot, Error> {
        Snapshot::open(self.path(stage))
    }

    pub(crate) fn discard(&self, stage: Stage) {
        let _ = fs::remove_file(self.path(stage).with_added_extension("pages"));
        let _ = fs::remove_file(self.path(stage));
    }

    fn lock_path(&self) -> PathBuf {
        self.before_disk.with_added_extension("lock")
    }

    /// The right to store both, unless another has it or the cache cannot be written.
    pub(crate) fn try_lock(&self) -> Option<File> {
        fs::create_dir_all(&self.folder).ok()?;
        let lock = File::create(self.lock_path()).ok()?;
        lock.try_lock().ok().map(|()| lock)
    }

    /// Whether a template could be stored.
    pub(crate) fn can_be_stored(&self) -> bool {
        let nearest = self.folder.ancestors().find(|folder| folder.exists());
        nearest.is_some_and(|it| rustix::fs::access(it, rustix::fs::Access::WRITE_OK).is_ok())
    }

    /// Waits while somebody makes them, until `is_enough`. That is sooner than a boot of one's own
    /// beside it would end.
    pub(crate) fn wait_for_maker(&self, is_enough: impl Fn() -> bool) {
        let deadline = Instant::now() + MAKER_TIMEOUT;
        let is_held = || File::open(self.lock_path()).is_ok_and(|it| it.try_lock_shared().is_err());
        while !is_enough() && is_held() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(10));
        }
    }

    /// The caller has the [lock](Self::try_lock).
    pub(crate) fn store(&self, stage: Stage, contents: Contents, ram: &Ram) -> Result<(), Error> {
        self.discard(stage);
        self.make_room();
        Snapshot::store(self.path(stage), contents, clawk_guest::protocol::VERSION, ram)
    }

    /// Removes the templates of other hosts, those that were used longest ago, and what belongs to
    /// no template. Guests that run from one keep their view.
    fn make_room(&self) {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut entries: Vec<_> =
            entries.filter_map(|entry| Some((entry.metadata().ok()?, entry.path()))).collect();
        entries.sort_by_key(|(file, _)| std::cmp::Reverse(file.atime().max(file.ctime())));
        let (templates, others): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|(_, path)| path.extension().is_none());
        let mut kept = 1;
        for (_, path) in templates {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name.starts_with(&self.prefix) && kept < MAX_KEPT {
                kept += 1;
            } else {
                let _ = fs::remove_file(&path);
            }
        }
        for (file, path) in others {
            let age = file.modified().ok().and_then(|time| time.elapsed().ok());
            let is_draft = path.extension().is_some_and(|it| it == "draft");
            if age > Some(DRAFT_LIFE) && (is_draft || !path.with_extension("").exists()) {
                let _ = fs::remove_file(&path);
            }
        }
    }

    /// `None` if it is missing or damaged.
    pub(crate) fn working_set(&self, stage: Stage) -> Option<WorkingSet> {
        let file = File::open(self.path(stage).with_added_extension("pages")).ok()?;
        let mut bytes = Vec::with_capacity(32 << 10);
        file.take(MAX_PAGES_FILE).read_to_end(&mut bytes).ok()?;
        let (version, rest): (u32, _) = postcard::take_from_bytes(&bytes).ok()?;
        postcard::from_bytes(rest).ok().filter(|_| version == PAGES_VERSION)
    }

    /// A reader that finds half of the file does without.
    pub(crate) fn store_working_set(&self, stage: Stage, set: &WorkingSet) -> Result<(), Error> {
        let path = self.path(stage).with_added_extension("pages");
        let bytes = postcard::to_stdvec(&(PAGES_VERSION, set)).map_err(std::io::Error::other);
        let written = bytes.and_then(|bytes| fs::write(&path, bytes));
        Ok(written.context(format_args!("write {}", path.display()))?)
    }
}
