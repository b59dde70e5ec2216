//! What KVM needs to be told about an x86-64 machine.

mod cpuid;
mod persist;
pub(crate) mod probe;
mod registers;

use clawk_machine::x86_64::layout;
use clawk_machine::{Context, Error};
use kvm_ioctls::{Kvm, VcpuFd};

pub(crate) use self::persist::State;
pub(crate) use self::registers::enter_protected_mode;
use crate::vm::Vm;

/// The local APICs' timers are the only ones: the guest gets no PIT.
pub(crate) fn create_interrupt_controllers(vm: &Vm) -> Result<(), Error> {
    vm.fd.set_tss_address(layout::TASK_STATE).context("place KVM's task state")?;
    vm.fd.create_irq_chip().context("create the interrupt controllers")
}

pub(crate) fn create_vcpus(
    kvm: &Kvm,
    vm: &Vm,
    count: u8,
    nested: bool,
) -> Result<Vec<VcpuFd>, Error> {
    let model = cpuid::Model::new(kvm, count, nested)?;
    let create = |index: u8| {
        let vcpu = vm.fd.create_vcpu(index.into()).context("create a vCPU")?;
        vcpu.set_cpuid2(&model.for_vcpu(index)?).context("set a vCPU's features")?;
        registers::set_firmware_msrs(&vcpu)?;
        Ok(vcpu)
    };
    (0..count).map(create).collect()
}
