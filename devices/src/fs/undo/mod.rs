//! The shares' part of the journal.
//!
//! A [`Recorder`] logs what each path held before the guest first touched it, and what the guest
//! left there. Any other state of that path is the host's doing. Contents are saved apart from
//! paths, and only when they are about to be lost, so a rename or a `chmod` copies nothing. A
//! [`History`] reads the logs back.

mod copy;
mod history;
mod index;
mod place;
mod recorder;
mod rollback;
mod state;
mod version;

pub use copy::copy_export;
pub use history::{Change, History};
pub use place::Place;
pub use recorder::Recorder;
pub use version::Version;

/// The folder, in a checkpoint's, that holds old contents.
const KEPT: &str = "kept";
