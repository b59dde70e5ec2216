//! A running sandbox's two detached processes.
//!
//! The small **keeper** reads the record, listens for clients and on forwarded ports, holds the
//! user's credentials, and writes the logs. It stays while the VM hibernates.
//! The **worker** holds the VM, and so is the one that a
//! hostile guest talks to; it is told its settings, and is confined to its shares and the VM's files.
//!
//! Both are the `clawk` binary, started again with a hidden argument. Their stdin is a connection
//! to their parent, and their stderr is the sandbox's log.

mod keeper;
mod log;
mod lookup;
pub(crate) mod messages;
mod worker;

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Stdio};

pub use self::log::BoundedLog;
use crate::error::Context;
use crate::wire::Connection;
use crate::{Error, sys};

/// The variables that both inherit, in either case, and the starts of such names. A client's others
/// may hold its secrets.
const INHERITED: [&str; 18] = [
    "PATH",
    "HOME",
    "TMPDIR",
    "XDG_",
    "CLAWK_",
    "RUST_",
    "LANG",
    "LC_ALL",
    "TZ",
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_SYSTEM",
    "SSL_CERT_",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "RES_OPTIONS",
    "LOCALDOMAIN",
    "LD_LIBRARY_PATH",
];

/// One of the two processes.
#[derive(Clone, Copy, Debug)]
pub enum Role {
    /// The keeper.
    Keeper,
    /// The worker.
    Worker,
}

impl Role {
    fn argument(self) -> &'static str {
        match self {
            Role::Keeper => "__keeper",
            Role::Worker => "__worker",
        }
    }

    /// The role that a program's first argument asks for, if any.
    pub fn of(argument: &OsStr) -> Option<Self> {
        [Role::Keeper, Role::Worker].into_iter().find(|role| argument == role.argument())
    }

    /// Plays the role. The process must exit when this returns, since threads are left behind.
    ///
    /// # Safety
    ///
    /// This must be the first thing that the process does: it closes inherited descriptors.
    pub unsafe fn play(self) -> Result<(), Error> {
        // SAFETY: the caller has opened nothing.
        unsafe { sys::close_inherited() };
        sys::name_process(c"clawk");
        let parent = io::stdin()
            .as_fd()
            .try_clone_to_owned()
            .map(Connection::new)
            .context("reach the parent process")?;
        match self {
            Role::Keeper => keeper::run(parent),
            Role::Worker => worker::run(parent),
        }
    }
}

/// `temporary` is where it makes temporary files, if that is not where we do.
pub(crate) fn spawn(
    role: Role,
    log: Stdio,
    temporary: Option<&Path>,
) -> io::Result<(Child, Connection)> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = sys::this_program()?;
    command
        .arg(role.argument())
        .env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_inherited)))
        .envs(temporary.map(|folder| ("TMPDIR", folder)))
        .current_dir("/")
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .stderr(log);
    Ok((command.spawn()?, Connection::new(ours)))
}

fn is_inherited(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    INHERITED.iter().any(|&kept| name == kept || (kept.ends_with('_') && name.starts_with(kept)))
}
