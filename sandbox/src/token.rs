//! The one credential that a home stores: a long-lived Claude token.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use crate::daemon::messages::Request;
use crate::error::Context;
use crate::runner::CLAUDE_TOKEN;
use crate::{Error, Home, Sandbox};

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
                outcome.map(|text| Some(text.trim().into())).context("read the stored token")
            }
        }
    }

    /// Stores a token, where only its owner can read it.
    pub fn set_token(&self, token: &str) -> Result<(), Error> {
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::Invalid(
                "that is not a token; `claude setup-token` prints one, as a single word".into(),
            ));
        }
        let _lock = self.lock()?;
        let write = || {
            let mut draft = tempfile::NamedTempFile::new_in(self.path())?;
            writeln!(draft, "{token}")?;
            draft.as_file().sync_all()?;
            Ok(draft.persist(self.token_path()).map(drop)?)
        };
        write().context("store the token")
    }

    /// Deletes the stored token, has running sandboxes forget it, and says whether there was one.
    pub fn clear_token(&self) -> Result<bool, Error> {
        match fs::remove_file(self.token_path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            outcome => outcome.context("delete the stored token")?,
        }
        let forget =
            |sandbox: &Sandbox| sandbox.ask::<()>(&Request::Forget(CLAUDE_TOKEN.into())).map(drop);
        self.list()?.iter().try_for_each(forget).map(|()| true)
    }
}
