//! The service of `clawk-api` on this machine, on top of `clawk-vmm`.
//!
//! A home holds a folder for each sandbox, with its record and its disk. While a sandbox runs, a
//! daemon of its own holds the VM, and any number of clients talk to that. A front end calls
//! [`run_daemon_if_asked`] first, and then opens a [`Local`].
//!
//! The modules are listed from the bottom up, and each uses only those before it.

mod address;
mod digest;
mod error;
mod lock;
mod sys;

mod download;

mod store;

mod git;
mod policy;

mod client;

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

pub use daemon::run_daemon_if_asked;
pub use service::Local;
