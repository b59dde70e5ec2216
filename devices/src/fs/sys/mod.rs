//! The calls that differ between hosts.

#[cfg(target_os = "linux")]
mod linux;

#[cfg(target_os = "linux")]
pub use linux::*;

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
    /// The watch has ended, because its file is gone.
    Ended,
    /// Events were dropped.
    Lost,
}
