mod files;
mod watcher;

pub use files::*;
pub use watcher::Watcher;
