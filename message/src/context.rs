//! An I/O error that says what was being done.

use std::fmt::{self, Display};
use std::io;

/// A call to the operating system has failed. It prints as "cannot ACTION: CAUSE".
#[derive(Debug)]
pub struct HostError {
    /// What was being done, such as "read /etc/hosts".
    pub action: String,
    /// What the system said.
    pub cause: io::Error,
}

impl Display for HostError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {}: {}", self.action, self.cause)
    }
}

impl std::error::Error for HostError {}

impl From<HostError> for io::Error {
    fn from(error: HostError) -> Self {
        io::Error::new(error.cause.kind(), error.to_string())
    }
}

/// Adds what was being done to a failed call.
pub trait Context<T> {
    /// `action` completes the sentence "cannot ...".
    fn context(self, action: impl Display) -> Result<T, HostError>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, action: impl Display) -> Result<T, HostError> {
        self.map_err(|cause| HostError { action: action.to_string(), cause: cause.into() })
    }
}
