//! The calls that differ between hosts.
//!
//! Linux has calls of its own. macOS has the `portable` ones, which the feature of that name puts
//! to the test on Linux.

#[cfg(target_os = "linux")]
#[cfg_attr(feature = "portable", allow(dead_code))]
mod linux;
#[cfg(any(target_os = "macos", feature = "portable"))]
mod portable;

#[cfg(all(target_os = "linux", not(feature = "portable")))]
pub use linux::*;
#[cfg(any(target_os = "macos", feature = "portable"))]
pub use portable::*;

use super::name::Name;

/// Names one watch of a [`Watcher`].
pub type WatchId = i32;

/// Something that happened to a watched file, or to the entry `name` of a watched folder.
#[derive(Debug)]
pub struct Event {
    pub watch: WatchId,
    pub name: Option<Name>,
    pub is_folder: bool,
    pub kind: EventKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(target_os = "macos", allow(dead_code, reason = "FSEvents tells less"))]
pub enum EventKind {
    Created,
    Removed,
    /// The two halves of one rename carry the same number.
    MovedFrom(u32),
    MovedTo(u32),
    Written,
    /// A writer has closed the file, and may have changed it through a mapping.
    Closed,
    /// Its metadata changed.
    Touched,
    /// Something may have happened to it, which only a look can tell.
    #[cfg_attr(target_os = "linux", allow(dead_code, reason = "inotify always knows"))]
    Unsure,
    /// The watch has ended, because its file is gone.
    Ended,
    /// Events were dropped.
    Lost,
}
