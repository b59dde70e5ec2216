//! One sandbox's folder, and what can be asked of it whether it runs or not.
//!
//! ```text
//! record.json     its settings; the sandbox exists for as long as this does
//! vm/             all of this folder that the worker can reach
//! vm/disk.qcow2   what the guest has changed in its image
//! vm/disk.qcow2.git/  the guest's own copies of guarded files, and the owners that it sees
//! vm/snapshot     the rest of the machine, while it hibernates
//! denials.json    what earlier boots were refused
//! *.jsonl         the audit log; see `audit.rs`
//! authority.pem   the key that signs what the guest is shown for its secrets' hosts
//! hooks.json      which hooks have run
//! git.json        what the guest has been given of the host's git settings
//! interruption.json  why its commands were last ended
//! last-run.json   how the last boot ended
//! log             the guest's console and the daemon's messages, since the last boot began
//! daemon.lock     held by both of the daemon's processes
//! keeper.sock     where clients reach the keeper
//! ```

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;

use crate::daemon::messages::Request;
use crate::denials::History;
use crate::error::Context;
use crate::state::LastRun;
use crate::stored::Stored;
use crate::wire::Connection;
use crate::{Denied, Error, Home, Record, SandboxName, Status, Trouble, sys};

pub(crate) const VM: &str = "vm";
pub(crate) const DISK: &str = "vm/disk.qcow2";
pub(crate) const GIT_COPIES: &str = "vm/disk.qcow2.git";
pub(crate) const SNAPSHOT: &str = "vm/snapshot";
pub(crate) const HOOKS: &str = "hooks.json";
pub(crate) const AUTHORITY: &str = "authority.pem";
pub(crate) const LOCK: &str = "daemon.lock";
pub(crate) const SOCKET: &str = "keeper.sock";

/// How long a keeper may take over a question that needs no guest.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);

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

    /// Its name.
    pub fn name(&self) -> &SandboxName {
        &self.name
    }

    /// The file that holds the guest's console and the daemon's messages, as inert text.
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

    /// The caller holds the home's lock. The record comes last, and goes first in
    /// [`erase`](Self::erase), so a folder without one is debris.
    pub(crate) fn initialise(&self, record: &Record) -> Result<(), Error> {
        self.remove_folder()?;
        let created = fs::create_dir(&self.folder)
            .and_then(|()| fs::create_dir(self.folder.join(VM)))
            .and_then(|()| File::create(self.folder.join(LOCK)));
        created.context(format_args!("create {}", self.folder.display()))?;
        record.store(&self.folder)
    }

    /// The caller holds the daemon's lock.
    pub(crate) fn erase(&self) -> Result<(), Error> {
        self.retire_timeline();
        let _lock = self.home.lock()?;
        fs::remove_file(self.folder.join(Record::FILE))
            .context(format_args!("remove the record of {}", self.name))?;
        self.remove_folder()
    }

    fn remove_folder(&self) -> Result<(), Error> {
        match fs::remove_dir_all(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome.context(format_args!("remove {}", self.folder.display())),
        }
    }

    /// Its settings.
    pub fn record(&self) -> Result<Record, Error> {
        Record::load(&self.folder)?.ok_or_else(|| Error::NoSuchSandbox(self.name.clone()))
    }

    /// Changes its settings, unless `change` fails. Network rules, forwards and ssh keys act at once,
    /// and the rest from the next boot.
    pub fn edit(&self, change: impl FnOnce(&mut Record) -> Result<(), Error>) -> Result<(), Error> {
        let lock = self.home.lock()?;
        let old = self.record()?;
        let mut new = old.clone();
        change(&mut new)?;
        if new == old {
            return Ok(());
        }
        new.store(&self.folder)?;
        drop(lock);
        self.reload()
    }

    /// If it is running, has it read its record and the stored policies again.
    pub fn reload(&self) -> Result<(), Error> {
        self.ask::<Result<(), String>>(&Request::Reload)?.unwrap_or(Ok(())).map_err(Error::Daemon)
    }

    /// What it is doing.
    pub fn status(&self) -> Result<Status, Error> {
        Ok(self.ask(&Request::Status)?.unwrap_or_else(|| {
            let last = self.last_run();
            Status::Stopped {
                reason: last.as_ref().map(|run| run.stop_reason),
                provider: last.map(|run| run.provider),
            }
        }))
    }

    /// The file is not synced, so after a power cut it may say nothing.
    pub(crate) fn last_run(&self) -> Option<LastRun> {
        LastRun::load(&self.folder).ok().flatten()
    }

    /// What its guest has been refused, newest first.
    pub fn denials(&self) -> Result<Vec<Denied>, Error> {
        match self.ask(&Request::Denials)? {
            Some(denials) => Ok(denials),
            None => Ok(History::load(&self.folder)?.unwrap_or_default().denials),
        }
    }

    /// What has gone wrong for its guest since `time`, if it is still running.
    pub fn trouble_since(&self, time: SystemTime) -> Result<Trouble, Error> {
        self.ask(&Request::TroubleSince(time)).map(Option::unwrap_or_default)
    }

    /// Opens a connection to the keeper with `request`, if there is a keeper.
    pub(crate) fn connect(&self, request: &Request) -> Result<Option<Connection>, Error> {
        let connected = sys::connect(&self.folder, SOCKET).map(Connection::new);
        self.unless_gone(
            connected.and_then(|connection| connection.send(request).map(|()| connection)),
        )
    }

    pub(crate) fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<Option<T>, Error> {
        let Some(connection) = self.connect(request)? else { return Ok(None) };
        self.unless_gone(connection.set_timeout(ANSWER_TIMEOUT).and_then(|()| connection.receive()))
    }

    /// A keeper may end at any moment, which is the same as there being none.
    pub(crate) fn unless_gone<T>(&self, outcome: io::Result<T>) -> Result<Option<T>, Error> {
        use io::ErrorKind::{
            BrokenPipe, ConnectionRefused, ConnectionReset, NotConnected, NotFound, UnexpectedEof,
            WouldBlock,
        };
        match outcome {
            Err(error)
                if matches!(
                    error.kind(),
                    NotFound
                        | ConnectionRefused
                        | ConnectionReset
                        | NotConnected
                        | BrokenPipe
                        | UnexpectedEof
                ) =>
            {
                Ok(None)
            }
            Err(error) if error.kind() == WouldBlock => Err(self.stuck()),
            outcome => {
                outcome.map(Some).context(format_args!("talk to the daemon of {}", self.name))
            }
        }
    }

    pub(crate) fn stuck(&self) -> Error {
        let fix =
            self.last_run().map(|run| format!("; end it with `kill -KILL {}`", run.keeper_pid));
        Error::Daemon(format!(
            "the daemon of {} does not answer{}",
            self.name,
            fix.unwrap_or_default()
        ))
    }
}
