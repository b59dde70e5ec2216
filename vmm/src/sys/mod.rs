//! The backends that this operating system has.

#[cfg(target_os = "linux")]
mod linux;

#[cfg(target_os = "linux")]
pub(crate) use linux::{NATIVE, boot_id, check_native, find_qemu, start};
