//! Runs the arm64 machine on Hypervisor.framework, which needs Apple silicon and macOS 15.
//!
//! The framework has the GIC and the timer. It hands back every other trap as a raw exception, so
//! this crate decodes device accesses, and is the guest's firmware (PSCI).
//!
//! Only the module `framework` calls macOS. The rest knows just the traits in [`hypervisor`], and
//! is built and tested on every host.

#[cfg(target_os = "macos")]
mod framework;
pub mod hypervisor;
mod machine;
mod persist;
mod processor;
mod psci;
mod registers;
mod syndrome;
mod vcpus;

#[cfg(target_os = "macos")]
pub use framework::{Framework, Hvf, probe};
pub use machine::Machine;
