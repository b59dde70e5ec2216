//! The fallback for hosts without working KVM. QEMU emulates the CPU, and this process serves the
//! same blk, fs and net devices over vhost-user, so policy and features do not change.
//!
//! The control stream rides QEMU's virtio-serial port, because QEMU cannot save a VM that has a
//! vhost-user vsock device.

#![cfg(target_os = "linux")]

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod invocation;
mod monitor;
mod process;
mod relay;

use std::fs::File;
use std::os::unix::net::UnixStream;
use std::path::Path;

use clawk_devices::{Kind, SavedState, VhostUserDevice};
use clawk_machine::{Backend, Config, Error, Exit, saved};
use clawk_message::Context;
use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};

use crate::arch::FORMAT;
pub use crate::arch::{PACKAGE, PROGRAM};
use crate::invocation::Invocation;
use crate::monitor::Monitor;
use crate::process::Process;
use crate::relay::{DeviceSocket, Relay};

#[derive(Serialize, Deserialize)]
struct Saved {
    /// QEMU's migration stream.
    machine: Vec<u8>,
    devices: Vec<SavedState>,
}

/// A guest in QEMU.
pub struct Qemu {
    // Fields drop in order: QEMU ends first, so that it never sees a device vanish.
    process: Process,
    monitor: Monitor,
    _relays: Vec<Relay>,
    devices: Vec<VhostUserDevice>,
}

impl Qemu {
    /// Starts `program` on `config`.
    pub fn start(program: &Path, config: Config) -> Result<Self, Error> {
        let saved: Option<Saved> =
            config.saved.map(|bytes| saved::decode(FORMAT, &bytes)).transpose()?;
        let memory =
            config.ram.file().ok_or_else(|| Error::Shape("QEMU needs shared memory".into()))?;
        let memory = memory.try_clone().context("hand QEMU the memory")?;
        let mut invocation =
            Invocation::new(program, config.cpus, memory, config.ram.size(), config.nested);
        let (ours, theirs) = UnixStream::pair().context("create QEMU's monitor")?;
        let state =
            File::from(memfd_create("state", MemfdFlags::CLOEXEC).context("create a file")?);
        let path =
            invocation.monitor(theirs, state.try_clone().context("share a file")?, saved.is_some());
        // They take a while to work out, and a kernel that has booted reads them no more.
        let options = if saved.is_none() { arch::kernel_options() } else { String::new() };
        invocation
            .boot(config.kernel, &config.initrd, &format!("{} {options}", config.command_line))
            .context("hand QEMU the kernel")?;
        invocation.control(config.control);

        let mut devices = Vec::new();
        let mut named_sockets = Vec::new();
        for device in config.devices {
            let kind = device.kind();
            let space = device.config();
            let (device, socket) =
                VhostUserDevice::spawn(device, &config.jail).context("start a device")?;
            devices.push(device);
            match kind {
                Kind::Blk => invocation.blk(socket),
                Kind::Fs => invocation.fs(socket, &space),
                Kind::Net => {
                    let named_socket = DeviceSocket::new(socket).context("listen for QEMU")?;
                    invocation.net(named_socket.name(), &space);
                    named_sockets.push(named_socket);
                }
                Kind::Vsock => {
                    return Err(Error::Shape("the qemu backend has no vsock device".into()));
                }
            }
        }
        let process =
            Process::spawn(invocation, config.console, &config.jail).context("start QEMU")?;
        let relays = named_sockets
            .into_iter()
            .map(|named_socket| named_socket.admit(process.id(), &config.jail))
            .collect::<Result<_, _>>();
        let _relays = relays.context("start a relay thread")?;
        let monitor = Monitor::new(ours, state, path);
        let mut qemu = Self { process, monitor, _relays, devices };
        match saved.map(|saved| qemu.restore(&saved)) {
            // QEMU gives its reason as it ends.
            Some(Err(error)) => match qemu.process.stop() {
                Exit::Failed(cause) => Err(Error::State(cause)),
                _ => Err(error),
            },
            _ => Ok(qemu),
        }
    }

    fn restore(&mut self, saved: &Saved) -> Result<(), Error> {
        self.monitor.load(&saved.machine).context("restore QEMU's state")?;
        self.devices
            .iter()
            .zip(&saved.devices)
            .try_for_each(|(device, state)| device.restore(state))?;
        Ok(())
    }
}

impl Backend for Qemu {
    fn pause(&mut self) -> Result<(), Error> {
        Ok(self.monitor.run("stop").context("pause QEMU")?)
    }

    fn resume(&mut self) -> Result<(), Error> {
        Ok(self.monitor.run("cont").context("resume QEMU")?)
    }

    fn save(&mut self) -> Result<Vec<u8>, Error> {
        let devices = self.devices.iter().map(VhostUserDevice::save).collect::<Result<_, _>>()?;
        let machine =
            self.monitor.save().context("save QEMU's state (that needs QEMU 8.2 or newer)")?;
        saved::encode(FORMAT, &Saved { machine, devices })
    }

    fn stop(mut self: Box<Self>) -> Exit {
        self.process.stop()
    }
}
