//! The file server's calls to Linux.

mod files;
mod watcher;

pub use files::*;
pub use watcher::Watcher;
