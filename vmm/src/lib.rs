//! Boots a disposable Linux microVM inside your process, and runs commands in it.
//!
//! ```no_run
//! use clawk_vmm::Vm;
//!
//! let vm = Vm::builder().share(".", "/src").allow("github.com").boot()?;
//! let output = vm.command("make").arg("test").current_dir("/src").output()?;
//! assert!(output.status.success());
//! # Ok::<(), clawk_vmm::Error>(())
//! ```
//!
//! The guest sees nothing of the host but the folders that you share, and reaches only the hosts
//! that you allow. Commands run as the user `agent`, who has your uid and passwordless `sudo`.
//! The first boot fetches a kernel and an image into the [`Cache`].
//!
//! # What it does to your process
//!
//! Every call blocks, and needs no async runtime and no daemon. A [`Vm`] owns a thread for each
//! vCPU and each device, and ends them all when it is dropped. The crate never exits the process,
//! never prints, and installs no signal handler. It does send `SIGURG` to its own vCPU threads,
//! which keep it blocked. With [`Provider::Qemu`] it also has one child process.
//! [`Builder::confine`] puts those threads, and that process, under seccomp and Landlock.
//!
//! # Features
//!
//! Both are on by default.
//!
//! - `registry` pulls images from registries, and downloads kernels. Without it, those must be
//!   files, or be in the cache already.
//! - `broker` adds `Builder::secret` and `Builder::ssh_agent`.

mod advance;
mod boot;
mod builder;
mod confine;
mod connection;
mod console;
mod control;
mod credentials;
pub mod dns;
mod error;
mod file;
mod fork;
mod forward;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;
mod initramfs;
mod installer;
mod locale;
mod network;
mod pool;
mod process;
mod provider;
mod reclaim;
#[cfg(feature = "broker")]
mod secrets;
mod share;
mod size;
mod snapshot;
mod sys;
mod tool;
mod trust;
pub mod undo;
mod usage;
mod vm;

pub use builder::Builder;
#[cfg(feature = "broker")]
pub use clawk_broker::{Error as CredentialError, Keys, Outcome, Purpose, Signature, SshAgent};
pub use clawk_image::{Cache, Error as ImageError, Image, ImageRef, Kernel, KernelRef, Progress};
pub use clawk_netstack::{
    BlocklistError, BlocklistSummary, Cause, Decision, Denial, Event, FlowId, FlowInfo,
    Intercepted, Layer, Policy, Protocol, Rule, RuleError,
};
pub use connection::GuestStream;
#[doc(hidden)]
pub use control::Handover;
pub use credentials::CredentialProxy;
pub use error::Error;
pub use file::GuestFile;
pub use forward::Listening;
pub use pool::Pool;
pub use process::{Attach, Child, ChildOutput, ChildStdin, Command, Remote, Signal, Stdio};
pub use provider::{Provider, Selection};
pub use share::Share;
pub use size::ByteSize;
#[doc(hidden)]
pub use snapshot::relabel_snapshot;
pub use trust::{host_certificate_problems, host_certificates};
pub use usage::Usage;
pub use vm::{BootTimes, Start, Vm};
