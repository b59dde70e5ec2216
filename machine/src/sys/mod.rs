//! What differs between host operating systems.

#[cfg(target_os = "linux")]
mod linux;

#[cfg(target_os = "linux")]
pub(crate) use linux::{advise, data_in, memory_file, punch_hole, touched};
