//! The `clawk` on the `PATH`, and the `clawk-vmm` crate, driven as users drive them.
//!
//! `scripts/test` runs all of this twice, with `CLAWK_PROVIDER` set to `qemu` and to `kvm`. It
//! needs root, for network namespaces and for acting as other users.

// Fixtures panic when they fail, as tests do.
#![allow(clippy::unwrap_used)]

mod agents;
mod commands;
mod confinement;
mod embedding;
mod environment;
mod faults;
mod fixture;
mod host_edits;
mod images;
mod kubernetes;
mod lifecycle;
mod machine;
mod modfile;
mod network;
mod oracle;
mod ownership;
mod remote;
mod server;
mod snapshots;
mod starts;
mod strict;
mod terminal;
mod tickets;
mod undo;
mod workspace;
mod workspace_git;
