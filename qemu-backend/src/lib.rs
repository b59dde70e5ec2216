//! The fallback for hosts without working KVM. QEMU emulates the CPU, and this process serves the
//! same blk, fs and net devices over vhost-user, so policy and features do not change.
//!
//! The control stream rides QEMU's virtio-serial port, because QEMU cannot save a VM that has a
//! vhost-user vsock device.

mod invocation;
mod process;
mod relay;
mod tsc;

use std::path::Path;

use clawk_devices::{Kind, VhostUserDevice};
use clawk_machine::{Backend, Config, Context, Error, Exit};

use crate::invocation::Invocation;
use crate::process::Process;
use crate::relay::{Door, Relay};

/// The program that this backend runs.
pub const PROGRAM: &str = "qemu-system-x86_64";
/// The Debian package that has it.
pub const PACKAGE: &str = "qemu-system-x86";

/// A guest that is running in QEMU.
pub struct Qemu {
    // Fields drop in order: QEMU ends first, so that it never sees a device vanish.
    process: Process,
    _relays: Vec<Relay>,
    _devices: Vec<VhostUserDevice>,
}

impl Qemu {
    /// Starts `program` on `config`.
    pub fn start(program: &Path, config: Config) -> Result<Self, Error> {
        let mut invocation = Invocation::new(program, config.cpus, config.memory, config.nested);
        invocation
            .boot(config.kernel, &config.initrd, &config.command_line)
            .context("hand QEMU the kernel")?;
        invocation.control(config.control);

        let (mut devices, mut doors) = (Vec::new(), Vec::new());
        for device in config.devices {
            let (kind, space) = (device.kind(), device.config());
            let (device, socket) = VhostUserDevice::spawn(device).context("start a device")?;
            devices.push(device);
            match kind {
                Kind::Blk => invocation.blk(socket),
                Kind::Fs => invocation.fs(socket, &space),
                Kind::Net => {
                    let door = Door::new(socket).context("listen for QEMU")?;
                    invocation.net(door.name(), &space);
                    doors.push(door);
                }
                Kind::Vsock => {
                    return Err(Error::Shape("the qemu backend has no vsock device".into()));
                }
            }
        }
        let process = Process::spawn(invocation, config.console).context("start QEMU")?;
        let relays =
            doors.into_iter().map(|door| door.admit(process.id())).collect::<Result<_, _>>();
        Ok(Self { _relays: relays.context("start a relay thread")?, process, _devices: devices })
    }
}

impl Backend for Qemu {
    fn stop(mut self: Box<Self>) -> Exit {
        self.process.stop()
    }
}
