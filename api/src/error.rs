//! The one error type above the VMM.

use std::fmt::{self, Display};
use std::io;

use clawk_message::HostError;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in a form that a program can rely on. `docs/errors.md` describes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Code {
    Usage,
    InvalidArgument,
    InvalidConfig,
    NoSuchSandbox,
    NotFound,
    AlreadyExists,
    NotRunning,
    WrongState,
    Conflict,
    UnsafePath,
    LimitExceeded,
    ApprovalRequired,
    Declined,
    Cancelled,
    TimedOut,
    CommandNotFound,
    CommandNotExecutable,
    CommandFailed,
    SandboxStopped,
    BootFailed,
    HookFailed,
    DaemonFailed,
    GitFailed,
    DownloadFailed,
    InvalidImage,
    Unsupported,
    UnreadableData,
    DiskFull,
    HostError,
    PartialFailure,
    Unauthorized,
    Forbidden,
    Unreachable,
}

/// A failure, with its cause and, where there is one, its fix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Error {
    pub code: Code,
    /// What failed, and why.
    pub message: String,
    /// What to do about it. One that starts with a capital is printed on a line of its own.
    pub hint: Option<String>,
}

impl Error {
    pub fn new(code: Code, message: impl Display) -> Self {
        Self { code, message: message.to_string(), hint: None }
    }

    #[must_use]
    pub fn hint(self, hint: impl Display) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    pub fn no_such_sandbox(name: impl Display) -> Self {
        Self::new(Code::NoSuchSandbox, format_args!("there is no sandbox named {name}"))
            .hint("`clawk list` shows those that exist")
    }

    /// The VM has stopped under a command.
    pub fn stopped() -> Self {
        Self::new(Code::SandboxStopped, "the sandbox stopped while the command was running")
            .hint("`clawk logs` may say why")
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let message = &self.message;
        match &self.hint {
            None => f.write_str(message),
            Some(hint) if hint.starts_with(char::is_uppercase) => write!(f, "{message}\n{hint}"),
            Some(hint) => write!(f, "{message}; {hint}"),
        }
    }
}

impl std::error::Error for Error {}

impl From<HostError> for Error {
    fn from(error: HostError) -> Self {
        if error.cause.kind() != io::ErrorKind::StorageFull {
            return Self::new(Code::HostError, error);
        }
        Self::new(Code::DiskFull, error).hint(
            "`clawk system df` shows what takes room, and `clawk checkpoint --forget` frees that of the checkpoints",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_exactly_the_codes() {
        let rows = include_str!("../../docs/errors.md").lines();
        let listed = rows.filter_map(|row| row.strip_prefix("| `")?.split('`').next());
        let listed = listed.map(|name| serde_json::from_value::<Code>(name.into()).unwrap() as u8);
        assert!(listed.eq(0..=Code::Unreachable as u8));
    }
}
