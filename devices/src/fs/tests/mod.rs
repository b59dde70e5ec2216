//! Raw FUSE requests through real virtqueues, as a kernel that need not behave would send them.

mod client;
mod confinement;
mod files;
mod git;
#[cfg(target_os = "linux")]
mod power_cut;
mod properties;
#[cfg(target_os = "linux")]
mod release;
mod replay;
mod snapshot;
