//! One vCPU: how it starts, and what is done about each of its traps.

use std::io;

use applevisor_sys::hv_sys_reg_t as Sys;
use clawk_devices::Memory;
use clawk_machine::aarch64::{Bus, Entry, SystemRegister, layout};
use vm_memory::{GuestAddress, GuestMemoryBackend};

use crate::hypervisor::{Register, Stop, Vcpu};
use crate::psci::{self, Outcome, Power, Psci};
use crate::registers::{PC, PSTATE, system, x};
use crate::syndrome::{Access, Operand, Trap, decode};

const INSTRUCTION: u64 = 4;
/// `ID_AA64PFR0_EL1.GIC`: the GIC is reached through system registers.
const HAS_GIC: u64 = 1 << 24;
/// `ID_AA64PFR1_EL1.SME`. The guest is not told of it, so it has no such state to save.
const HAS_MATRICES: u64 = 0xf << 24;
/// `SCTLR_EL1` with the MMU and the caches off, and the bits that must be one.
const CONTROL_AT_RESET: u64 = 0x30d0_0800;

/// The framework has no state for these: the debugger's locks `OSLAR_EL1` and `OSDLR_EL1`,
/// `LORC_EL1` and `PMUSERENR_EL0`. Linux clears them on each CPU that it starts.
const IGNORED: [SystemRegister; 4] = [
    SystemRegister::new(2, 0, 1, 0, 4),
    SystemRegister::new(2, 0, 1, 3, 4),
    SystemRegister::new(3, 0, 10, 4, 3),
    SystemRegister::new(3, 3, 9, 14, 0),
];
/// `OSLSR_EL1`, and its value for a lock that is open.
const LOCK_STATUS: SystemRegister = SystemRegister::new(2, 0, 1, 1, 4);
const UNLOCKED: u64 = 0b1000;
/// `MDCCINT_EL1` may trap although the framework keeps it.
const DEBUG_CHANNEL: SystemRegister = SystemRegister(Sys::MDCCINT_EL1 as u16);
/// Where feature registers are, and will be. One that a CPU lacks reads as zero.
const FEATURES: std::ops::RangeInclusive<u16> =
    SystemRegister::new(3, 0, 0, 1, 0).0..=SystemRegister::new(3, 0, 0, 7, 7).0;

/// What all vCPUs reach.
pub(crate) struct Board {
    pub(crate) memory: Memory,
    pub(crate) bus: Bus,
    pub(crate) psci: Psci,
}

/// What the vCPU's thread does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    Run,
    /// Wakes that vCPU's thread, and runs on.
    Wake(usize),
    /// Waits to be woken.
    Sleep,
    Halt,
}

pub(crate) struct Processor<V> {
    pub(crate) vcpu: V,
    index: u8,
    /// Spares a vCPU that runs the firmware's lock.
    is_on: bool,
}

impl<V: Vcpu> Processor<V> {
    pub(crate) fn new(mut vcpu: V, index: u8, cpus: u8) -> io::Result<Self> {
        vcpu.set(system(Sys::MPIDR_EL1), layout::affinity(index))?;
        let first = system(Sys::ID_AA64PFR0_EL1);
        let second = system(Sys::ID_AA64PFR1_EL1);
        vcpu.set(first, vcpu.get(first)? | HAS_GIC)?;
        vcpu.set(second, vcpu.get(second)? & !HAS_MATRICES)?;

        let address = vcpu.redistributor()?;
        let room = layout::REDISTRIBUTOR_SIZE * u64::from(cpus);
        if !(layout::REDISTRIBUTORS..layout::REDISTRIBUTORS + room).contains(&address) {
            let problem = format!("its redistributor is at {address:#x}, where no guest looks");
            return Err(io::Error::other(problem));
        }
        Ok(Self { vcpu, index, is_on: false })
    }

    /// Runs the guest up to its next trap, and serves that.
    pub(crate) fn step(&mut self, board: &Board) -> io::Result<Next> {
        if !self.is_on {
            match board.psci.poll(self.index.into()) {
                Power::Off => return Ok(Next::Sleep),
                Power::Starting { pc, x0 } => self.reset(Entry { pc, x0 })?,
                Power::On => {}
            }
            self.is_on = true;
        }
        match self.vcpu.run()? {
            Stop::Cancelled => Ok(Next::Run),
            Stop::Exception { syndrome, address } => self.serve(syndrome, address, board),
            Stop::Other(reason) => Err(self.unexpected(&format!("an exit for reason {reason}"))),
        }
    }

    fn reset(&mut self, entry: Entry) -> io::Result<()> {
        self.set_all([
            (system(Sys::SCTLR_EL1), CONTROL_AT_RESET),
            (PSTATE, Entry::PSTATE),
            (PC, entry.pc),
            (x(0), entry.x0),
        ])
    }

    /// The instruction is complete by the end, so the registers can be saved between any two steps.
    fn serve(&mut self, syndrome: u64, address: u64, board: &Board) -> io::Result<Next> {
        match decode(syndrome) {
            // A block of RAM is missing for a moment while it is remapped.
            Trap::Abort(_) if board.memory.address_in_range(GuestAddress(address)) => {
                return Ok(Next::Run);
            }
            Trap::Abort(Access::Load(load)) => {
                let mut bytes = [0; 8];
                board.bus.read(address, &mut bytes[..load.size]);
                self.write(load.into, load.extend(u64::from_le_bytes(bytes)))?;
            }
            Trap::Abort(Access::Store { size, from }) => {
                board.bus.write(address, &self.read(from)?.to_le_bytes()[..size]);
            }
            Trap::Abort(Access::Undescribed) => {
                let what = format!("an access to {address:#x} that is no plain load or store");
                return Err(self.unexpected(&what));
            }
            // Devices are not cached. The framework's GIC sees to waiting, and a wait may end early.
            Trap::Abort(Access::CacheMaintenance) | Trap::Wait => {}
            Trap::HypervisorCall { immediate: 0 } => return self.call_firmware(&board.psci),
            Trap::HypervisorCall { .. } => return self.answer(psci::NOT_SUPPORTED, Next::Run),
            Trap::MonitorCall => self.vcpu.set(x(0), psci::NOT_SUPPORTED.cast_unsigned())?,
            Trap::ReadSystem(register, into) => {
                let value = match register {
                    DEBUG_CHANNEL => self.vcpu.get(Register::System(register))?,
                    LOCK_STATUS => UNLOCKED,
                    _ if IGNORED.contains(&register) || FEATURES.contains(&register.0) => 0,
                    _ => return self.raise_undefined(),
                };
                self.write(into, value)?;
            }
            Trap::WriteSystem(DEBUG_CHANNEL, from) => {
                self.vcpu.set(Register::System(DEBUG_CHANNEL), self.read(from)?)?;
            }
            Trap::WriteSystem(register, _) if IGNORED.contains(&register) => {}
            Trap::WriteSystem(..) => return self.raise_undefined(),
            Trap::Unknown => {
                return Err(self.unexpected(&format!("an exception with syndrome {syndrome:#x}")));
            }
        }
        self.vcpu.set(PC, self.vcpu.get(PC)?.wrapping_add(INSTRUCTION)).map(|()| Next::Run)
    }

    fn call_firmware(&mut self, psci: &Psci) -> io::Result<Next> {
        let get = |index| self.vcpu.get(x(index));
        match psci.call(self.index.into(), [get(0)?, get(1)?, get(2)?, get(3)?]) {
            Outcome::Return(value) => self.answer(value, Next::Run),
            Outcome::Started(cpu) => self.answer(psci::SUCCESS, Next::Wake(cpu)),
            Outcome::Halt => Ok(Next::Halt),
            Outcome::Off => {
                self.is_on = false;
                Ok(Next::Run)
            }
        }
    }

    fn answer(&mut self, value: i64, next: Next) -> io::Result<Next> {
        self.vcpu.set(x(0), value.cast_unsigned()).map(|()| next)
    }

    /// Does what a CPU without the register would, so that a process which tries one gets `SIGILL`
    /// (`AArch64.TakeException` in the Architecture Reference Manual).
    fn raise_undefined(&mut self) -> io::Result<Next> {
        /// The class "unknown reason", for a 32-bit instruction.
        const UNDEFINED: u64 = 1 << 25;
        const PAN: u64 = 1 << 22;
        /// The condition flags, `DIT` and `PAN`.
        const KEPT: u64 = (0xf << 28) | (1 << 24) | PAN;
        const SSBS: u64 = 1 << 12;
        /// The bits of `SCTLR_EL1` that decide those two.
        const SPAN: u64 = 1 << 23;
        const DSSBS: u64 = 1 << 44;

        let state = self.vcpu.get(PSTATE)?;
        let control = self.vcpu.get(system(Sys::SCTLR_EL1))?;
        let vector = match state & 0b1111 {
            0b0100 => 0,
            0b0101 => 0x200,
            _ => 0x400,
        };
        let pan = if control & SPAN == 0 { PAN } else { 0 };
        let ssbs = if control & DSSBS == 0 { 0 } else { SSBS };
        self.set_all([
            (system(Sys::ESR_EL1), UNDEFINED),
            (system(Sys::ELR_EL1), self.vcpu.get(PC)?),
            (system(Sys::SPSR_EL1), state),
            (PSTATE, Entry::PSTATE | (state & KEPT) | pan | ssbs),
            (PC, self.vcpu.get(system(Sys::VBAR_EL1))?.wrapping_add(vector)),
        ])
        .map(|()| Next::Run)
    }

    fn read(&self, operand: Operand) -> io::Result<u64> {
        operand.map_or(Ok(0), |index| self.vcpu.get(x(index)))
    }

    fn write(&mut self, operand: Operand, value: u64) -> io::Result<()> {
        operand.map_or(Ok(()), |index| self.vcpu.set(x(index), value))
    }

    fn set_all<const N: usize>(&mut self, values: [(Register, u64); N]) -> io::Result<()> {
        values.into_iter().try_for_each(|(register, value)| self.vcpu.set(register, value))
    }

    fn unexpected(&self, what: &str) -> io::Error {
        match self.vcpu.get(PC) {
            Ok(pc) => io::Error::other(format!("cannot serve {what}, at instruction {pc:#x}")),
            Err(error) => error,
        }
    }
}
