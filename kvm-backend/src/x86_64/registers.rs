//! The state in which firmware would have left a CPU.

use std::io;

use clawk_machine::Error;
use clawk_machine::x86_64::Entry;
use clawk_message::Context;
use kvm_bindings::{Msrs, kvm_msr_entry, kvm_regs, kvm_segment};
use kvm_ioctls::VcpuFd;

const CR0_PROTECTED_MODE: u64 = 1;
const RFLAGS_RESERVED: u64 = 1 << 1;

/// Segment types (Intel SDM volume 3, tables 3-1 and 3-2).
const CODE: u8 = 0xb;
const DATA: u8 = 0x3;
const BUSY_TASK: u8 = 0xb;

const MSR_MISC_ENABLE: u32 = 0x1a0;
const FAST_STRINGS: u64 = 1;
pub(super) const MSR_MTRR_DEFAULT_TYPE: u32 = 0x2ff;
const MTRR_ENABLED_WRITE_BACK: u64 = 1 << 11 | 6;

pub(super) fn set_firmware_msrs(vcpu: &VcpuFd) -> Result<(), Error> {
    let entries =
        [(MSR_MISC_ENABLE, FAST_STRINGS), (MSR_MTRR_DEFAULT_TYPE, MTRR_ENABLED_WRITE_BACK)]
            .map(|(index, data)| kvm_msr_entry { index, data, reserved: 0 });
    let set = || match vcpu.set_msrs(&Msrs::from_entries(&entries).map_err(io::Error::other)?)? {
        count if count == entries.len() => Ok(()),
        _ => Err(io::Error::from(io::ErrorKind::Unsupported)),
    };
    Ok(set().context("set a vCPU's model-specific registers")?)
}

/// Flat 32-bit segments with paging off, which is what PVH boot asks for.
pub(crate) fn enter_protected_mode(vcpu: &VcpuFd, entry: Entry) -> Result<(), Error> {
    let flat = |selector, type_| kvm_segment {
        limit: u32::MAX,
        selector,
        type_,
        present: 1,
        db: 1,
        s: 1,
        g: 1,
        ..Default::default()
    };
    let mut special = vcpu.get_sregs().context("read a vCPU's registers")?;
    special.cs = flat(0x08, CODE);
    [special.ds, special.es, special.fs, special.gs, special.ss] = [flat(0x10, DATA); 5];
    special.tr = kvm_segment {
        limit: 0x67,
        selector: 0x18,
        type_: BUSY_TASK,
        present: 1,
        ..Default::default()
    };
    (special.cr0, special.cr4) = (CR0_PROTECTED_MODE, 0);
    let general =
        kvm_regs { rip: entry.eip, rbx: entry.ebx, rflags: RFLAGS_RESERVED, ..Default::default() };
    Ok(vcpu
        .set_sregs(&special)
        .and_then(|()| vcpu.set_regs(&general))
        .context("set a vCPU's registers")?)
}
