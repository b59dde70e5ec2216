//! Decodes `ESR_EL2`, the syndrome of an exception (Arm Architecture Reference Manual, "ESR_EL2,
//! Exception Syndrome Register").

use clawk_machine::aarch64::SystemRegister;

/// Exception classes.
const WAIT: u16 = 0x01;
const HVC: u16 = 0x16;
const SMC: u16 = 0x17;
const SYSTEM_REGISTER: u16 = 0x18;
const DATA_ABORT: u16 = 0x24;

/// The register that an instruction reads or writes, unless that is the zero register.
pub(crate) type Operand = Option<u32>;

/// What the guest tried to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trap {
    /// `wfi` or `wfe`.
    Wait,
    /// `hvc`, the only one after which the program counter has moved on already.
    HypervisorCall { immediate: u16 },
    /// `smc`.
    MonitorCall,
    /// `mrs`.
    ReadSystem(SystemRegister, Operand),
    /// `msr`.
    WriteSystem(SystemRegister, Operand),
    /// Touched an address that has no memory.
    Abort(Access),
    /// Something else.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Load(Load),
    Store {
        size: usize,
        from: Operand,
    },
    CacheMaintenance,
    /// The CPU does not describe pairs, SIMD registers, atomics, write-back or its own table walks.
    Undescribed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Load {
    pub(crate) size: usize,
    pub(crate) into: Operand,
    is_signed: bool,
    /// Into an `x` register, and not a `w`.
    is_wide: bool,
}

impl Load {
    /// What the register holds once `value`, of this size, is loaded.
    pub(crate) fn extend(self, value: u64) -> u64 {
        let spare = 64 - 8 * self.size;
        let signed = ((value << spare).cast_signed() >> spare).cast_unsigned();
        let value = if self.is_signed { signed } else { value };
        if self.is_wide { value } else { value & u64::from(u32::MAX) }
    }
}

pub(crate) fn decode(syndrome: u64) -> Trap {
    let field = |lowest: u32, bits: u32| ((syndrome >> lowest) & ((1 << bits) - 1) & 0xffff) as u16;
    let flag = |bit| field(bit, 1) == 1;
    let operand = |lowest| Some(u32::from(field(lowest, 5))).filter(|&index| index != 31);
    match field(26, 6) {
        WAIT => Trap::Wait,
        HVC => Trap::HypervisorCall { immediate: field(0, 16) },
        SMC => Trap::MonitorCall,
        SYSTEM_REGISTER => {
            let op0 = field(20, 2);
            let op2 = field(17, 3);
            let op1 = field(14, 3);
            let register = SystemRegister::new(op0, op1, field(10, 4), field(1, 4), op2);
            let access = if flag(0) { Trap::ReadSystem } else { Trap::WriteSystem };
            access(register, operand(5))
        }
        DATA_ABORT => {
            let is_described = flag(24);
            let is_maintenance = flag(8);
            let is_table_walk = flag(7);
            let is_write = flag(6);
            let size = 1 << field(22, 2);
            let is_signed = flag(21);
            let is_wide = flag(15);
            Trap::Abort(match (is_table_walk, is_maintenance, is_described, is_write) {
                (false, true, ..) => Access::CacheMaintenance,
                (false, _, true, true) => Access::Store { size, from: operand(16) },
                (false, _, true, false) => {
                    Access::Load(Load { size, into: operand(16), is_signed, is_wide })
                }
                _ => Access::Undescribed,
            })
        }
        _ => Trap::Unknown,
    }
}
