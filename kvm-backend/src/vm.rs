//! A KVM virtual machine together with the RAM that it maps.

use clawk_devices::Memory;
use clawk_machine::Error;
use clawk_message::Context;
use kvm_bindings::kvm_userspace_memory_region;
use kvm_ioctls::VmFd;
use vm_memory::{GuestMemoryBackend, GuestMemoryRegion};

use crate::arch;

/// How KVM runs guest kernel code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Speed {
    /// On the CPU.
    Native,
    /// In an interpreter.
    Interpreted,
}

/// Opens `/dev/kvm`.
pub fn open() -> Result<kvm_ioctls::Kvm, Error> {
    Ok(kvm_ioctls::Kvm::new().context("open /dev/kvm")?)
}

/// vCPUs must be dropped before this is, since they keep the VM alive but not its RAM.
pub(crate) struct Vm {
    pub(crate) fd: VmFd,
    pub(crate) memory: Memory,
}

impl Vm {
    pub(crate) fn new(kvm: &kvm_ioctls::Kvm, memory: Memory) -> Result<Self, Error> {
        let fd = loop {
            match arch::create_vm(kvm, &memory) {
                // KVM gives up, and does not restart the call, when any signal arrives.
                Err(error) if error.errno() == libc::EINTR => {}
                outcome => break outcome.context("create a KVM virtual machine")?,
            }
        };
        for (region, slot) in memory.iter().zip(0..) {
            let region = kvm_userspace_memory_region {
                slot,
                flags: 0,
                guest_phys_addr: region.start_addr().0,
                memory_size: region.len(),
                userspace_addr: region.as_ptr() as u64,
            };
            // SAFETY: regions do not overlap, and `Self` keeps them mapped for as long as `fd`.
            unsafe { fd.set_user_memory_region(region) }.context("give the guest its memory")?;
        }
        Ok(Self { fd, memory })
    }
}
