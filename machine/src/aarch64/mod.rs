//! The arm64 machine: a GICv3, the generic timer, PSCI through `hvc`, a UART and virtio-mmio
//! windows, all named in a device tree. It has no firmware, ACPI, PCI, ITS, PMU or RTC.
//!
//! Nothing here runs an arm64 instruction, so it is built and tested on every host.

mod boot;
mod bus;
mod fdt;
pub mod layout;
mod register;

pub use boot::{Entry, load};
pub use bus::Bus;
pub use register::{SystemRegister, cpu_interface};
