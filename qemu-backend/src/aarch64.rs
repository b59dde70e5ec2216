//! QEMU's `virt` machine.

use clawk_machine::saved;

/// The program that this backend runs.
pub const PROGRAM: &str = "qemu-system-aarch64";
/// The Debian package that has it.
pub const PACKAGE: &str = "qemu-system-arm";

pub(crate) const FORMAT: saved::Format = ("qemu-arm64", 1);

/// The CPU has atomics and cryptography, but neither SVE nor pointer authentication, which are
/// slow to emulate. Random seeds in the device tree would cost the boot a relocation.
pub(crate) fn machine(nested: bool) -> [&'static str; 6] {
    let board = "virt,gic-version=3,its=off,acpi=off,dtb-randomness=off,memory-backend=ram";
    let el2 = if nested { "virtualization=on" } else { "virtualization=off" };
    ["-machine", board, "-machine", el2, "-cpu", "cortex-a76,pmu=off"]
}

/// This machine's UART is a PL011.
pub(crate) fn kernel_options() -> String {
    "console=ttyAMA0".into()
}
