//! Filling KVM's own page tables in advance, which saves a VM exit for each page.

use std::ops::Range;

use kvm_bindings::{KVMIO, kvm_pre_fault_memory};
use kvm_ioctls::VcpuFd;
use vmm_sys_util::ioctl::ioctl_with_mut_ref;

mod request {
    use super::{KVMIO, kvm_pre_fault_memory};
    vmm_sys_util::ioctl_iowr_nr!(KVM_PRE_FAULT_MEMORY, KVMIO, 0xd5, kvm_pre_fault_memory);
}

/// All vCPUs share the tables. Only x86-64 has the call, from Linux 6.11 on, and where it fails
/// the guest just takes its faults itself.
pub(crate) fn prefault(vcpu: &VcpuFd, ranges: &[Range<u64>]) {
    for range in ranges {
        let size = range.end - range.start;
        let mut left = kvm_pre_fault_memory { gpa: range.start, size, ..Default::default() };
        while left.size > 0 {
            // SAFETY: the kernel reads and updates the one structure.
            if unsafe { ioctl_with_mut_ref(vcpu, request::KVM_PRE_FAULT_MEMORY(), &mut left) } != 0
            {
                return;
            }
        }
    }
}
