//! A vCPU's registers, which KVM names by 64-bit ids (`Documentation/virt/kvm/api.rst`, 4.68).

use std::io;
use std::mem::offset_of;

use clawk_machine::Error;
use clawk_machine::aarch64::{Entry, SystemRegister};
use clawk_message::Context;
use kvm_bindings::{
    KVM_REG_ARM_CORE, KVM_REG_ARM64, KVM_REG_ARM64_SYSREG, KVM_REG_SIZE_U64, RegList, kvm_mp_state,
    kvm_regs,
};
use kvm_ioctls::{VcpuFd, reg_size};
use serde::{Deserialize, Serialize};

const WORD: u64 = KVM_REG_ARM64 | KVM_REG_SIZE_U64;
/// `KVM_REG_ARM_TIMER_CNT`, the virtual counter. By an old mistake it has `CNTV_CVAL_EL0`'s number.
pub(super) const COUNTER: u64 =
    WORD | KVM_REG_ARM64_SYSREG as u64 | SystemRegister::new(3, 3, 14, 3, 2).0 as u64;
/// The most that a `RegList` holds. A vCPU without SVE, PMU and EL2 has about 260.
const MAX_REGISTERS: usize = 500;

const fn core(offset: usize) -> u64 {
    WORD | KVM_REG_ARM_CORE as u64 | (offset / size_of::<u32>()) as u64
}

pub(super) fn get(vcpu: &VcpuFd, id: u64) -> io::Result<u64> {
    let mut bytes = [0; 8];
    vcpu.get_one_reg(id, &mut bytes)?;
    Ok(u64::from_le_bytes(bytes))
}

pub(super) fn set(vcpu: &VcpuFd, id: u64, value: u64) -> io::Result<()> {
    Ok(vcpu.set_one_reg(id, &value.to_le_bytes()).map(drop)?)
}

pub(crate) fn enter(vcpu: &VcpuFd, entry: Entry) -> Result<(), Error> {
    [
        (offset_of!(kvm_regs, regs.pstate), Entry::PSTATE),
        (offset_of!(kvm_regs, regs.pc), entry.pc),
        (offset_of!(kvm_regs, regs.regs), entry.x0),
    ]
    .into_iter()
    .try_for_each(|(offset, value)| set(vcpu, core(offset), value))
    .context("set a vCPU's registers")?;
    Ok(())
}

/// Every register that KVM lists, and whether the vCPU is on.
#[derive(Serialize, Deserialize)]
pub(super) struct VcpuState {
    run_state: kvm_mp_state,
    registers: Vec<(u64, Vec<u8>)>,
}

impl VcpuState {
    pub(super) fn capture(vcpu: &VcpuFd) -> io::Result<Self> {
        let mut ids = RegList::new(MAX_REGISTERS).map_err(io::Error::other)?;
        vcpu.get_reg_list(&mut ids)?;
        let read = |&id: &u64| {
            let mut value = vec![0; reg_size(id)];
            vcpu.get_one_reg(id, &mut value).map(|_| (id, value))
        };
        let registers = ids.as_slice().iter().map(read).collect::<Result<_, _>>()?;
        Ok(Self { run_state: vcpu.get_mp_state()?, registers })
    }

    /// The registers include those that name the CPU's features, which KVM checks.
    pub(super) fn restore(&self, vcpu: &VcpuFd) -> Result<(), Error> {
        for (id, value) in &self.registers {
            vcpu.set_one_reg(*id, value).map_err(|error| {
                Error::State(format!(
                    "it was taken on another kind of CPU or KVM (register {id:#x}: {error})"
                ))
            })?;
        }
        Ok(vcpu.set_mp_state(self.run_state).context("set the vCPUs' state")?)
    }
}
