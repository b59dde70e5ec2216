//! Files and watches on a host that has no `O_PATH`, no `/proc` and no inotify.
//!
//! All the logic is here. `host` is the few calls that only macOS has, or their Linux stand-ins.

mod errno;
mod files;
mod handle;
#[cfg_attr(target_os = "macos", path = "macos/mod.rs")]
#[cfg_attr(target_os = "linux", path = "stand_in.rs")]
mod host;
#[cfg(test)]
mod tests;
mod watcher;

pub use errno::guest_errno;
pub use files::*;
pub use handle::{Handle, Volume, is_open, open_root, pin, pin_folder, reopen};
pub use host::{SIDE_DOORS, clone_file, is_alias, mode};
pub use watcher::Watcher;
