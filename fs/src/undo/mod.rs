//! The shares' part of the journal.
//!
//! A [`Recorder`] logs what each path held before the guest first touched it, and what the guest
//! left there. Any other state of that path is the host's doing. Contents are saved apart from
//! paths, by a [`Store`](store::Store). A [`History`] reads the logs back.

mod compare;
mod contents;
mod copy;
mod editor;
mod history;
mod place;
mod recorder;
mod rollback;
mod saved;
mod state;
mod store;
mod version;

pub use copy::copy_export;
pub use editor::Editor;
pub use history::{Change, History};
pub use place::{Place, copy_contents};
pub use recorder::{Loss, Recorder};
pub use rollback::{Obstacle, RollbackOptions, Unrestored};
pub use version::Version;

/// The folder, in a checkpoint's, that holds old contents.
const KEPT: &str = "kept";
/// The unit in which a large file's old contents are saved.
const BLOCK: u64 = 64 << 10;
