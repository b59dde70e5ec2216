//! The ACPI tables, from which the kernel learns its CPUs, its devices and how to power off.

use acpi_tables::fadt::{FADTBuilder, Flags};
use acpi_tables::gas::{AccessSize, AddressSpace, GAS};
use acpi_tables::madt::{
    EnabledStatus, IoApic, LocalInterruptController, MADT, ProcessorLocalApic,
};
use acpi_tables::rsdp::Rsdp;
use acpi_tables::sdt::Sdt;
use acpi_tables::xsdt::XSDT;
use acpi_tables::{Aml, aml};

use super::layout;
use crate::{Slot, Uart};

const OEM: [u8; 6] = *b"CLAWK ";
const MODEL: [u8; 8] = *b"CLAWKVMM";
const REVISION: u32 = 1;

/// `IAPC_BOOT_ARCH` (ACPI 6.5, table 5.11). Leaving bit 1 clear says that there is no 8042.
const NO_VGA: u16 = 1 << 2;
const NO_CMOS_CLOCK: u16 = 1 << 5;

/// The tables, laid out for one address.
pub(super) struct Tables {
    base: u64,
    pub(super) bytes: Vec<u8>,
    pub(super) root_pointer: u64,
}

impl Tables {
    pub(super) fn new(base: u64, cpus: u8, slots: impl Iterator<Item = Slot>) -> Self {
        let mut tables = Self { base, bytes: Vec::new(), root_pointer: 0 };
        let dsdt = tables.append(&dsdt(slots));
        let mut xsdt = XSDT::new(OEM, MODEL, REVISION);
        xsdt.add_entry(tables.append(&fadt(dsdt)));
        xsdt.add_entry(tables.append(&madt(cpus)));
        let xsdt = tables.append(&xsdt);
        tables.root_pointer = tables.append(&Rsdp::new(OEM, xsdt));
        tables
    }

    fn append(&mut self, table: &dyn Aml) -> u64 {
        let offset = self.bytes.len().next_multiple_of(16);
        self.bytes.resize(offset, 0);
        table.to_aml_bytes(&mut self.bytes);
        self.base + offset as u64
    }
}

fn fadt(dsdt: u64) -> impl Aml {
    let mut fadt = FADTBuilder::new(OEM, MODEL, REVISION).dsdt_64(dsdt).flag(Flags::HwReducedAcpi);
    fadt.iapc_boot_arch = (NO_VGA | NO_CMOS_CLOCK).into();
    let sleep =
        GAS::new(AddressSpace::SystemIo, 8, 0, AccessSize::ByteAccess, layout::SLEEP_PORT.into());
    (fadt.sleep_control_reg, fadt.sleep_status_reg) = (sleep, sleep);
    fadt.finalize()
}

fn madt(cpus: u8) -> MADT {
    let mut madt =
        MADT::new(OEM, MODEL, REVISION, LocalInterruptController::Address(layout::LOCAL_APIC));
    (0..cpus).for_each(|cpu| {
        madt.add_structure(ProcessorLocalApic::new(cpu, cpu, EnabledStatus::Enabled))
    });
    madt.add_structure(IoApic::new(0, layout::IO_APIC, 0));
    madt
}

fn dsdt(slots: impl Iterator<Item = Slot>) -> Sdt {
    let mut body = Vec::new();
    let registers = aml::IO::new(layout::UART_PORT, layout::UART_PORT, 1, Uart::REGISTERS);
    describe(&mut body, "COM1", &aml::EISAName::new("PNP0501"), 0, &registers, layout::UART_IRQ);
    for (slot, index) in slots.zip(0..) {
        let window = aml::Memory32Fixed::new(true, slot.address, Slot::WINDOW);
        describe(&mut body, &format!("V{index:03}"), &"LNRO0005", index, &window, slot.irq);
    }
    aml::Name::new("_S5_".into(), &aml::Package::new(vec![&layout::SLEEP_TYPE_OFF]))
        .to_aml_bytes(&mut body);

    let mut dsdt = Sdt::new(*b"DSDT", 36, 6, OEM, MODEL, REVISION);
    dsdt.append_slice(&body);
    dsdt
}

/// Describes a device with one range of registers and one edge-triggered interrupt.
fn describe(
    body: &mut Vec<u8>,
    name: &str,
    id: &dyn Aml,
    unit: u32,
    registers: &dyn Aml,
    irq: u32,
) {
    let consumer = true;
    let edge = true;
    let active_low = false;
    let shared = false;
    let interrupt = aml::Interrupt::new(consumer, edge, active_low, shared, irq);
    aml::Device::new(
        format!("_SB_.{name}").as_str().into(),
        vec![
            &aml::Name::new("_HID".into(), id),
            &aml::Name::new("_UID".into(), &unit),
            &aml::Name::new(
                "_CRS".into(),
                &aml::ResourceTemplate::new(vec![registers, &interrupt]),
            ),
        ],
    )
    .to_aml_bytes(body);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_machine_has_valid_tables_that_fit_below_the_kernel() {
        let tables = Tables::new(layout::ACPI_TABLES.0, u8::MAX, layout::slots());
        assert!(layout::ACPI_TABLES.0 + (tables.bytes.len() as u64) < layout::HIGH_RAM.0);
        let word =
            |bytes: &[u8], at: usize| u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap());
        let at =
            |address: u32| &tables.bytes[(u64::from(address) - tables.base).try_into().unwrap()..];
        let table = |address: u32, signature: &[u8]| {
            let table = &at(address)[..word(at(address), 4) as usize];
            assert!(table.starts_with(signature));
            assert_eq!(table.iter().fold(0u8, |sum, byte| sum.wrapping_add(*byte)), 0);
            table
        };
        let xsdt = table(word(at(tables.root_pointer.try_into().unwrap()), 24), b"XSDT");
        table(word(table(word(xsdt, 36), b"FACP"), 140), b"DSDT");
        table(word(xsdt, 44), b"APIC");
    }
}
