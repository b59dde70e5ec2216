//! The names of system registers.

/// A system register, by the 16 bits that name it in `mrs` and `msr`. KVM and Hypervisor.framework
/// both number registers this way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SystemRegister(pub u16);

impl SystemRegister {
    /// The register that assemblers call `S<op0>_<op1>_C<crn>_C<crm>_<op2>`.
    pub const fn new(op0: u16, op1: u16, crn: u16, crm: u16, op2: u16) -> Self {
        Self(op0 << 14 | op1 << 11 | crn << 7 | crm << 3 | op2)
    }
}

/// The registers that hold the state of a vCPU's interface to the GIC, in the order in which they
/// are restored. Five bits of priority, which is what virtual CPUs have, need one pair of
/// active-priority registers.
pub fn cpu_interface() -> [SystemRegister; 9] {
    let sre = (12, 12, 5);
    let ctlr = (12, 12, 4);
    let pmr = (4, 6, 0);
    let bpr0 = (12, 8, 3);
    let bpr1 = (12, 12, 3);
    let ap0r0 = (12, 8, 4);
    let ap1r0 = (12, 9, 0);
    let igrpen0 = (12, 12, 6);
    let igrpen1 = (12, 12, 7);
    [sre, ctlr, pmr, bpr0, bpr1, ap0r0, ap1r0, igrpen0, igrpen1]
        .map(|(crn, crm, op2)| SystemRegister::new(3, 0, crn, crm, op2))
}
