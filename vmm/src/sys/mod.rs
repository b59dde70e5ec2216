//! The backends that this operating system has, and what else differs.

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod host;

pub(crate) use host::{
    NATIVE, READ_WHILE_RUNNING, RUNS_ON_MAPPED_FILES, added_certificates, check_native, find_qemu,
    host_fingerprint, qemu_fingerprint, start,
};
