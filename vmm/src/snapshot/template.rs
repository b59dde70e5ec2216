//! Snapshots of machines that are no sandbox yet, which the cache keeps for warm starts.
//!
//! A template lasts for one boot of the host. So it needs no sync, and never meets another CPU or
//! another KVM than its own.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use clawk_machine::Ram;

use super::{Contents, Shape, Snapshot, VERSION};
use crate::{Cache, Error, sys};

const FOLDER: &str = "templates";
/// Each takes about 100 MiB.
const MAX_KEPT: usize = 12;
/// An older draft has lost its writer.
const DRAFT_LIFE: Duration = Duration::from_secs(300);

pub(crate) struct Template {
    folder: PathBuf,
    /// How the names of this boot's templates begin.
    prefix: String,
    path: PathBuf,
}

fn hash(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

impl Template {
    pub(crate) fn of(cache: &Cache, shape: &Shape, command_line: &[&str]) -> Self {
        let folder = cache.path().join(FOLDER);
        let prefix = hash(sys::boot_id());
        let key = hash((
            VERSION,
            env!("CARGO_PKG_VERSION"),
            env!("CLAWK_INIT_HASH"),
            shape,
            command_line,
            rustix::process::getuid().as_raw(),
        ));
        Self { path: folder.join(format!("{prefix}-{key}")), folder, prefix }
    }

    pub(crate) fn exists(&self) -> bool {
        self.path.exists()
    }

    pub(crate) fn open(&self) -> Result<Snapshot, Error> {
        Snapshot::open(&self.path)
    }

    /// Removes what is stale, and says whether this one should be stored: not if the cache cannot
    /// be written, or another boot is at it already.
    pub(crate) fn make_room(&self) -> bool {
        let is_writable = fs::create_dir_all(&self.folder).is_ok()
            && rustix::fs::access(&self.folder, rustix::fs::Access::WRITE_OK).is_ok();
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut entries: Vec<_> =
            entries.filter_map(|entry| Some((entry.metadata().ok()?, entry))).collect();
        entries.sort_by_key(|(file, _)| std::cmp::Reverse(file.atime().max(file.ctime())));
        for (rank, (file, entry)) in entries.iter().enumerate() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_abandoned = name.contains('.')
                && file
                    .modified()
                    .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > DRAFT_LIFE));
            if !name.starts_with(&self.prefix) || rank + 1 >= MAX_KEPT || is_abandoned {
                // Those that run from it keep their view.
                let _ = fs::remove_file(entry.path());
            }
        }
        is_writable && !self.path.with_added_extension("draft").exists()
    }

    pub(crate) fn store(&self, contents: Contents, ram: &Ram) -> Result<(), Error> {
        Snapshot::store(&self.path, contents, ram, false)
    }
}
