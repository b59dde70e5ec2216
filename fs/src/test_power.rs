//! Power cuts for tests: what a folder could hold if any of its unsynced writes were lost.
//!
//! The test program's own `fsync` and `fdatasync` take the place of the C library's. So the code
//! under test is unchanged, and a sync that goes around them counts as not made.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsString, c_int};
use std::fs::{self, File};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use clawk_oracle::Rng;

/// What storage writes whole.
const BLOCK: usize = 4096;

#[derive(PartialEq)]
enum Version {
    File(Vec<u8>),
    /// The inode of each name.
    Folder(BTreeMap<OsString, u64>),
}

/// For each inode, what it held at its last sync, and each thing that it has been seen to hold since.
#[derive(Clone, Default)]
pub struct Moment {
    top: u64,
    versions: HashMap<u64, Vec<Rc<Version>>>,
}

struct Recording {
    top: PathBuf,
    now: Moment,
    /// One just before each sync.
    moments: Vec<Moment>,
    /// Keeps inode numbers from being used again.
    open: Vec<File>,
}

thread_local! {
    static RECORDING: RefCell<Option<Recording>> = const { RefCell::new(None) };
}

fn sync(fd: c_int) -> c_int {
    // SAFETY: the caller of `fsync` owns the descriptor for the time of the call.
    let fd = unsafe { BorrowedFd::borrow_raw(fd) };
    let is_recorded = RECORDING.try_with(|recording| {
        let mut recording = recording.borrow_mut();
        let Some(recording) = recording.as_mut() else { return false };
        recording.look();
        recording.moments.push(recording.now.clone());
        if let Some(versions) =
            recording.now.versions.get_mut(&rustix::fs::fstat(fd).unwrap().st_ino)
        {
            versions.drain(..versions.len() - 1);
        }
        true
    });
    if is_recorded == Ok(true) || rustix::fs::fsync(fd).is_ok() { 0 } else { -1 }
}

#[unsafe(no_mangle)]
extern "C" fn fsync(fd: c_int) -> c_int {
    sync(fd)
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(fd: c_int) -> c_int {
    sync(fd)
}

impl Recording {
    fn look(&mut self) {
        let mut pending = vec![self.top.clone()];
        while let Some(path) = pending.pop() {
            let found = path.metadata().unwrap();
            let (empty, version) = if found.is_dir() {
                let entries: Vec<_> = path.read_dir().unwrap().map(Result::unwrap).collect();
                pending.extend(entries.iter().map(fs::DirEntry::path));
                let names = entries.iter().map(|it| (it.file_name(), it.metadata().unwrap().ino()));
                (Version::Folder(BTreeMap::new()), Version::Folder(names.collect()))
            } else {
                (Version::File(Vec::new()), Version::File(fs::read(&path).unwrap()))
            };
            let versions = self.now.versions.entry(found.ino()).or_insert_with(|| {
                self.open.push(File::open(&path).unwrap());
                vec![Rc::new(empty)]
            });
            if **versions.last().unwrap() != version {
                versions.push(Rc::new(version));
            }
        }
    }
}

/// Starts to record this thread's syncs in `top`. What is there now is safe.
pub fn record(top: &Path) {
    let now = Moment { top: top.metadata().unwrap().ino(), ..Moment::default() };
    let mut recording = Recording { top: top.into(), now, moments: Vec::new(), open: Vec::new() };
    recording.look();
    recording.now.versions.values_mut().for_each(|all| drop(all.drain(..all.len() - 1)));
    RECORDING.set(Some(recording));
}

/// The moments at which the power could have gone since the last call. The last one is now.
pub fn moments() -> Vec<Moment> {
    RECORDING.with_borrow_mut(|recording| {
        let recording = recording.as_mut().unwrap();
        recording.look();
        recording.moments.push(recording.now.clone());
        std::mem::take(&mut recording.moments)
    })
}

pub fn stop() {
    RECORDING.take();
}

impl Moment {
    /// Makes the folder `to` one of the things that a power cut could leave. Each block, length and
    /// name is of any age since its last sync, whatever the others' are.
    pub fn cut(&self, random: &mut Rng, to: &Path) {
        self.make(self.top, random, to);
    }

    fn make(&self, inode: u64, random: &mut Rng, path: &Path) {
        let mut files = Vec::new();
        let mut folders = Vec::new();
        for version in &self.versions[&inode] {
            match &**version {
                Version::File(bytes) => files.push(bytes),
                Version::Folder(names) => folders.push(names),
            }
        }
        if let Some(sized) = random.choice(&files) {
            let mut bytes = vec![0; sized.len()];
            for (start, block) in (0..).step_by(BLOCK).zip(bytes.chunks_mut(BLOCK)) {
                let source = random.choice(&files).unwrap().get(start..).unwrap_or_default();
                let len = block.len().min(source.len());
                block[..len].copy_from_slice(&source[..len]);
            }
            return fs::write(path, bytes).unwrap();
        }
        fs::create_dir_all(path).unwrap();
        for name in folders.iter().flat_map(|names| names.keys()).collect::<BTreeSet<_>>() {
            if let Some(&inode) = random.choice(&folders).unwrap().get(name) {
                self.make(inode, random, &path.join(name));
            }
        }
    }
}
