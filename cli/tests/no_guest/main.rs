//! Commands that boot nothing, driven from a shell. `clawk work --bare` stands for every way of
//! making a sandbox, and needs the default image and kernel in the cache.

// Fixtures panic when they fail, as tests do.
#![allow(clippy::unwrap_used)]

mod apply;
mod approval;
mod desk;
mod errors;
mod github;
mod init;
mod modfile;
mod pull_requests;
mod tickets;
