//! A machine on its way up: the exchange with its init until that is at its last step.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Instant;

use clawk_guest::framing;
use clawk_guest::protocol::{FromGuest, ToGuest};
use clawk_machine::{Backend, Config, Exit, Ram, WorkingSet};
use clawk_message::Context;

use super::config::{Devices, ResolvedConfig};
use crate::control::expect;
use crate::{Error, Provider, initramfs, sys};

pub(super) const COMMAND_LINE: &[&str] = &[
    // Each character costs two exits, so until init is up only a dying kernel speaks.
    "console=ttyS0 loglevel=3",
    // One that dies before its console is set up says why, too.
    if cfg!(target_arch = "x86_64") { "earlycon=uart8250,io,0x3f8" } else { "earlycon" },
    // A dead kernel must stop the machine, not leave it hanging.
    "reboot=t panic=-1 oops=panic",
    "pci=off swiotlb=noforce",
    // The guest is root in its own machine, so it has nothing to hide from itself.
    "mitigations=off init_on_alloc=0",
    "cryptomgr.notests",
    // A second vCPU sets devices up meanwhile. The kernel waits for all before it starts init.
    // The serial drivers are excepted: before Linux 6.12.117 they race, and now and then panic.
    "driver_async_probe=*,serial8250,serial,of_serial,ctrl,port",
    // Mounting and loading modules wait for grace periods.
    "rcupdate.rcu_expedited=1",
];

pub(super) struct Booting {
    pub(super) backend: Box<dyn Backend>,
    pub(super) ram: Arc<Ram>,
    pub(super) stream: UnixStream,
    /// Without the devices themselves, which the backend has.
    pub(super) devices: Devices,
    /// When the guest began to run, and when its init was up.
    pub(super) started: Instant,
    pub(super) init_started: Instant,
}

impl Booting {
    /// A paused machine that will boot the kernel, or continue from what the backend has `saved`.
    pub(super) fn start(
        config: &ResolvedConfig,
        mut devices: Devices,
        ram: Ram,
        saved: Option<Vec<u8>>,
        working_set: WorkingSet,
    ) -> Result<Self, Error> {
        let (stream, machine_end) =
            clawk_portable::socket_pair().context("create the control stream")?;
        let initrd = match saved {
            Some(_) => Vec::new(),
            None => {
                let mut modules = config.kernel.boot_modules(config.nested)?;
                if config.sets_image_aside {
                    modules.extend(config.kernel.overlay_modules()?);
                }
                initramfs::build(&modules).context("pack the initramfs")?
            }
        };
        let ram = Arc::new(ram);
        let machine = Config {
            cpus: config.cpus,
            ram: ram.clone(),
            saved,
            working_set,
            nested: config.nested,
            kernel: File::open(config.kernel.image()).context("open the kernel")?,
            initrd,
            command_line: COMMAND_LINE.join(" "),
            devices: std::mem::take(&mut devices.all),
            control: machine_end,
            control_port: clawk_guest::CONTROL_PORT,
            console: Box::new(config.console.clone()),
            jail: devices.jail.clone(),
        };
        let backend = sys::start(config.provider, machine)?;
        let started = Instant::now();
        Ok(Self { backend, ram, stream, devices, started, init_started: started })
    }

    /// Lets the guest run.
    pub(super) fn run(mut self, config: &ResolvedConfig) -> Result<Self, Error> {
        let Err(error) = self.backend.resume() else {
            self.started = Instant::now();
            self.init_started = self.started;
            return Ok(self);
        };
        let reason = match self.backend.stop() {
            Exit::Failed(cause) => cause,
            Exit::Stopped | Exit::Halted => error.to_string(),
        };
        Err(Error::Boot { reason, console: config.console.tail(), may_be_kvm: false })
    }

    /// Sends the steps at once. If that fails, so does the wait for their answers, which says why.
    pub(super) fn send(&self, steps: &[ToGuest]) -> Result<(), Error> {
        let mut bytes = Vec::new();
        for step in steps {
            framing::write(&mut bytes, step).context("describe the guest")?;
        }
        let _ = (&self.stream).write_all(&bytes);
        Ok(())
    }

    /// Waits for the answer that `expected` takes. If another comes, or none, the machine is
    /// stopped and the error says why.
    pub(super) fn expect<T>(
        self,
        config: &ResolvedConfig,
        expected: impl FnOnce(FromGuest) -> Option<T>,
    ) -> Result<(Self, T), Error> {
        match expect(&self.stream, config.timeout, expected) {
            Ok(value) => Ok((self, value)),
            Err(error) => Err(failure(config, &error, &self.backend.stop())),
        }
    }

    /// Waits for the end of a step that has no more to tell.
    pub(super) fn expect_done(self, config: &ResolvedConfig) -> Result<Self, Error> {
        Ok(self.expect(config, |answer| (answer == FromGuest::Done).then_some(()))?.0)
    }
}

/// Why a boot failed that ended in `error`, after which the machine was stopped with `exit`.
pub(super) fn failure(config: &ResolvedConfig, error: &io::Error, exit: &Exit) -> Error {
    let reason = match error.kind() {
        io::ErrorKind::WouldBlock => format!("it was silent for {} s", config.timeout.as_secs()),
        io::ErrorKind::Other | io::ErrorKind::InvalidData => error.to_string(),
        _ => exit.to_string(),
    };
    Error::Boot { reason, console: config.console.tail(), may_be_kvm: false }
}

/// For a failure before init has spoken, when neither the image nor a setting has had a part.
pub(super) fn suspect_backend(config: &ResolvedConfig, mut error: Error) -> Error {
    if let Error::Boot { may_be_kvm, .. } = &mut error {
        *may_be_kvm = config.provider == Provider::Kvm;
    }
    error
}
