//! What KVM needs to be told about an arm64 machine. It has the GIC, the timer and PSCI itself.

mod gic;
pub(crate) mod probe;
mod registers;

use std::io;

use clawk_devices::Memory;
use clawk_machine::aarch64::Bus;
use clawk_machine::{Error, Exit, saved};
use clawk_message::Context;
use kvm_bindings::{KVM_ARM_VCPU_POWER_OFF, KVM_ARM_VCPU_PSCI_0_2, kvm_vcpu_init};
use kvm_ioctls::{Kvm, VcpuExit, VcpuFd, VmFd};
use serde::{Deserialize, Serialize};
use vm_memory::GuestMemoryBackend;

use self::gic::Gic;
pub(crate) use self::registers::enter;
use self::registers::{COUNTER, VcpuState};
use crate::vcpu::unexpected;
use crate::vm::Vm;

pub(crate) const FORMAT: saved::Format = ("kvm-arm64", 1);

/// The fewest bits that KVM allows a guest's physical addresses.
const MIN_ADDRESS_BITS: u32 = 32;

/// KVM's default of 40 address bits is more than some hosts have, Apple's among them.
pub(crate) fn create_vm(kvm: &Kvm, memory: &Memory) -> Result<VmFd, kvm_ioctls::Error> {
    if kvm.get_host_ipa_limit() == 0 {
        return kvm.create_vm_with_type(0);
    }
    let needed = u64::BITS - memory.last_addr().0.leading_zeros();
    kvm.create_vm_with_ipa_size(needed.max(MIN_ADDRESS_BITS))
}

/// What KVM keeps of the machine beside its vCPUs.
pub(crate) struct Chipset {
    gic: Gic,
    /// The guest's counter, while it is paused.
    stopped_at: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct State {
    vcpus: Vec<VcpuState>,
    gic: Vec<u64>,
}

impl Chipset {
    /// Also makes the vCPUs, and calls `plug` as soon as interrupt lines can be wired.
    pub(crate) fn new(
        _: Kvm,
        vm: &Vm,
        cpus: u8,
        nested: bool,
        plug: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(Self, Vec<VcpuFd>), Error> {
        if nested {
            return Err(Error::Shape(
                "a guest on arm64 KVM cannot run guests; drop `nested`, or use the qemu provider"
                    .into(),
            ));
        }
        let vcpus = create_vcpus(vm, cpus)?;
        let gic = Gic::new(vm, cpus)?;
        plug().map(|()| (Self { gic, stopped_at: None }, vcpus))
    }

    /// Stops the guest's clock, or its watchdogs would take the gap for a lock-up.
    pub(crate) fn pause(&mut self, vcpus: &[VcpuFd]) -> Result<(), Error> {
        if let (None, Some(first)) = (self.stopped_at, vcpus.first()) {
            self.stopped_at = Some(registers::get(first, COUNTER).context("read the clock")?);
        }
        Ok(())
    }

    pub(crate) fn resume(&mut self, vcpus: &[VcpuFd]) -> Result<(), Error> {
        self.rewind(vcpus).map(|()| self.stopped_at = None)
    }

    /// All vCPUs share the one counter.
    fn rewind(&self, vcpus: &[VcpuFd]) -> Result<(), Error> {
        let Some((count, first)) = self.stopped_at.zip(vcpus.first()) else { return Ok(()) };
        Ok(registers::set(first, COUNTER, count).context("set the clock")?)
    }

    pub(crate) fn capture(&self, _: &Vm, vcpus: &[VcpuFd]) -> Result<State, Error> {
        self.rewind(vcpus)?;
        let vcpus = vcpus.iter().map(VcpuState::capture).collect::<io::Result<_>>();
        Ok(State {
            vcpus: vcpus.context("read the vCPUs' state")?,
            gic: self.gic.capture().context("read the GIC's state")?,
        })
    }

    /// The guest's monotonic clock goes on from where it stopped.
    pub(crate) fn restore(&self, state: &State, _: &Vm, vcpus: &[VcpuFd]) -> Result<(), Error> {
        if state.vcpus.len() != vcpus.len() {
            return Err(Error::State("it has another number of vCPUs".into()));
        }
        state.vcpus.iter().zip(vcpus).try_for_each(|(saved, vcpu)| saved.restore(vcpu))?;
        Ok(self.gic.restore(&state.gic).context("set the GIC's state")?)
    }
}

/// All but the first are off until the guest starts them.
fn create_vcpus(vm: &Vm, count: u8) -> Result<Vec<VcpuFd>, Error> {
    let mut model = kvm_vcpu_init::default();
    vm.fd.get_preferred_target(&mut model).context("ask KVM for its CPU")?;
    let create = |index: u8| {
        let mut model = model;
        model.features[0] |=
            (1 << KVM_ARM_VCPU_PSCI_0_2) | (u32::from(index > 0) << KVM_ARM_VCPU_POWER_OFF);
        let vcpu = vm.fd.create_vcpu(index.into())?;
        vcpu.vcpu_init(&model).map(|()| vcpu)
    };
    Ok((0..count).map(create).collect::<Result<_, _>>().context("create a vCPU")?)
}

/// This architecture has no exits of its own.
pub(crate) fn serve(exit: VcpuExit, _: &Bus) -> io::Result<Option<Exit>> {
    Err(unexpected(&exit))
}
