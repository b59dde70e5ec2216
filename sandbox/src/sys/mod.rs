//! What differs between host operating systems.

#[cfg(target_os = "linux")]
mod linux;

#[cfg(target_os = "linux")]
pub(crate) use linux::{RECEIVE_FLAGS, close_inherited, connect, listen};
