//! One sandbox's folder.
//!
//! ```text
//! record.json     its settings; the sandbox exists for as long as this does
//! dormant.json    on a remote, the record of one that is being moved, and so must not run
//! vm/             all of this folder that the worker can reach
//! vm/disk.qcow2   what the guest has changed in its image
//! vm/disk.qcow2.git/  the guest's own copies of guarded files, and the owners that it sees
//! vm/snapshot     the rest of the machine, while it hibernates
//! denials.json    what earlier boots were refused
//! *.jsonl         the audit log; see `audit.rs`
//! authority.pem   the key that signs what the guest is shown for its secrets' hosts
//! hooks.json      which hooks have run
//! note.json       what the HTTP server keeps with a sandbox that an E2B client has made
//! git.json        what the guest has been given of the host's git settings
//! interruption.json  why its commands were last ended
//! untried.json    a change to the record that no guest has booted with yet
//! last-run.json   how the last boot ended
//! log             the guest's console and the daemon's messages, since the last boot began
//! daemon.lock     held by both of the daemon's processes
//! keeper.sock     where clients reach the keeper
//! ```

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use clawk_api::{Error, SandboxName};
use clawk_message::Context;

use crate::store::{Home, LastRun, Record, Stored};

pub(crate) const VM: &str = "vm";
pub(crate) const DISK: &str = "vm/disk.qcow2";
pub(crate) const GIT_COPIES: &str = "vm/disk.qcow2.git";
pub(crate) const SNAPSHOT: &str = "vm/snapshot";
pub(crate) const HOOKS: &str = "hooks.json";
pub(crate) const UNTRIED_EDIT: &str = "untried.json";
pub(crate) const AUTHORITY: &str = "authority.pem";
pub(crate) const LOCK: &str = "daemon.lock";
pub(crate) const SOCKET: &str = "keeper.sock";

/// A handle on a sandbox.
#[derive(Clone, Debug)]
pub struct Sandbox {
    home: Home,
    folder: PathBuf,
    name: SandboxName,
}

impl Sandbox {
    pub(crate) fn new(home: Home, folder: PathBuf, name: SandboxName) -> Self {
        Self { home, folder, name }
    }

    /// A handle that stands for a sandbox of which `home` keeps nothing.
    pub(crate) fn without_folder(home: &Home) -> Self {
        Self::new(home.clone(), "/dev/null".into(), SandboxName::of_folder("/".as_ref()))
    }

    /// Its name.
    pub fn name(&self) -> &SandboxName {
        &self.name
    }

    /// The file that holds the guest's console and the daemon's messages, as sanitized text.
    pub fn log_path(&self) -> PathBuf {
        self.folder.join("log")
    }

    pub(crate) fn home(&self) -> &Home {
        &self.home
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn exists(&self) -> bool {
        self.folder.join(Record::FILE).exists()
    }

    pub(crate) fn forget_untried_edit(&self) {
        let _ = fs::remove_file(self.folder.join(UNTRIED_EDIT));
    }

    /// The caller holds the home's lock. The record comes last, and goes first in
    /// [`remove`](Self::remove), so a folder without one is debris.
    pub(crate) fn initialise(&self, record: &Record) -> Result<(), Error> {
        self.remove_folder()?;
        self.create_folder()?;
        record.store(&self.folder)
    }

    pub(crate) fn create_folder(&self) -> Result<(), Error> {
        let created = fs::create_dir_all(self.folder.join(VM))
            .and_then(|()| File::create(self.folder.join(LOCK)));
        Ok(created.map(drop).context(format_args!("create {}", self.folder.display()))?)
    }

    /// The caller holds the daemon's lock.
    pub(crate) fn remove(&self) -> Result<(), Error> {
        let _lock = self.home.lock()?;
        fs::remove_file(self.folder.join(Record::FILE))
            .context(format_args!("remove the record of {}", self.name))?;
        self.remove_folder()
    }

    pub(crate) fn remove_folder(&self) -> Result<(), Error> {
        let outcome = match fs::remove_dir_all(&self.folder) {
            // A client whose command has just ended may have logged that meanwhile.
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {
                fs::remove_dir_all(&self.folder)
            }
            outcome => outcome,
        };
        match outcome {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => Ok(outcome.context(format_args!("remove {}", self.folder.display()))?),
        }
    }

    /// Its settings.
    pub fn record(&self) -> Result<Record, Error> {
        Record::load(&self.folder)?.ok_or_else(|| Error::no_such_sandbox(&self.name))
    }

    /// Changes its settings, unless `change` fails, and says whether they differ. A daemon that
    /// runs is not told.
    pub fn update(
        &self,
        change: impl FnOnce(&mut Record) -> Result<(), Error>,
    ) -> Result<bool, Error> {
        let _lock = self.home.lock()?;
        let old = self.record()?;
        let mut new = old.clone();
        change(&mut new)?;
        if new != old {
            new.store(&self.folder)?;
        }
        Ok(new != old)
    }

    /// The file is not synced, so after a power cut it may say nothing.
    pub(crate) fn last_run(&self) -> Option<LastRun> {
        LastRun::load(&self.folder).ok().flatten()
    }
}
