//! The one credential that a home stores: a long-lived Claude token.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use clawk_api::{Code, Error};
use clawk_message::Context;

use crate::store::Home;

/// The file holds the token and nothing else, and always will.
const TOKEN_FILE: &str = "claude-token";

impl Home {
    /// Where the long-lived Claude token is stored.
    pub fn token_path(&self) -> PathBuf {
        self.path().join(TOKEN_FILE)
    }

    /// The stored token.
    pub fn token(&self) -> Result<Option<String>, Error> {
        match fs::read_to_string(self.token_path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            outcome => {
                Ok(outcome.map(|text| Some(text.trim().into())).context("read the stored token")?)
            }
        }
    }

    /// Stores a token, where only its owner can read it.
    pub fn set_token(&self, token: &str) -> Result<(), Error> {
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::new(Code::InvalidArgument, "that is not a token")
                .hint("`claude setup-token` prints one, as a single word"));
        }
        let _lock = self.lock()?;
        let write = || -> io::Result<()> {
            let mut draft = tempfile::NamedTempFile::new_in(self.path())?;
            writeln!(draft, "{token}")?;
            draft.as_file().sync_all()?;
            Ok(draft.persist(self.token_path()).map(drop)?)
        };
        Ok(write().context("store the token")?)
    }

    /// Deletes the stored token, and says whether there was one.
    pub fn clear_token(&self) -> Result<bool, Error> {
        match fs::remove_file(self.token_path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            outcome => Ok(outcome.map(|()| true).context("delete the stored token")?),
        }
    }
}
