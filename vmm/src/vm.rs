//! A running VM.

use std::ffi::OsStr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, thread};

use clawk_guest::protocol::ToGuest;
use clawk_machine::{Backend, Exit};
use serde::{Deserialize, Serialize};

use crate::control::Control;
use crate::process::Defaults;
use crate::{Builder, Command, Error, Provider};

/// How long the guest gets to end its processes and write out its disk.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(30);

/// Where a boot's time went.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BootTimes {
    /// Opening the devices, building the machine and loading the kernel.
    pub machine: Duration,
    /// From the first guest instruction until init spoke.
    pub kernel: Duration,
    /// Init mounting the disk and the shares, and setting up the user and the network.
    pub setup: Duration,
}

pub(crate) struct Parts {
    pub(crate) control: Arc<Control>,
    pub(crate) network: clawk_netstack::Control,
    pub(crate) defaults: Mutex<Defaults>,
    pub(crate) provider: Provider,
    pub(crate) times: BootTimes,
}

enum Power {
    On(Box<dyn Backend>),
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

    pub(crate) fn new(backend: Box<dyn Backend>, parts: Parts) -> Self {
        Self { power: Mutex::new(Power::On(backend)), parts }
    }

    pub(crate) fn defaults(&self) -> MutexGuard<'_, Defaults> {
        self.parts.defaults.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts describing a command, like [`std::process::Command::new`].
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        Command::new(self.parts.control.clone(), program.as_ref(), &self.defaults())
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

    fn power_off(&self) -> Exit {
        let mut power = self.power.lock().unwrap_or_else(PoisonError::into_inner);
        let exit = match std::mem::replace(&mut *power, Power::Off(Exit::Stopped)) {
            Power::On(backend) => backend.stop(),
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
