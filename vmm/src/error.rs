//! The crate's one error type.

use std::io;

use clawk_message::HostError;

const FALLBACK: &str = "\nThis host's KVM may be at fault. To fall back to QEMU's slower emulator, run \
    `export CLAWK_PROVIDER=qemu` and try again.\nPlease report it, with the output of \
    `clawk doctor --deep --provider kvm`.";

/// What went wrong. The text gives the cause and, where there is one, the fix.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// The image or the kernel could not be had, or a program that the host needs is missing.
    #[error(transparent)]
    Image(#[from] clawk_image::Error),
    /// A secret cannot be used.
    #[cfg(feature = "broker")]
    #[error(transparent)]
    Credential(#[from] clawk_broker::Error),
    /// The provider does not work on this host.
    #[error("{0}")]
    Provider(String),
    /// The guest did not come up.
    #[error("the VM did not boot: {reason}{}{}", quote(console), if *may_be_kvm { FALLBACK } else { "" })]
    #[non_exhaustive]
    Boot {
        /// Why not.
        reason: String,
        /// The end of its console, as printable ASCII.
        console: String,
        /// Its kernel did not come up on KVM, so [`Provider::Qemu`](crate::Provider::Qemu) may work.
        may_be_kvm: bool,
    },
    /// A snapshot cannot be taken, or used.
    #[error("{0}")]
    Snapshot(String),
    /// The guest has no such program.
    #[error("{0}: command not found")]
    NotFound(String),
    /// The guest has the program, but cannot run it.
    #[error("{0}")]
    NotExecutable(String),
    /// The guest could not start a process, through no fault of the program's.
    #[error("the guest cannot start the command: {0}")]
    Spawn(String),
    /// The command was [detached](crate::Remote::detach), or taken over by another
    /// [`Vm::attach`](crate::Vm::attach), or its VM has hibernated. It has not ended.
    #[error("the command was detached, and runs on")]
    Detached,
    /// The VM is no longer running.
    #[error("the VM has stopped")]
    Stopped,
    /// The guest's init has not answered in time.
    #[error("the guest does not answer")]
    Silent,
    /// A call to the host failed.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    Host {
        /// What was being done.
        action: String,
        /// What the host said.
        cause: io::Error,
    },
}

fn quote(console: &str) -> String {
    if console.is_empty() {
        return "\nIts console is empty.".into();
    }
    console.lines().fold("\nThe end of its console:".into(), |text, line| text + "\n  | " + line)
}

impl From<clawk_machine::Error> for Error {
    fn from(error: clawk_machine::Error) -> Self {
        match error {
            clawk_machine::Error::Host(error) => error.into(),
            clawk_machine::Error::State(_) | clawk_machine::Error::Device(_) => {
                Error::Snapshot(error.to_string())
            }
            other => Error::Invalid(other.to_string()),
        }
    }
}

impl From<HostError> for Error {
    fn from(HostError { action, cause }: HostError) -> Self {
        Error::Host { action, cause }
    }
}
