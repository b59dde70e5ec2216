//! Finds out whether KVM really runs guests on the CPU.
//!
//! Some cloud hosts have a `/dev/kvm` that passes every capability check, but interprets guest
//! kernel code, far too slowly and incompletely to boot Linux. Only running code tells.

use std::io;
use std::time::Duration;

use clawk_machine::x86_64::{Entry, layout};
use clawk_machine::{Error, Ram};
use clawk_message::Context;
use kvm_ioctls::{VcpuExit, VcpuFd};
use rustix::time::{ClockId, clock_gettime};
use vm_memory::{Bytes, GuestAddress};

use super::registers::enter_protected_mode;
use crate::vcpu::unexpected;
use crate::vm::{Speed, Vm};

/// `1: dec ebx; jnz 1b; out 0x80, al`
const COUNT_DOWN: [u8; 5] = [0x4b, 0x75, 0xfd, 0xe6, 0x80];
const CODE_ADDRESS: u64 = 0x1000;
const ROUNDS: u64 = 200_000;
/// A CPU needs 0.1 ms, KVM inside an emulator 2 ms, and an interpreter over 100 ms. This is the
/// thread's CPU time, so a busy host does not change the verdict.
const LIMIT: Duration = Duration::from_millis(20);

/// Times a short loop in a guest of its own.
pub fn probe(kvm: &kvm_ioctls::Kvm) -> Result<Speed, Error> {
    let vm = Vm::new(kvm, Ram::private(64 << 10)?.memory().clone())?;
    vm.memory
        .write_slice(&COUNT_DOWN, GuestAddress(CODE_ADDRESS))
        .map_err(io::Error::other)
        .context("load the probe")?;
    vm.fd.set_tss_address(layout::TASK_STATE).context("place KVM's task state")?;
    let mut vcpu = vm.fd.create_vcpu(0).context("create a vCPU")?;
    // The first entry pays for page faults and KVM's own set-up.
    count_down(&mut vcpu, 1)?;
    Ok(if count_down(&mut vcpu, ROUNDS)? < LIMIT { Speed::Native } else { Speed::Interpreted })
}

fn count_down(vcpu: &mut VcpuFd, rounds: u64) -> Result<Duration, Error> {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    enter_protected_mode(vcpu, Entry { eip: CODE_ADDRESS, ebx: rounds })?;
    let start = cpu_time();
    loop {
        match vcpu.run() {
            Ok(VcpuExit::IoOut(..)) => return Ok(cpu_time().saturating_sub(start)),
            Err(error) if error.errno() == libc::EINTR => {}
            Ok(exit) => Err(unexpected(&exit)).context("run a guest")?,
            Err(error) => Err(error).context("run a guest")?,
        }
    }
}
