//! The one trait between the VMM and a hypervisor.

use std::fmt;
use std::fs::File;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use clawk_devices::{Device, StateError};
use clawk_jail::Jail;
use clawk_message::HostError;

use crate::{Ram, WorkingSet};

/// Everything that a backend needs to start a guest.
pub struct Config {
    /// The number of vCPUs.
    pub cpus: u8,
    /// The guest's memory.
    pub ram: Arc<Ram>,
    /// What [`Backend::save`] returned, to continue from there and not boot. The memory, the
    /// devices and the rest of this must be as they were then; only the initramfs may be empty.
    pub saved: Option<Vec<u8>>,
    /// The pages that a backend may map before the guest runs.
    pub working_set: WorkingSet,
    /// Whether the guest may run guests of its own.
    pub nested: bool,
    /// An uncompressed kernel.
    pub kernel: File,
    /// The initramfs, which holds init.
    pub initrd: Vec<u8>,
    /// The kernel's command line. A backend adds what its own machine needs.
    pub command_line: String,
    /// The blk, fs and net devices.
    pub devices: Vec<Box<dyn Device>>,
    /// The machine's end of the control stream, which the backend carries to the guest's init.
    /// It is shut down when the machine stops, for whatever reason.
    pub control: UnixStream,
    /// The vsock port that init connects to, on backends that carry the stream that way.
    pub control_port: u32,
    /// Receives the boot log.
    pub console: Box<dyn Write + Send>,
    /// Where the machine's threads run.
    pub jail: Jail,
}

/// A machine, which starts out paused. Dropping it stops it.
pub trait Backend: Send {
    /// Returns once no vCPU and no device touches the guest's memory. It may be paused already.
    fn pause(&mut self) -> Result<(), Error>;

    /// Undoes [`pause`](Self::pause).
    fn resume(&mut self) -> Result<(), Error>;

    /// Captures a paused machine, all but its memory and its disk.
    fn save(&mut self) -> Result<Vec<u8>, Error>;

    /// Cuts the power, waits for every vCPU and device to end, and says why the machine stopped.
    fn stop(self: Box<Self>) -> Exit;
}

/// Why a machine stopped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    /// It was still running when [`Backend::stop`] was called.
    Stopped,
    /// The guest powered off or rebooted, as a kernel does when it panics.
    Halted,
    /// The hypervisor could not go on.
    Failed(String),
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Exit::Stopped => "the guest's init stopped answering",
            Exit::Halted => "the guest shut down",
            Exit::Failed(cause) => cause,
        })
    }
}

/// Why a machine could not be started, paused or saved.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The kernel cannot be booted.
    #[error("the kernel cannot be booted: {0}")]
    Kernel(String),
    /// The machine that was asked for cannot be built.
    #[error("{0}")]
    Shape(String),
    /// The machine's saved state cannot be used.
    #[error("{0}")]
    State(String),
    /// A device could not be saved or restored.
    #[error(transparent)]
    Device(#[from] StateError),
    /// A call to the host failed.
    #[error(transparent)]
    Host(#[from] HostError),
}
