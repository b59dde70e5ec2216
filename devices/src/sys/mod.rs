//! What differs between hosts, files apart: mostly the threads that run devices.

mod hole;
#[cfg(target_os = "linux")]
mod linux;
mod polled;
#[cfg(test)]
mod tests;

pub(crate) use hole::punch_hole;
#[cfg(target_os = "linux")]
pub use linux::{MmioDevice, VhostUserDevice};
pub use polled::PolledDevice;
