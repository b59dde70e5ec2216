//! Where everything is. Snapshots depend on it, so a change needs a new version of their format.
//!
//! ```text
//! 0x0800_0000  the GIC's distributor
//! 0x1000_0000  its redistributors, one for each vCPU
//! 0x2000_0000  the UART
//! 0x2001_0000  virtio-mmio windows
//!  1 GiB       RAM: the kernel, then the device tree, then the initramfs
//! ```

use vm_memory::GuestAddress;

use crate::{Error, Ram, Slot};

/// The GIC's distributor.
pub const DISTRIBUTOR: u64 = 0x800_0000;
pub(super) const DISTRIBUTOR_SIZE: u64 = 64 << 10;
/// The first redistributor. Hypervisor.framework reserves room for as many as it can have.
pub const REDISTRIBUTORS: u64 = 0x1000_0000;
/// The size of each.
pub const REDISTRIBUTOR_SIZE: u64 = 128 << 10;
/// The UART's registers, a byte apart.
pub const UART: u32 = 0x2000_0000;
const VIRTIO_BASE: u32 = 0x2001_0000;
/// Where RAM begins, as it does in QEMU's `virt` machine.
pub const RAM: u64 = 1 << 30;

/// The interrupt id of line 0. Those below are private to each vCPU.
pub const FIRST_SHARED_INTERRUPT: u32 = 32;
/// How many lines there are.
pub const LINES: u32 = 32;
/// The UART's interrupt line.
pub const UART_IRQ: u32 = 0;

/// The slots, in the order in which they are filled: one for each free line.
pub fn slots() -> impl Iterator<Item = Slot> {
    Slot::row(VIRTIO_BASE, UART_IRQ + 1..LINES)
}

/// The affinity fields of a vCPU's `MPIDR_EL1`, as KVM assigns them. An interrupt between CPUs
/// can name only sixteen in the lowest field.
pub fn affinity(cpu: u8) -> u64 {
    (u64::from(cpu / 16) << 8) | u64::from(cpu % 16)
}

/// [Private](Ram::private) RAM for this machine, whichever the host's is.
pub fn ram(size: u64) -> Result<Ram, Error> {
    Ram::private_in(&ram_ranges(size))
}

/// RAM is in one piece.
pub(crate) fn ram_ranges(size: u64) -> Vec<(GuestAddress, usize)> {
    vec![(GuestAddress(RAM), size.try_into().unwrap_or(usize::MAX))]
}

#[cfg(target_arch = "aarch64")]
pub(crate) use ram_ranges as qemu_ram_ranges;
