//! What differs between host operating systems.

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod host;

pub(crate) use host::{Filter, PathRules, enter};
