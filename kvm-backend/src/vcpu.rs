//! The vCPU threads, and how they are stopped without a signal handler.
//!
//! A thread keeps [`KICK`] blocked, and has KVM unblock it only while the guest runs. A kick
//! then ends `KVM_RUN`, also one that has yet to begin, but is never delivered.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use clawk_jail::{Jail, needs};
use clawk_machine::native::Bus;
use clawk_machine::{Error, Exit};
use clawk_message::Context;
use kvm_bindings::{KVMIO, kvm_signal_mask};
use kvm_ioctls::{VcpuExit, VcpuFd};
use vmm_sys_util::ioctl::ioctl_with_ref;
use vmm_sys_util::signal::{self, Killable};

use crate::arch;

/// Ignored by default, so it does no harm if it arrives before a thread has blocked it.
const KICK: libc::c_int = libc::SIGURG;

mod request {
    use super::{KVMIO, kvm_signal_mask};
    vmm_sys_util::ioctl_iow_nr!(KVM_SET_SIGNAL_MASK, KVMIO, 0x8b, kvm_signal_mask);
}

struct Shared {
    bus: Bus,
    control: UnixStream,
    pausing: AtomicBool,
    /// The first reason to stop is the one that counts.
    exit: OnceLock<Exit>,
}

/// The vCPUs, which each have a thread while they run. Dropping them stops them.
pub(crate) struct Vcpus {
    shared: Arc<Shared>,
    jail: Jail,
    paused: Vec<VcpuFd>,
    running: Vec<JoinHandle<VcpuFd>>,
}

impl Vcpus {
    /// They start out paused. The first to end by itself shuts `control` down.
    pub(crate) fn new(vcpus: Vec<VcpuFd>, bus: Bus, control: UnixStream, jail: Jail) -> Self {
        let shared =
            Shared { bus, control, pausing: AtomicBool::new(false), exit: OnceLock::new() };
        Self { shared: shared.into(), jail, paused: vcpus, running: Vec::new() }
    }

    pub(crate) fn bus(&self) -> &Bus {
        &self.shared.bus
    }

    /// None while they run.
    pub(crate) fn paused(&self) -> &[VcpuFd] {
        &self.paused
    }

    pub(crate) fn resume(&mut self) -> Result<(), Error> {
        self.shared.pausing.store(false, Ordering::SeqCst);
        for (index, mut vcpu) in self.paused.drain(..).enumerate() {
            let shared = self.shared.clone();
            let thread = self.jail.spawn(&format!("vcpu{index}"), needs!(Vcpu), move || {
                let failed = |error| Some(Exit::Failed(format!("vCPU {index} failed: {error}")));
                if let Some(exit) = run(&mut vcpu, &shared).unwrap_or_else(failed) {
                    shared.exit.get_or_init(|| exit);
                    // This fails only when the other end has hung up first.
                    let _ = shared.control.shutdown(Shutdown::Both);
                }
                vcpu
            });
            self.running.push(thread.context("start a vCPU thread")?);
        }
        Ok(())
    }

    pub(crate) fn pause(&mut self) -> &[VcpuFd] {
        self.shared.pausing.store(true, Ordering::SeqCst);
        for thread in &self.running {
            // This fails only for a thread that has ended.
            let _ = thread.kill(KICK);
        }
        // A panic there has been reported already.
        self.paused.extend(self.running.drain(..).flat_map(JoinHandle::join));
        &self.paused
    }

    pub(crate) fn stop(&mut self) -> Exit {
        self.pause();
        let _ = self.shared.control.shutdown(Shutdown::Both);
        self.shared.exit.get_or_init(|| Exit::Stopped).clone()
    }
}

impl Drop for Vcpus {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Returns `None` when it is paused. That happens only where KVM has finished the last exit's
/// instruction, so that the registers can be saved.
fn run(vcpu: &mut VcpuFd, shared: &Shared) -> io::Result<Option<Exit>> {
    accept_kicks(vcpu)?;
    let mut is_pausing = shared.pausing.load(Ordering::SeqCst);
    while !is_pausing {
        match vcpu.run() {
            Ok(VcpuExit::MmioRead(address, data)) => shared.bus.read(address, data),
            Ok(VcpuExit::MmioWrite(address, data)) => shared.bus.write(address, data),
            // A triple fault, which is how an x86-64 guest reboots, or a call to PSCI.
            Ok(VcpuExit::Shutdown | VcpuExit::SystemEvent(..)) => return Ok(Some(Exit::Halted)),
            Ok(exit) => {
                if let Some(exit) = arch::serve(exit, &shared.bus)? {
                    return Ok(Some(exit));
                }
            }
            Err(error) if error.errno() == libc::EINTR => {
                signal::clear_signal(KICK).map_err(signal_error)?;
                is_pausing = shared.pausing.load(Ordering::SeqCst);
            }
            // A secondary vCPU has just been started by the first.
            Err(error) if error.errno() == libc::EAGAIN => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(None)
}

pub(crate) fn unexpected(exit: &VcpuExit) -> io::Error {
    io::Error::other(format!("KVM exited with {exit:?}"))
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
