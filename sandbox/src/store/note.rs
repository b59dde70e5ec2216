//! What a front end keeps with a sandbox.

use clawk_api::Error;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Sandbox, Stored};

#[derive(Serialize, Deserialize)]
struct Note {
    note: Value,
}

impl Stored for Note {
    const FILE: &str = "note.json";
    const VERSION: u32 = 1;
    /// It may hold a client's variables and tokens.
    const MODE: u32 = 0o600;

    fn is_precious(&self) -> bool {
        true
    }
}

impl Sandbox {
    pub(crate) fn has_note(&self) -> bool {
        self.folder().join(Note::FILE).exists()
    }

    pub(crate) fn kept_note(&self) -> Result<Option<Value>, Error> {
        Ok(Note::load(self.folder())?.map(|it| it.note))
    }

    pub(crate) fn keep_note(&self, note: &Value, old: Option<&Value>) -> Result<bool, Error> {
        let _lock = self.home().lock()?;
        if old.is_some() && self.kept_note()?.as_ref() != old {
            return Ok(false);
        }
        Note { note: note.clone() }.store(self.folder()).map(|()| true)
    }
}
