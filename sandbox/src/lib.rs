//! The service of `clawk-api` on this machine, on top of `clawk-vmm`.
//!
//! A home holds a folder for each sandbox, with its record and its disk. While a sandbox runs, a
//! daemon of its own holds the VM, and any number of clients talk to that. A front end calls
//! [`run_daemon_if_asked`] first, and then opens a [`Local`].
//!
//! The modules are listed from the bottom up, and each uses only those before it.

mod address;
mod digest;
mod encoded;
mod error;
mod lock;
mod sys;

mod download;

mod store;

mod git;
mod policy;

mod client;

mod build;

mod agents;
mod blueprint;
mod checkpoints;
mod maintenance;
mod tickets;

mod daemon;

mod service;

#[cfg(test)]
#[cfg(target_os = "linux")]
#[expect(clippy::disallowed_methods, reason = "a test is its own caller")]
mod tests;

pub use service::{Local, transfer};
#[doc(hidden)]
pub use sys::close_inherited;

/// If this process was started as part of a daemon, plays that part and returns the status to exit
/// with. The process must then exit, since threads are left behind.
///
/// # Safety
///
/// This must be the first thing that the process does: a daemon closes inherited descriptors, and
/// sets variables.
pub unsafe fn run_daemon_if_asked() -> Option<std::process::ExitCode> {
    // SAFETY: the caller vouches for that.
    unsafe { daemon::play_role(service::work_in_background) }
}
