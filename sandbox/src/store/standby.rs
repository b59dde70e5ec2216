//! The folder of a standby: a VM that is set up before any sandbox has asked for it.
//!
//! ```text
//! standby/               locked by whoever makes one
//! standby/ID/            as a sandbox's folder, but with no record
//! standby/ID/offer.json  which sandboxes it would do for
//! standby/ID/ready       made once its guest is up; whoever removes this owns the standby
//! standby/ID/undo/       its timeline
//! standby/ID/agents      a link to its agents' state, for as long as that is its alone
//! ```
//!
//! A claim moves `vm/` and the journal to where a sandbox has them. It leaves links behind, through
//! which the worker goes on using the paths that it was given.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use clawk_api::{Error, SandboxName};
use clawk_message::Context;
use serde::{Deserialize, Serialize};

use crate::store::{Home, LOCK, OpenFolder, Sandbox, Stored, VM};

pub(crate) const STANDBYS: &str = "standby";
const READY: &str = "ready";
const AGENTS: &str = "agents";

/// A handle on a standby's folder.
#[derive(Clone, Debug)]
pub(crate) struct Standby(PathBuf);

/// What a standby was made with.
#[derive(Serialize, Deserialize)]
pub(crate) struct Offer {
    /// A digest of all its settings.
    pub(crate) settings: String,
    pub(crate) workspace: PathBuf,
    /// The host folders that it shares.
    pub(crate) folders: Vec<OpenFolder>,
    pub(crate) expires: SystemTime,
}

impl Stored for Offer {
    const FILE: &str = "offer.json";
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        false
    }
}

impl Home {
    /// All of them, with those that are claimed or dead.
    pub(crate) fn standbys(&self) -> Vec<Standby> {
        let entries = fs::read_dir(self.path().join(STANDBYS)).into_iter().flatten().flatten();
        entries.map(|entry| Standby(entry.path())).collect()
    }

    /// Keeps others from making a standby, until the file is dropped.
    pub(crate) fn lock_standbys(&self) -> Result<File, Error> {
        let lock = File::open(self.private_folder(STANDBYS)?);
        Ok(lock
            .and_then(|it| self.wait_for_lock(it, "a standby that is being made"))
            .context("lock the standby")?)
    }

    /// Makes the folder of a new one, and returns its daemon's lock too.
    pub(crate) fn create_standby(&self, id: &SandboxName) -> Result<(Standby, File), Error> {
        let folder = self.private_folder(Path::new(STANDBYS).join(id.as_str()))?;
        let create = || {
            let lock = File::create(folder.join(LOCK))?;
            lock.lock()?;
            fs::create_dir(folder.join(VM)).map(|()| lock)
        };
        let lock = create().context(format_args!("create {}", folder.display()))?;
        Ok((Standby(folder), lock))
    }
}

impl Standby {
    pub(crate) fn at(folder: PathBuf) -> Self {
        Self(folder)
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.0
    }

    /// The handle through which it is prepared as a sandbox of this name would be.
    pub(crate) fn as_sandbox(&self, home: &Home, name: SandboxName) -> Sandbox {
        Sandbox::new(home.clone(), self.0.clone(), name)
    }

    pub(crate) fn offer(&self) -> Option<Offer> {
        Offer::load(&self.0).ok().flatten()
    }

    pub(crate) fn mark_ready(&self) -> io::Result<()> {
        File::create(self.0.join(READY)).map(drop)
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.0.join(READY).exists()
    }

    /// Says whether it is the caller's now, to claim or to end.
    pub(crate) fn take(&self) -> bool {
        fs::remove_file(self.0.join(READY)).is_ok()
    }

    pub(crate) fn is_claimed(&self) -> bool {
        self.0.join(VM).is_symlink()
    }

    /// Whether its daemon runs, or is about to.
    pub(crate) fn is_alive(&self) -> bool {
        File::open(self.0.join(LOCK)).is_ok_and(|lock| lock.try_lock_shared().is_err())
    }

    /// Notes that the agents' `state` was made for it, and so goes with it.
    pub(crate) fn own_agent_state(&self, state: &Path) -> io::Result<()> {
        symlink(state, self.0.join(AGENTS))
    }

    /// Makes `place` lead to the agents' state that was made for it. That stays where it is,
    /// because the file server judges a share by its real path.
    pub(crate) fn pass_on_agent_state(&self, place: &Path) -> io::Result<()> {
        let state = fs::read_link(self.0.join(AGENTS))?;
        fs::remove_file(self.0.join(AGENTS))?;
        symlink(state.file_name().unwrap_or_default(), place)
    }

    /// Moves its `part` to `place`, which must be absent or an empty folder.
    pub(crate) fn pass_on(&self, part: impl AsRef<Path>, place: &Path) -> io::Result<()> {
        let own = self.0.join(part);
        fs::rename(&own, place).and_then(|()| symlink(place, own))
    }

    /// Follows none of the links that a claim has left.
    pub(crate) fn remove(&self) {
        if let Ok(state) = fs::read_link(self.0.join(AGENTS)) {
            let _ = fs::remove_dir_all(state);
        }
        let _ = fs::remove_dir_all(&self.0);
    }
}

impl Sandbox {
    pub(crate) fn is_standby(&self) -> bool {
        self.folder().parent().is_some_and(|parent| parent.ends_with(STANDBYS))
    }
}
