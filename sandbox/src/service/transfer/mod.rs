//! What `clawk-remote` needs to run a user's sandbox on another machine. Nothing here uses a network.
//!
//! The user's machine keeps an [`Owned`] sandbox: the record that counts, and a copy of the
//! workspace to accept from. The remote has the [`Hosted`] one, which is an isolated sandbox like
//! any other. It is sent the [`Settings`] with each call, and asks its [`Owner`] for whatever else
//! comes from the user. Files travel [`Part`] by part.

mod draft;
mod folder;
mod hosted;
mod moving;
mod owned;
mod parts;
mod settings;
mod supply;

use serde::{Deserialize, Serialize};

pub use self::draft::{BaseSources, Draft};
pub use self::folder::{Folder, Kind};
pub use self::hosted::{FetchedBase, Hosted, MissingParts};
pub use self::moving::Frozen;
pub use self::owned::Owned;
pub use self::parts::Part;
pub use self::settings::Settings;
pub use self::supply::Consent;
pub use crate::store::{Location, Need, Owner, open_folder};

/// What a machine can run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Capabilities {
    /// Such as `x86_64`.
    pub architecture: String,
    /// What would run the sandbox in question.
    pub provider: String,
    has_default_image: bool,
    has_default_kernel: bool,
}
