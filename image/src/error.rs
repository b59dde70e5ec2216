//! The crate's one error type.

use std::io;
use std::path::{Path, PathBuf};

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an image or a kernel could not be had. Each message is complete, cause included.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The host lacks a program, or a file that a package provides.
    #[error("{program} is not installed: run `{install}`")]
    MissingProgram {
        /// What is missing.
        program: String,
        /// The command that installs it on this distribution.
        install: String,
    },
    /// A host program failed.
    #[error("{program} failed ({status}):\n{output}")]
    Program {
        /// Its name.
        program: String,
        /// How it ended.
        status: std::process::ExitStatus,
        /// The last lines that it printed.
        output: String,
    },
    /// The host is not set up for the job. The message says what to change.
    #[error("{0}")]
    Host(String),
    /// A file operation failed.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        /// What was tried, as a verb.
        action: &'static str,
        /// What it was tried on.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
    /// The text does not name an image or a kernel.
    #[error("invalid reference {reference:?}: {reason}")]
    InvalidReference {
        /// The text.
        reference: String,
        /// What is wrong with it.
        reason: &'static str,
    },
    /// The image is malformed, unsafe or too large.
    #[error("cannot use this image: {0}")]
    InvalidImage(String),
    /// The image is not built for this host's guests.
    #[error("the image has no build for {wanted}; it offers {}", offered.join(", "))]
    NoSuchPlatform {
        /// The platform that guests have, such as `linux/amd64`.
        wanted: String,
        /// The platforms that the image is built for.
        offered: Vec<String>,
    },
    /// Content differs from what its digest promises.
    #[error("the image is corrupt: {expected} has the digest {actual}; save or push it again")]
    DigestMismatch {
        /// The digest that the image states.
        expected: String,
        /// The digest of the content.
        actual: String,
    },
    /// The kernel is not one that a guest can boot.
    #[error("cannot use this kernel: {0}")]
    InvalidKernel(String),
    /// The `fast` kernel was asked for before it was built.
    #[error("the fast kernel is not built: run `clawk kernel build`, or use `--kernel stock`")]
    KernelNotBuilt,
    /// A server could not be reached, or did not deliver.
    #[error("cannot fetch {url}: {reason}")]
    Download {
        /// What was asked for.
        url: String,
        /// What went wrong.
        reason: String,
    },
    /// A folder does not hold an image or a kernel that this version can read.
    #[error("cannot use {}: {reason}", folder.display())]
    InvalidFolder {
        /// The folder.
        folder: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
}

/// Names the action and the path of a failed file operation.
pub(crate) trait At<T> {
    fn at(self, action: &'static str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, action: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.as_ref().to_owned(), cause })
    }
}

pub(crate) fn invalid_image(reason: impl ToString) -> Error {
    Error::InvalidImage(reason.to_string())
}
