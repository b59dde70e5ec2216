//! Loading a kernel for PVH boot, which enters it in 32-bit mode with one pointer in `ebx`.
//! See `docs/misc/pvh.pandoc` in Xen's sources.

use std::fs::File;

use clawk_devices::Memory;
use linux_loader::configurator::pvh::PvhBootConfigurator;
use linux_loader::configurator::{BootConfigurator, BootParams};
use linux_loader::loader::KernelLoader;
use linux_loader::loader::elf::start_info::{
    hvm_memmap_table_entry, hvm_modlist_entry, hvm_start_info,
};
use linux_loader::loader::elf::{Elf, PvhBootCapability};
use vm_memory::{Bytes, GuestAddress};

use super::{acpi, layout};
use crate::{Error, command_line};

const START_INFO_MAGIC: u32 = 0x336e_c578;
const MEMORY_TYPE_RAM: u32 = 1;
/// The kernel keeps early allocations just past its last segment, and frees memory in huge pages.
const INITRD_ALIGNMENT: u64 = 2 << 20;

/// The registers with which the first vCPU starts.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// The first instruction.
    pub eip: u64,
    /// The start info.
    pub ebx: u64,
}

/// Writes everything that the kernel expects into `memory`, for a machine with `cpus` vCPUs and
/// the first `devices` of [`layout::slots`] filled.
pub fn load(
    memory: &Memory,
    kernel: &mut File,
    initrd: &[u8],
    command_line: &str,
    cpus: u8,
    devices: usize,
) -> Result<Entry, Error> {
    let loaded = Elf::load(memory, None, kernel, Some(layout::HIGH_RAM)).map_err(|error| {
        Error::Kernel(format!("it is no x86-64 ELF file that fits in the guest's memory ({error})"))
    })?;
    let PvhBootCapability::PvhEntryPresent(entry) = loaded.pvh_boot_cap else {
        return Err(Error::Kernel("it has no PVH entry point; build it with CONFIG_PVH=y".into()));
    };
    let too_small = || Error::Shape("the guest's memory is too small for its kernel".into());
    let write = |bytes: &[u8], address| memory.write_slice(bytes, address).map_err(|_| too_small());

    let initrd_address = (loaded.kernel_end.checked_add(INITRD_ALIGNMENT))
        .and_then(|end| end.checked_next_multiple_of(INITRD_ALIGNMENT))
        .ok_or_else(too_small)?;
    write(initrd, GuestAddress(initrd_address))?;

    write(&[command_line::check(command_line)?.as_bytes(), &[0]].concat(), layout::COMMAND_LINE)?;

    let tables = acpi::Tables::new(layout::ACPI_TABLES.0, cpus, layout::slots().take(devices));
    write(&tables.bytes, layout::ACPI_TABLES)?;

    let ram: Vec<_> = (layout::usable_ram(memory).into_iter())
        .map(|(addr, size)| hvm_memmap_table_entry {
            addr,
            size,
            type_: MEMORY_TYPE_RAM,
            reserved: 0,
        })
        .collect();
    let module = hvm_modlist_entry {
        paddr: initrd_address,
        size: initrd.len() as u64,
        ..Default::default()
    };
    memory.write_obj(module, layout::MODULE_LIST).map_err(|_| too_small())?;
    let start_info = hvm_start_info {
        magic: START_INFO_MAGIC,
        version: 1,
        nr_modules: 1,
        modlist_paddr: layout::MODULE_LIST.0,
        cmdline_paddr: layout::COMMAND_LINE.0,
        rsdp_paddr: tables.root_pointer,
        memmap_paddr: layout::MEMORY_MAP.0,
        memmap_entries: ram.len().try_into().map_err(|_| too_small())?,
        ..Default::default()
    };
    let mut parameters = BootParams::new(&start_info, layout::START_INFO);
    parameters.set_sections(&ram, layout::MEMORY_MAP);
    PvhBootConfigurator::write_bootparams(&parameters, memory).map_err(|_| too_small())?;
    Ok(Entry { eip: entry.0, ebx: layout::START_INFO.0 })
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_file_that_is_no_kernel_is_refused() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&[b'x'; 4096]).unwrap();
        let error = load(crate::Ram::private(64 << 20).unwrap().memory(), &mut file, &[], "", 1, 0)
            .unwrap_err();
        assert!(error.to_string().contains("no x86-64 ELF"), "{error}");
    }
}
