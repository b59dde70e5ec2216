//! The registers that the backend names.

use applevisor_sys::{hv_reg_t as Core, hv_sys_reg_t as Sys};
use clawk_machine::aarch64::SystemRegister;

use crate::hypervisor::Register;

pub(crate) const fn system(register: Sys) -> Register {
    Register::System(SystemRegister(register as u16))
}

pub(crate) const fn x(index: u32) -> Register {
    Register::Core(Core::X0 as u32 + index)
}

pub(crate) const PC: Register = Register::Core(Core::PC as u32);
pub(crate) const PSTATE: Register = Register::Core(Core::CPSR as u32);

/// The general ones, the program counter, and the status registers.
pub(crate) fn core() -> impl Iterator<Item = Register> {
    (Core::X0 as u32..=Core::CPSR as u32).map(Register::Core)
}

/// What a guest has learnt of its CPU, and relies on.
pub(crate) const IDENTITY: [Sys; 9] = [
    Sys::MIDR_EL1,
    Sys::ID_AA64PFR0_EL1,
    Sys::ID_AA64PFR1_EL1,
    Sys::ID_AA64DFR0_EL1,
    Sys::ID_AA64ISAR0_EL1,
    Sys::ID_AA64ISAR1_EL1,
    Sys::ID_AA64MMFR0_EL1,
    Sys::ID_AA64MMFR1_EL1,
    Sys::ID_AA64MMFR2_EL1,
];

/// The system registers that a guest changes, but for breakpoints and watchpoints. The timer's
/// deadline comes before its switch.
pub(crate) const CONTEXT: [Sys; 37] = [
    Sys::MDCCINT_EL1,
    Sys::MDSCR_EL1,
    Sys::SCTLR_EL1,
    Sys::CPACR_EL1,
    Sys::TTBR0_EL1,
    Sys::TTBR1_EL1,
    Sys::TCR_EL1,
    Sys::APIAKEYLO_EL1,
    Sys::APIAKEYHI_EL1,
    Sys::APIBKEYLO_EL1,
    Sys::APIBKEYHI_EL1,
    Sys::APDAKEYLO_EL1,
    Sys::APDAKEYHI_EL1,
    Sys::APDBKEYLO_EL1,
    Sys::APDBKEYHI_EL1,
    Sys::APGAKEYLO_EL1,
    Sys::APGAKEYHI_EL1,
    Sys::SPSR_EL1,
    Sys::ELR_EL1,
    Sys::SP_EL0,
    Sys::SP_EL1,
    Sys::AFSR0_EL1,
    Sys::AFSR1_EL1,
    Sys::ESR_EL1,
    Sys::FAR_EL1,
    Sys::PAR_EL1,
    Sys::MAIR_EL1,
    Sys::AMAIR_EL1,
    Sys::VBAR_EL1,
    Sys::CONTEXTIDR_EL1,
    Sys::TPIDR_EL1,
    Sys::TPIDR_EL0,
    Sys::TPIDRRO_EL0,
    Sys::CSSELR_EL1,
    Sys::CNTKCTL_EL1,
    Sys::CNTV_CVAL_EL0,
    Sys::CNTV_CTL_EL0,
];

/// The value and the control of each breakpoint and watchpoint that `ID_AA64DFR0_EL1` counts.
pub(crate) fn debug(features: u64) -> impl Iterator<Item = Register> {
    let [_, breakpoints, watchpoints, ..] = features.to_le_bytes().map(|byte| u16::from(byte >> 4));
    let pairs = |last: u16, op2: [u16; 2]| {
        (0..=last).flat_map(move |index| op2.map(|op2| SystemRegister::new(2, 0, 0, index, op2)))
    };
    pairs(breakpoints, [4, 5]).chain(pairs(watchpoints, [6, 7])).map(Register::System)
}
