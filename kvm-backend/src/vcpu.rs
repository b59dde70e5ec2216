//! The vCPU threads, and how they are stopped without a signal handler.
//!
//! A thread keeps [`KICK`] blocked, and has KVM unblock it only while the guest runs. A kick
//! then ends `KVM_RUN`, also one that has yet to begin, but is never delivered.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use clawk_machine::x86_64::{Bus, Power};
use clawk_machine::{Context, Error, Exit};
use kvm_bindings::{KVMIO, kvm_signal_mask};
use kvm_ioctls::{VcpuExit, VcpuFd};
use vmm_sys_util::ioctl::ioctl_with_ref;
use vmm_sys_util::signal::{self, Killable};

/// Ignored by default, so it does no harm if it arrives before a thread has blocked it.
const KICK: libc::c_int = libc::SIGURG;

mod request {
    use super::{KVMIO, kvm_signal_mask};
    vmm_sys_util::ioctl_iow_nr!(KVM_SET_SIGNAL_MASK, KVMIO, 0x8b, kvm_signal_mask);
}

struct Shared {
    bus: Bus,
    control: UnixStream,
    /// The first reason to stop is the one that counts.
    exit: OnceLock<Exit>,
}

/// Running vCPUs. Dropping them stops them.
pub(crate) struct Vcpus {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

impl Vcpus {
    /// Runs each of `vcpus` on a thread. The first to end shuts `control` down.
    pub(crate) fn spawn(vcpus: Vec<VcpuFd>, bus: Bus, control: UnixStream) -> Result<Self, Error> {
        let mut running = Self {
            shared: Arc::new(Shared { bus, control, exit: OnceLock::new() }),
            threads: Vec::new(),
        };
        for (index, mut vcpu) in vcpus.into_iter().enumerate() {
            let shared = running.shared.clone();
            let thread = thread::Builder::new().name(format!("vcpu{index}")).spawn(move || {
                let exit = run(&mut vcpu, &shared)
                    .unwrap_or_else(|error| Exit::Failed(format!("vCPU {index} failed: {error}")));
                shared.exit.get_or_init(|| exit);
                // This fails only when the other end has hung up first.
                let _ = shared.control.shutdown(Shutdown::Both);
            });
            running.threads.push(thread.context("start a vCPU thread")?);
        }
        Ok(running)
    }

    pub(crate) fn stop(&mut self) -> Exit {
        let exit = self.shared.exit.get_or_init(|| Exit::Stopped).clone();
        for thread in &self.threads {
            // This fails only for a thread that has ended.
            let _ = thread.kill(KICK);
        }
        for thread in self.threads.drain(..) {
            // A panic there has been reported already.
            let _ = thread.join();
        }
        exit
    }
}

impl Drop for Vcpus {
    fn drop(&mut self) {
        self.stop();
    }
}

fn run(vcpu: &mut VcpuFd, shared: &Shared) -> io::Result<Exit> {
    accept_kicks(vcpu)?;
    while shared.exit.get().is_none() {
        match vcpu.run() {
            Ok(VcpuExit::MmioRead(address, data)) => shared.bus.read(address, data),
            Ok(VcpuExit::MmioWrite(address, data)) => shared.bus.write(address, data),
            Ok(VcpuExit::IoIn(port, data)) => shared.bus.read_port(port, data),
            Ok(VcpuExit::IoOut(port, data)) => match shared.bus.write_port(port, data) {
                Power::On => {}
                Power::Off => return Ok(Exit::Halted),
            },
            // A triple fault, which is how the guest reboots.
            Ok(VcpuExit::Shutdown | VcpuExit::SystemEvent(..)) => return Ok(Exit::Halted),
            Ok(exit) => return Err(io::Error::other(format!("KVM exited with {exit:?}"))),
            Err(error) if error.errno() == libc::EINTR => {
                signal::clear_signal(KICK).map_err(signal_error)?
            }
            // A secondary vCPU has just been started by the first.
            Err(error) if error.errno() == libc::EAGAIN => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(Exit::Stopped)
}

fn accept_kicks(vcpu: &VcpuFd) -> io::Result<()> {
    /// `kvm_signal_mask`, with the kernel's 64-bit signal set as its flexible array.
    #[repr(C)]
    struct Mask {
        len: u32,
        set: [u8; 8],
    }

    match signal::block_signal(KICK) {
        Ok(()) | Err(signal::Error::SignalAlreadyBlocked(_)) => {}
        Err(error) => return Err(signal_error(error)),
    }
    let all_but_kick = Mask { len: 8, set: (!(1u64 << (KICK - 1))).to_ne_bytes() };
    // SAFETY: the kernel reads `len` and that many bytes after it, which is all of `Mask`.
    match unsafe { ioctl_with_ref(vcpu, request::KVM_SET_SIGNAL_MASK(), &all_but_kick) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn signal_error(error: signal::Error) -> io::Error {
    io::Error::other(error.to_string())
}
