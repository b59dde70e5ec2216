//! On a remote, the way back to the user whose sandboxes a home holds.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use clawk_api::{Code, Error, Runner};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Home;

/// The machine of the user, for as long as one call lasts.
pub trait Owner: Send + Sync {
    /// Returns what [`Local::supply`](crate::Local::supply) gives there.
    fn supply(&self, need: Need) -> Result<Value, Error>;
}

/// Something that a guest gets from the user's own machine.
#[derive(Debug, Serialize, Deserialize)]
pub struct Need(pub(crate) Lack);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Lack {
    /// The record's secrets and variables.
    Credentials,
    /// What its agents get. `known` has the stamp of each file of settings that need not be sent.
    Equipment { launched: Option<Runner>, with_all: bool, known: BTreeMap<PathBuf, String> },
    /// The settings of git.
    Git { stand_ins: String },
    /// The record's `files`.
    Files,
}

#[derive(Clone)]
pub(crate) struct Hosting {
    pub owner: Arc<dyn Owner>,
    /// The home will never have a second sandbox, so nothing is prepared for one.
    pub is_for_one: bool,
}

impl fmt::Debug for Hosting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hosting").finish_non_exhaustive()
    }
}

impl Home {
    /// `None` if the user's machine is this one.
    pub(crate) fn ask_owner<T: DeserializeOwned>(
        &self,
        lack: impl FnOnce() -> Lack,
    ) -> Result<Option<T>, Error> {
        let Some(Hosting { owner, .. }) = &self.hosting else { return Ok(None) };
        let unreadable =
            |why| Error::new(Code::UnreadableData, format!("the client has sent: {why}"));
        serde_json::from_value(owner.supply(Need(lack()))?).map(Some).map_err(unreadable)
    }
}
