//! What differs between the kernels of the two architectures.

use super::vmlinux;
use crate::Result;

pub(super) struct Architecture {
    /// Turns a kernel file into what the machine loads.
    pub unpack: fn(Vec<u8>) -> Result<Vec<u8>>,
    /// The goal of `make` that builds that, and where it leaves it.
    pub goal: &'static str,
    pub product: &'static str,
    /// An ELF has symbols to strip, and the tools that check it need libelf.
    pub is_elf: bool,
}

const X86_64: Architecture =
    Architecture { unpack: vmlinux::to_elf, goal: "vmlinux", product: "vmlinux", is_elf: true };
const ARM64: Architecture = Architecture {
    unpack: vmlinux::to_image,
    goal: "Image",
    product: "arch/arm64/boot/Image",
    is_elf: false,
};

/// A guest has its host's.
pub(super) const GUEST: Architecture = if cfg!(target_arch = "aarch64") { ARM64 } else { X86_64 };
