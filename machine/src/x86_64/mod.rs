//! The x86-64 machine: hardware-reduced ACPI, an I/O APIC, a UART and virtio-mmio windows.
//! It has no firmware, PCI, PIT, RTC or keyboard controller.

mod acpi;
mod boot;
mod bus;
pub mod layout;

pub use boot::{Entry, load};
pub use bus::{Bus, Power};
