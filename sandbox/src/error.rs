//! The crate's one error type.

use std::io;
use std::path::PathBuf;

use crate::SandboxName;

/// What went wrong. The text gives the cause and, where there is one, the fix.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Something that the user gave cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// No sandbox has this name.
    #[error("there is no sandbox named {0}; `clawk list` shows those that exist")]
    NoSuchSandbox(SandboxName),
    /// A stored file cannot be understood.
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// What is wrong with it, and what to do.
        cause: String,
    },
    /// The VM did not come up.
    #[error("{0}")]
    Boot(String),
    /// The guest has no such program.
    #[error("{0}")]
    CommandNotFound(String),
    /// The guest has the program, but cannot run it.
    #[error("{0}")]
    CommandNotExecutable(String),
    /// The VM is up, but one of its hooks failed.
    #[error("{0}")]
    Hook(String),
    /// The daemon refused, or does not answer.
    #[error("{0}")]
    Daemon(String),
    /// The VM stopped under a command.
    #[error("the sandbox stopped while the command was running; `clawk logs` may say why")]
    Stopped,
    /// An error from the VMM.
    #[error(transparent)]
    Vm(#[from] clawk_vmm::Error),
    /// An image or a kernel could not be had.
    #[error(transparent)]
    Image(#[from] clawk_vmm::ImageError),
    /// A call to the host failed.
    #[error("cannot {action}: {cause}{}", way_out(cause))]
    Host {
        /// What was being done.
        action: String,
        /// What the host said.
        cause: io::Error,
    },
}

fn way_out(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::StorageFull => {
            "; `clawk system df` shows what takes room, and `clawk checkpoint --forget` frees that of the checkpoints"
        }
        _ => "",
    }
}

pub(crate) trait Context<T> {
    /// `action` completes the sentence "cannot ...".
    fn context(self, action: impl ToString) -> Result<T, Error>;
}

impl<T> Context<T> for io::Result<T> {
    fn context(self, action: impl ToString) -> Result<T, Error> {
        self.map_err(|cause| Error::Host { action: action.to_string(), cause })
    }
}
