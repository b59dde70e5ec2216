//! Finds out whether KVM can run our machine. Hosts with a GICv2, such as the Raspberry Pi, have a
//! `/dev/kvm` that cannot.

use std::io;

use clawk_machine::aarch64::{Entry, layout};
use clawk_machine::{Error, Ram};
use clawk_message::Context;
use kvm_ioctls::VcpuExit;
use vm_memory::{Bytes, GuestAddress};

use super::gic::Gic;
use crate::vcpu::unexpected;
use crate::vm::{Speed, Vm};

/// `hvc #0`
const CALL: u32 = 0xd400_0002;
const PSCI_SYSTEM_OFF: u64 = 0x8400_0008;

/// Runs a guest of its own, which powers off. No KVM for arm64 interprets.
pub fn probe(kvm: &kvm_ioctls::Kvm) -> Result<Speed, Error> {
    let vm = Vm::new(kvm, Ram::private(Ram::BLOCK)?.memory().clone())?;
    let loaded = vm.memory.write_obj(CALL, GuestAddress(layout::RAM));
    loaded.map_err(io::Error::other).context("load the probe")?;
    let mut vcpu = super::create_vcpus(&vm, 1)?.remove(0);
    let _gic = Gic::new(&vm, 1)?;
    super::enter(&vcpu, Entry { pc: layout::RAM, x0: PSCI_SYSTEM_OFF })?;
    loop {
        match vcpu.run() {
            Ok(VcpuExit::SystemEvent(..)) => return Ok(Speed::Native),
            Err(error) if error.errno() == libc::EINTR => {}
            Ok(exit) => Err(unexpected(&exit)).context("run a guest")?,
            Err(error) => Err(error).context("run a guest")?,
        }
    }
}
