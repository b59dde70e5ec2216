//! What KVM needs to be told about an x86-64 machine.

mod cpuid;
mod persist;
pub(crate) mod probe;
mod registers;

use std::io;

use clawk_devices::Memory;
use clawk_machine::x86_64::{Bus, Power, layout};
use clawk_machine::{Error, Exit, saved};
use clawk_message::Context;
use kvm_ioctls::{Kvm, VcpuExit, VcpuFd, VmFd};

pub(crate) use self::persist::State;
pub(crate) use self::registers::enter_protected_mode as enter;
use crate::vcpu::unexpected;
use crate::vm::Vm;

pub(crate) const FORMAT: saved::Format = ("kvm-x86-64", 1);

pub(crate) fn create_vm(kvm: &Kvm, _: &Memory) -> Result<VmFd, kvm_ioctls::Error> {
    kvm.create_vm()
}

/// What KVM keeps of the machine beside its vCPUs.
pub(crate) struct Chipset {
    kvm: Kvm,
    nested: bool,
}

impl Chipset {
    /// Also makes the vCPUs, and calls `plug` as soon as interrupt lines can be wired.
    pub(crate) fn new(
        kvm: Kvm,
        vm: &Vm,
        cpus: u8,
        nested: bool,
        plug: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(Self, Vec<VcpuFd>), Error> {
        // The local APICs' timers are the only ones: the guest gets no PIT.
        vm.fd.set_tss_address(layout::TASK_STATE).context("place KVM's task state")?;
        vm.fd.create_irq_chip().context("create the interrupt controllers")?;
        plug()?;
        let model = cpuid::Model::new(&kvm, cpus, nested)?;
        let create = |index: u8| {
            let vcpu = vm.fd.create_vcpu(index.into()).context("create a vCPU")?;
            vcpu.set_cpuid2(&model.for_vcpu(index)?).context("set a vCPU's features")?;
            registers::set_firmware_msrs(&vcpu)?;
            Ok(vcpu)
        };
        let vcpus = (0..cpus).map(create).collect::<Result<_, Error>>()?;
        Ok((Self { kvm, nested }, vcpus))
    }

    /// Tells the guest's watchdogs that the gap is no lock-up.
    pub(crate) fn pause(&mut self, vcpus: &[VcpuFd]) -> Result<(), Error> {
        // This fails before they exist.
        vcpus.iter().for_each(|vcpu| _ = vcpu.kvmclock_ctrl());
        Ok(())
    }

    /// The clock has run on meanwhile, so there is nothing to undo.
    pub(crate) fn resume(&mut self, _: &[VcpuFd]) -> Result<(), Error> {
        Ok(())
    }

    pub(crate) fn capture(&self, vm: &Vm, vcpus: &[VcpuFd]) -> Result<State, Error> {
        State::capture(&self.kvm, vm, vcpus, self.nested)
    }

    pub(crate) fn restore(&self, state: &State, vm: &Vm, vcpus: &[VcpuFd]) -> Result<(), Error> {
        state.restore(vm, vcpus)
    }
}

/// Serves an exit that only this architecture has, and says if it ends the machine.
pub(crate) fn serve(exit: VcpuExit, bus: &Bus) -> io::Result<Option<Exit>> {
    match exit {
        VcpuExit::IoIn(port, data) => {
            bus.read_port(port, data);
            Ok(None)
        }
        VcpuExit::IoOut(port, data) => {
            Ok((bus.write_port(port, data) == Power::Off).then_some(Exit::Halted))
        }
        exit => Err(unexpected(&exit)),
    }
}
