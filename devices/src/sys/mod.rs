//! The threads that run devices, which are the only part of this crate that knows the host's
//! event mechanism.

#[cfg(target_os = "linux")]
mod linux;
mod polled;

#[cfg(target_os = "linux")]
pub use linux::{MmioDevice, VhostUserDevice};
pub use polled::PolledDevice;
