//! The errors of the crates below, with the codes that they have above.

use std::io;

use clawk_api::{Code, Error};
use clawk_message::HostError;
use clawk_vmm::{Error as VmError, ImageError};

pub(crate) fn vm_error(error: impl Into<VmError>) -> Error {
    let error = error.into();
    let code = match error {
        VmError::Host { action, cause, .. } => return HostError { action, cause }.into(),
        VmError::Image(ref error) => image_code(error),
        VmError::Invalid(_) | VmError::Credential(_) => Code::InvalidArgument,
        VmError::Provider(_) => Code::Unsupported,
        VmError::Boot { .. } => Code::BootFailed,
        VmError::NotFound(_) => Code::CommandNotFound,
        VmError::NotExecutable(_) => Code::CommandNotExecutable,
        VmError::Stopped => Code::SandboxStopped,
        _ => Code::DaemonFailed,
    };
    Error::new(code, error)
}

fn image_code(error: &ImageError) -> Code {
    match error {
        ImageError::Io { cause, .. } if cause.kind() == io::ErrorKind::StorageFull => {
            Code::DiskFull
        }
        ImageError::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound => Code::NotFound,
        ImageError::Io { .. } | ImageError::Host(_) | ImageError::Program { .. } => Code::HostError,
        ImageError::MissingProgram { .. } => Code::Unsupported,
        ImageError::InvalidReference { .. } => Code::InvalidArgument,
        ImageError::KernelNotBuilt => Code::NotFound,
        ImageError::Download { .. } => Code::DownloadFailed,
        _ => Code::InvalidImage,
    }
}

/// What the daemon has said of a request that failed.
pub(crate) fn daemon_error(message: String) -> Error {
    Error::new(Code::DaemonFailed, message)
}
