//! Errors that say what was being done, since the user sees nothing else of init.

use std::fmt::Display;
use std::io;

pub trait Context<T> {
    /// `action` completes the sentence "cannot ...".
    fn context(self, action: impl Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, action: impl Display) -> io::Result<T> {
        self.map_err(|error| {
            let error = error.into();
            io::Error::new(error.kind(), format!("cannot {action}: {error}"))
        })
    }
}
