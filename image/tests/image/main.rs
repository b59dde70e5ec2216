//! The crate as its users see it, checked against e2fsck, umoci, skopeo and docker-registry.

#![allow(clippy::unwrap_used, reason = "fixtures fail as tests do")]

mod archives;
mod cache;
mod child;
mod disk;
mod fixture;
mod hostile;
mod kernels;
mod layers;
mod registry;
mod server;
