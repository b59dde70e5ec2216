//! A device's saved state, tagged so that it is never read as something else.

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Kind;

/// What [`Device::save`](crate::Device::save) returns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedState {
    kind: Kind,
    version: u32,
    body: Vec<u8>,
}

/// Why a state could not be saved or restored.
#[derive(Debug, thiserror::Error)]
pub enum StateError {
    /// The state belongs to another device, or to a format that this build does not know.
    #[error("the saved state is for {} version {version}", kind.name())]
    Foreign {
        /// The device that saved it.
        kind: Kind,
        /// Its format version.
        version: u32,
    },
    /// The state does not decode.
    #[error("the saved state is damaged: {0}")]
    Damaged(#[from] postcard::Error),
    /// The state decodes, but describes something impossible.
    #[error("the saved state is inconsistent: {0}")]
    Inconsistent(&'static str),
    /// The host side of the device failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl SavedState {
    /// Tags `body` with its device and the version of its format.
    pub fn encode(kind: Kind, version: u32, body: &impl Serialize) -> Result<Self, StateError> {
        Ok(Self { kind, version, body: postcard::to_stdvec(body)? })
    }

    /// The version of its format.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// The body, if it is of this `kind` and `version`.
    pub fn decode<T: DeserializeOwned>(&self, kind: Kind, version: u32) -> Result<T, StateError> {
        if (self.kind, self.version) != (kind, version) {
            return Err(StateError::Foreign { kind: self.kind, version: self.version });
        }
        Ok(postcard::from_bytes(&self.body)?)
    }
}
