//! A running VM.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;
use std::{fmt, io, thread};

use clawk_guest::protocol::ToGuest;
use clawk_machine::{Backend, Exit, Ram};
use clawk_message::Context;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::control::Control;
use crate::credentials::AgentHandler;
use crate::process::Defaults;
use crate::snapshot::{Contents, DiskState, Shape, Snapshot};
use crate::undo::Journal;
use crate::{Builder, Command, Error, Provider};

/// How long the guest gets to end its processes and write out its disk.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(30);

/// Where a boot's time went.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BootTimes {
    /// Opening the devices, building the machine and loading the kernel or the snapshot.
    pub machine: Duration,
    /// From the first guest instruction until init spoke. Only a cold start has this.
    pub kernel: Duration,
    /// Init mounting the disk and the shares, and setting up the user and the network.
    pub setup: Duration,
}

/// How a VM came to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Start {
    /// Its kernel booted.
    Cold,
    /// It is a fresh copy of a template.
    Warm,
    /// It continues from its own snapshot.
    Resumed,
}

pub(crate) struct Parts {
    pub(crate) control: Arc<Control>,
    /// The version that the guest's init speaks.
    pub(crate) protocol: u32,
    pub(crate) network: clawk_netstack::Control,
    pub(crate) hider: clawk_fs::Hider,
    pub(crate) ssh_agent: Arc<parking_lot::Mutex<Option<AgentHandler>>>,
    /// The certificates that the guest was last told to trust.
    pub(crate) trusted: parking_lot::Mutex<Option<String>>,
    pub(crate) defaults: Mutex<Defaults>,
    pub(crate) provider: Provider,
    /// Gone once the power is off.
    pub(crate) ram: Weak<Ram>,
    /// Bytes of free memory that could not be taken back, since they share blocks with used ones.
    pub(crate) scattered: AtomicU64,
    /// How many rounds the last release of memory took, up to the last one that freed any.
    pub(crate) release_rounds: AtomicU64,
    pub(crate) shape: Shape,
    pub(crate) disk: Option<PathBuf>,
    pub(crate) journal: Option<Journal>,
    /// Removed with the VM.
    pub(crate) _scratch: Option<TempDir>,
    pub(crate) times: BootTimes,
    pub(crate) start: Start,
    pub(crate) missed_a_template: bool,
    pub(crate) notice: Option<String>,
}

struct Machine {
    backend: Box<dyn Backend>,
    ram: Arc<Ram>,
    is_paused: bool,
}

enum Power {
    On(Machine),
    Off(Exit),
}

/// A running Linux guest. Threads may share it. Dropping it cuts its power.
pub struct Vm {
    power: Mutex<Power>,
    pub(crate) parts: Parts,
}

impl Vm {
    /// Starts describing a VM.
    pub fn builder() -> Builder {
        Builder::new()
    }

    pub(crate) fn new(backend: Box<dyn Backend>, ram: Arc<Ram>, parts: Parts) -> Self {
        Self { power: Mutex::new(Power::On(Machine { backend, ram, is_paused: false })), parts }
    }

    pub(crate) fn defaults(&self) -> MutexGuard<'_, Defaults> {
        self.parts.defaults.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts describing a command, like [`std::process::Command::new`].
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        Command::new(
            self.parts.control.clone(),
            self.parts.protocol,
            program.as_ref(),
            &self.defaults(),
        )
    }

    /// Starts describing a run of the user's shell: bash, or `sh` in an image without it.
    pub fn shell(&self) -> Command {
        let shell = self.defaults().shell.clone();
        self.command(shell)
    }

    /// What is running the guest; never [`Provider::Auto`].
    pub fn provider(&self) -> Provider {
        self.parts.provider
    }

    /// How long the boot took.
    pub fn boot_times(&self) -> BootTimes {
        self.parts.times
    }

    /// How it came to run.
    pub fn start(&self) -> Start {
        self.parts.start
    }

    /// Whether a template that the cache lacks, and could take, would have made this start faster.
    pub fn missed_a_template(&self) -> bool {
        self.parts.missed_a_template
    }

    /// What a user should hear, a line each: why a snapshot or a template that was there could not
    /// be used, and what the host cannot [confine](Builder::confine).
    pub fn boot_notice(&self) -> Option<&str> {
        self.parts.notice.as_deref()
    }

    fn with_machine<T>(
        &self,
        act: impl FnOnce(&mut Machine) -> Result<T, Error>,
    ) -> Result<T, Error> {
        match &mut *self.power.lock().unwrap_or_else(PoisonError::into_inner) {
            Power::On(machine) => act(machine),
            Power::Off(_) => Err(Error::Stopped),
        }
    }

    /// Freezes the guest, in memory. Calls that need it wait until it is [resumed](Self::resume).
    pub fn pause(&self) -> Result<(), Error> {
        self.with_machine(|machine| {
            machine.is_paused = true;
            Ok(machine.backend.pause()?)
        })
    }

    /// Lets a paused guest go on, and sets its clock right.
    pub fn resume(&self) -> Result<(), Error> {
        if self.unfreeze()? { self.parts.control.set_clock() } else { Ok(()) }
    }

    /// Says whether it was paused.
    fn unfreeze(&self) -> Result<bool, Error> {
        self.with_machine(|machine| {
            let was_paused = std::mem::take(&mut machine.is_paused);
            Ok(was_paused.then(|| machine.backend.resume()).transpose()?.is_some())
        })
    }

    /// Saves the whole machine as the file `snapshot`, and stops it; [`Builder::resume_from`]
    /// continues it. It needs a lasting [`disk`](Builder::disk). After an error it runs on.
    ///
    /// The guest's processes carry on after the restore. Sessions can be
    /// [attached](Self::attach) again, other commands lose their streams, and connections are reset.
    pub fn hibernate(&self, snapshot: impl AsRef<Path>) -> Result<(), Error> {
        let disk = self.lasting_disk()?;
        self.resume()?;
        let quiesced = self.parts.control.quiesce()?;
        let saved =
            self.pause().and_then(|()| self.save(snapshot.as_ref(), || DiskState::stamp_of(disk)));
        if saved.is_ok() {
            quiesced.for_good(|| self.kill());
        } else {
            self.unfreeze()?;
            drop(quiesced);
            self.parts.control.set_clock()?;
        }
        saved
    }

    pub(crate) fn lasting_disk(&self) -> Result<&Path, Error> {
        let none = || Error::Snapshot("a VM whose disk vanishes with it cannot be saved".into());
        self.parts.disk.as_deref().ok_or_else(none)
    }

    /// Saves the paused machine. `disk` is called once the disk's file is whole.
    pub(crate) fn save(
        &self,
        snapshot: &Path,
        disk: impl FnOnce() -> io::Result<DiskState>,
    ) -> Result<(), Error> {
        let shape = self.parts.shape.clone();
        let shell = self.defaults().shell.clone();
        self.with_machine(|machine| {
            let state = machine.backend.save()?;
            let disk = disk().context("save the disk")?;
            Snapshot::store(
                snapshot,
                Contents { shape, shell, machine: state, disk },
                self.parts.protocol,
                &machine.ram,
            )
        })
    }

    /// Has the guest write out its disk, and pauses it while `work` runs. So `work` sees a disk and
    /// shares that agree, but must not wait for the guest.
    pub fn while_still<T>(&self, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        let was_paused = self.unfreeze()?;
        let quiesced = self.parts.control.quiesce()?;
        let outcome = self.pause().and_then(|()| work());
        self.unfreeze()?;
        drop(quiesced);
        if was_paused { self.pause() } else { self.parts.control.set_clock() }.and(outcome)
    }

    /// Blocks until the VM has stopped. It is an error if the hypervisor failed; a guest that
    /// powers off, reboots or panics is not one.
    pub fn wait(&self) -> Result<(), Error> {
        self.parts.control.wait_until_closed(None);
        match self.power_off() {
            Exit::Failed(cause) => Err(Error::Provider(cause)),
            Exit::Stopped | Exit::Halted => Ok(()),
        }
    }

    /// Ends the guest's processes, writes out its disk and stops it. A guest that has not done so
    /// after 30 seconds has its power cut.
    pub fn shutdown(&self) {
        let control = &self.parts.control;
        // If that fails, so does the rest, and the power is cut.
        let _ = self.unfreeze();
        thread::scope(|scope| {
            // A guest that has stopped reading blocks the request until the power is off.
            scope.spawn(|| control.send(&ToGuest::Shutdown));
            control.wait_until_closed(Some(SHUTDOWN_TIMEOUT));
            self.kill();
        });
    }

    /// Cuts the power. What the guest had not written to its disk is lost.
    pub fn kill(&self) {
        self.power_off();
    }

    pub(crate) fn power_off(&self) -> Exit {
        let mut power = self.power.lock().unwrap_or_else(PoisonError::into_inner);
        let exit = match std::mem::replace(&mut *power, Power::Off(Exit::Stopped)) {
            Power::On(machine) => machine.backend.stop(),
            Power::Off(exit) => exit,
        };
        *power = Power::Off(exit.clone());
        self.parts.control.close();
        exit
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        self.kill();
    }
}

impl fmt::Debug for Vm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Vm").field("provider", &self.parts.provider).finish_non_exhaustive()
    }
}
