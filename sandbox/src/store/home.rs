//! The folder that holds one user's sandboxes.
//!
//! ```text
//! lock                      held while a record is created, changed or removed
//! background.log            what went wrong with the work that the last start left for later
//! glibc/ID                  there for each image that is known to have glibc
//! images/ID, kernels/ID     links to the cache's files, so that the cache can be deleted
//! hosted/ID/                a home of its own for each user who has this machine as a remote
//! mirrors/ID/               in such a home, what that user last sent of a workspace
//! sandboxes/NAME/           see `sandbox.rs`
//! standby/ID/               see `standby.rs`
//! ```

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use clawk_api::{Call, Caller, Code, Error, SandboxName, Target};
use clawk_message::Context;
use clawk_vmm::{Cache, Image, Kernel};

use crate::error::vm_error;
use crate::lock::Locked;
use crate::store::{Hosting, Pinned, Record, Sandbox, SharedFolder, Workspace};

/// The folder of the programs that guests get from the host, and where they see it.
pub(crate) const PROGRAMS: &str = "runners";
pub(crate) const PROGRAMS_IN_GUEST: &str = "/run/clawk/runners";
const BACKGROUND_LOG: &str = "background.log";
const SILENT_WAIT: Duration = Duration::from_secs(2);

/// Where records and disks live, opened for one call. Nothing is created before it is needed.
#[derive(Clone, Debug)]
pub struct Home {
    root: PathBuf,
    pub cache: Cache,
    pub call: Call,
    /// If the caller is on another machine.
    pub(crate) hosting: Option<Hosting>,
    /// What was pinned through this handle. Holding it keeps `prune` off until a record names it.
    held: Arc<Mutex<(Vec<Image>, Vec<Kernel>)>>,
}

impl Home {
    pub fn new(root: PathBuf, cache: Cache, call: Call) -> Self {
        Self { root, cache, call, hosting: None, held: Arc::default() }
    }

    #[cfg(test)]
    pub fn for_tests(root: &Path) -> Self {
        let call = Call::new(Caller::of_this_process(), |_| None);
        Self::new(root.into(), Cache::new(root.join("cache")), call)
    }

    pub fn caller(&self) -> &Caller {
        &self.call.caller
    }

    pub fn notice(&self, text: impl std::fmt::Display) {
        self.call.notice(text);
    }

    /// The folders that no guest may be given, since it could rewrite its own policy there.
    pub fn own_folders(&self) -> [&Path; 2] {
        [&self.root, self.cache.path()]
    }

    /// The share of the [`PROGRAMS`].
    pub fn programs(&self) -> Result<SharedFolder, Error> {
        let host = self.private_folder(PROGRAMS)?;
        Ok(SharedFolder { host, guest: PROGRAMS_IN_GUEST.into(), read_only: true })
    }

    /// The folder itself.
    pub fn path(&self) -> &Path {
        &self.root
    }

    /// Creates the folder `name` in the home, which only its owner may enter.
    pub(crate) fn private_folder(&self, name: impl AsRef<Path>) -> Result<PathBuf, Error> {
        let folder = self.root.join(name);
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        created.context(format_args!("create {} (CLAWK_HOME moves it)", folder.display()))?;
        Ok(folder)
    }

    /// Keeps other clawk processes from changing records, until the file is dropped.
    pub(crate) fn lock(&self) -> Result<File, Error> {
        self.private_folder("sandboxes")?;
        let lock = File::create(self.root.join("lock")).and_then(|file| {
            self.wait_for_lock(file, "another clawk that is changing or pruning sandboxes")
        });
        Ok(lock.context(format_args!("lock {}", self.root.display()))?)
    }

    /// A file whose lock is shared by those who start an ephemeral sandbox, from before its record
    /// is written until its daemon runs.
    pub(crate) fn ephemeral_starts(&self) -> Result<File, Error> {
        Ok(File::open(self.private_folder("sandboxes")?).context("open the sandboxes' folder")?)
    }

    /// The log for a process that works in the background. It counts as working while that is open.
    pub(crate) fn open_background_log(&self) -> io::Result<File> {
        let log = File::create(self.root.join(BACKGROUND_LOG))?;
        log.lock_shared().map(|()| log)
    }

    pub(crate) fn wait_for_background_work(&self) {
        let log = File::open(self.root.join(BACKGROUND_LOG));
        let _ = log.and_then(|log| self.wait_for_lock(log, "clawk's work in the background"));
    }

    /// Locks `file`. If that takes more than a moment, the caller hears that it waits for `holder`.
    pub(crate) fn wait_for_lock(&self, file: File, holder: &str) -> io::Result<File> {
        if file.try_lock().is_ok() {
            return Ok(file);
        }
        let (locking, done) = mpsc::channel::<()>();
        let call = &self.call;
        thread::scope(|scope| {
            let _ = thread::Builder::new().spawn_scoped(scope, move || {
                if done.recv_timeout(SILENT_WAIT) == Err(RecvTimeoutError::Timeout) {
                    call.notice(format_args!("waiting for {holder}; Ctrl-C gives up"));
                }
            });
            let _locking = locking;
            file.lock().map(|()| file)
        })
    }

    /// True the first time that it is asked about `topic`, for notices that are given once.
    pub fn is_first_time(&self, topic: &str) -> bool {
        self.private_folder("told").is_ok_and(|folder| File::create_new(folder.join(topic)).is_ok())
    }

    /// Makes `image` independent of the cache. `name` is what the user calls it.
    pub fn pin_image(&self, image: &Image, name: String) -> Result<Pinned, Error> {
        let kept = image.keep_in(self.private_folder("images")?).map_err(vm_error)?;
        self.held.locked().0.push(kept);
        Ok(Pinned { name, id: image.id().into() })
    }

    /// Makes `kernel` independent of the cache.
    pub fn pin_kernel(&self, kernel: &Kernel) -> Result<Pinned, Error> {
        let kept = kernel.keep_in(self.private_folder("kernels")?).map_err(vm_error)?;
        self.held.locked().1.push(kept);
        Ok(Pinned { name: kernel.name().into(), id: kernel.id().into() })
    }

    /// The folders of `record`'s image and kernel.
    pub(crate) fn pinned_folders(&self, record: &Record) -> (PathBuf, PathBuf) {
        (
            self.root.join("images").join(&record.image.id),
            self.root.join("kernels").join(&record.kernel.id),
        )
    }

    /// A handle on the sandbox of this name, which need not exist.
    pub(crate) fn handle(&self, name: SandboxName) -> Sandbox {
        Sandbox::new(self.clone(), self.root.join("sandboxes").join(name.as_str()), name)
    }

    /// The sandbox of this name, even if its record is damaged.
    pub fn get(&self, name: &SandboxName) -> Option<Sandbox> {
        Some(self.handle(name.clone())).filter(Sandbox::exists)
    }

    /// The sandbox of this name, or else that of the caller's folder.
    pub fn find_target(&self, target: Target<'_>) -> Result<Option<Sandbox>, Error> {
        match target {
            Some(name) => Ok(self.get(name)),
            None => self.find(&self.workspace()?),
        }
    }

    /// Like [`find_target`](Self::find_target), for a sandbox that must exist.
    pub fn require(&self, target: Target<'_>) -> Result<Sandbox, Error> {
        self.find_target(target)?.ok_or_else(|| match target {
            Some(name) => Error::no_such_sandbox(name),
            None => Error::new(Code::NoSuchSandbox, "this directory has no sandbox")
                .hint("`clawk up` creates one, and `clawk list` shows the others"),
        })
    }

    /// Every sandbox, by name.
    pub fn list(&self) -> Result<Vec<Sandbox>, Error> {
        let entries = match fs::read_dir(self.root.join("sandboxes")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            outcome => {
                outcome.context(format_args!("list the sandboxes in {}", self.root.display()))?
            }
        };
        let mut names: Vec<SandboxName> =
            entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
        names.sort();
        Ok(names.iter().filter_map(|name| self.get(name)).collect())
    }

    /// The lasting sandbox here that `workspace` implies: the innermost, and of those the oldest.
    pub fn find(&self, workspace: &Workspace) -> Result<Option<Sandbox>, Error> {
        self.find_on(workspace, &|remote| remote.is_none())
    }

    /// Likewise, among those whose remote `is_wanted`. One on this machine comes first.
    pub fn find_on(
        &self,
        workspace: &Workspace,
        is_wanted: &dyn Fn(Option<&str>) -> bool,
    ) -> Result<Option<Sandbox>, Error> {
        let mut candidates = Vec::new();
        for sandbox in self.list()? {
            match sandbox.record() {
                Ok(record)
                    if !record.ephemeral
                        && is_wanted(record.location.remote.as_deref())
                        && !record.trees.is_empty()
                        && workspace.belongs_to(&record.workspace)
                        && !sandbox.has_note() =>
                {
                    let is_remote = record.location.remote.is_some();
                    let rank = (std::cmp::Reverse(record.workspace), is_remote, record.created);
                    candidates.push((rank, sandbox));
                }
                // It is probably ours, and a second sandbox beside it would hide the damage.
                Err(error @ Error { code: Code::UnreadableData, .. })
                    if *sandbox.name() == SandboxName::of_folder(workspace.root()) =>
                {
                    return Err(error);
                }
                _ => {}
            }
        }
        Ok(candidates.into_iter().min_by(|a, b| a.0.cmp(&b.0)).map(|(_, sandbox)| sandbox))
    }

    /// Stores `record` under `name`, or by default under a name made from its workspace's.
    ///
    /// If another process got there first, its sandbox is returned, with `false`.
    pub fn create(
        &self,
        name: Option<&SandboxName>,
        workspace: &Workspace,
        record: &Record,
    ) -> Result<(Sandbox, bool), Error> {
        let _lock = self.lock()?;
        let existing = match name {
            Some(name) => self.get(name),
            None if record.ephemeral => None,
            None => self.find(workspace)?,
        };
        if let Some(sandbox) = existing {
            return Ok((sandbox, false));
        }
        let sandbox = self.handle(name.cloned().unwrap_or_else(|| self.free_name(record)));
        sandbox.initialise(record)?;
        Ok((sandbox, true))
    }

    /// Like [`create`](Self::create), for a name that must be free.
    pub fn create_new(&self, name: &SandboxName, record: &Record) -> Result<Sandbox, Error> {
        let _lock = self.lock()?;
        let sandbox = self.handle(name.clone());
        if sandbox.exists() {
            return Err(Error::new(Code::AlreadyExists, format!("a sandbox named {name} exists"))
                .hint(format!("pick another name, or run `clawk destroy {name}`")));
        }
        sandbox.initialise(record)?;
        Ok(sandbox)
    }

    /// The folder's plain name is left for its lasting sandbox.
    pub(crate) fn free_name(&self, record: &Record) -> SandboxName {
        let plain = SandboxName::of_folder(&record.workspace);
        let mut name = plain.clone();
        let mut salt = record.workspace.as_os_str().as_encoded_bytes().to_vec();
        if record.ephemeral {
            salt.extend(std::process::id().to_le_bytes());
        }
        while self.get(&name).is_some() || (record.ephemeral && name == plain) {
            name = plain.with_suffix(&salt);
            salt.push(0);
        }
        name
    }
}
