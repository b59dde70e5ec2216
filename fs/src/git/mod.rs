//! What the server knows about git, so that the guest cannot turn the host's git against the user.
//!
//! Some files make git run code, or look elsewhere for it. The guest may change them, but changes
//! only its own [`Copies`]. [`Guard`] says which files those are, and [`harmless`] says how much of
//! a copy may reach the host after all.

pub mod config;
mod copies;
#[cfg(feature = "fuzz")]
pub mod fuzz;
pub mod harmless;
mod held;
pub mod index;
mod repository;
mod survey;
mod url;
mod zone;

pub use copies::{Copies, View};
pub use held::{Blob, Held};
pub use repository::{Repository, normalise, pointer_target};
pub use survey::Guard;
pub use zone::{PathRole, Zone};

/// No config or pointer that git wrote is longer.
pub const MAX_TEXT: u64 = 4 << 20;
