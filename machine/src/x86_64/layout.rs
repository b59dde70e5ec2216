//! Where everything is. Snapshots depend on it, so a change needs a new version of their format.
//!
//! ```text
//! 0x0000_6000  PVH start info, memory map, module list and command line
//! 0x000e_0000  ACPI tables
//! 0x0010_0000  RAM: the kernel where its ELF headers ask, the initramfs after it
//! 0x1000_0000  the gap: virtio-mmio windows, the APICs, KVM's task state
//!  4 GiB       the rest of RAM
//! ```

use clawk_devices::Memory;
use vm_memory::{GuestAddress, GuestMemoryBackend, GuestMemoryRegion};

use crate::Slot;

pub(super) const START_INFO: GuestAddress = GuestAddress(0x6000);
pub(super) const MEMORY_MAP: GuestAddress = GuestAddress(0x6100);
pub(super) const MODULE_LIST: GuestAddress = GuestAddress(0x6200);
pub(super) const COMMAND_LINE: GuestAddress = GuestAddress(0x7000);
/// From here to `HIGH_RAM`, a PC has firmware, so the kernel is told to keep out.
pub(super) const LOW_RAM_END: u64 = 0x9_fc00;
pub(super) const ACPI_TABLES: GuestAddress = GuestAddress(0xe_0000);
pub(super) const HIGH_RAM: GuestAddress = GuestAddress(0x10_0000);

/// How much RAM lies below the gap. Linux sets up the pages below 4 GiB on one CPU before anything
/// else, and the others on all CPUs at once, so this is little more than a kernel needs.
const LOW_RAM: u64 = 256 << 20;
/// The same in QEMU's `microvm` machine.
const QEMU_LOW_RAM: u64 = 3 << 30;
const GAP_END: u64 = 1 << 32;
const VIRTIO_BASE: u32 = 0xd000_0000;
pub(super) const IO_APIC: u32 = 0xfec0_0000;
pub(super) const LOCAL_APIC: u32 = 0xfee0_0000;
/// Three pages that KVM on Intel needs for itself.
pub const TASK_STATE: usize = 0xfffb_d000;

pub(super) const UART_PORT: u16 = 0x3f8;
/// The UART's interrupt line.
pub const UART_IRQ: u32 = 4;
/// ACPI's sleep control and status register.
pub(super) const SLEEP_PORT: u16 = 0x600;
/// The sleep type that stands for S5, soft off.
pub(super) const SLEEP_TYPE_OFF: u8 = 5;

/// The slots, in the order in which they are filled: one for each free I/O APIC pin.
pub fn slots() -> impl Iterator<Item = Slot> {
    Slot::row(VIRTIO_BASE, UART_IRQ + 1..24)
}

/// Where `size` bytes of RAM lie around the gap.
pub(crate) fn ram_ranges(size: u64) -> Vec<(GuestAddress, usize)> {
    split(size, LOW_RAM)
}

pub(crate) fn qemu_ram_ranges(size: u64) -> Vec<(GuestAddress, usize)> {
    split(size, QEMU_LOW_RAM)
}

fn split(size: u64, low: u64) -> Vec<(GuestAddress, usize)> {
    let below = size.min(low);
    let ranges = [(0, below), (GAP_END, size - below)].into_iter().filter(|&(_, len)| len > 0);
    ranges.map(|(start, len)| (GuestAddress(start), len.try_into().unwrap_or(usize::MAX))).collect()
}

/// The ranges that the kernel may use, as (start, length).
pub(super) fn usable_ram(memory: &Memory) -> Vec<(u64, u64)> {
    let regions = memory.iter().map(|region| {
        let start = region.start_addr().0.max(HIGH_RAM.0);
        let end = region.last_addr().0 + 1;
        (start, end.saturating_sub(start))
    });
    [(0, LOW_RAM_END)].into_iter().chain(regions).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Ram;

    #[test]
    fn most_of_ram_lies_above_the_gap() {
        let ram = usable_ram(Ram::private(8 << 30).unwrap().memory());
        assert_eq!(ram, [(0, 0x9_fc00), (1 << 20, 255 << 20), (4 << 30, (8 << 30) - (256 << 20))]);
        assert_eq!(usable_ram(Ram::private(128 << 20).unwrap().memory()).len(), 2);
    }
}
