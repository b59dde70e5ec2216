//! A running sandbox's two detached processes.
//!
//! The small **keeper** reads the record, listens for clients and on forwarded ports, holds the
//! user's credentials, and writes the logs. It stays while the VM hibernates.
//! The **worker** holds the VM, and so is the one that a
//! hostile guest talks to; it is told its settings, and is confined to its shares and the VM's files.
//!
//! Both are the front end's own binary, started again with a hidden argument. Their stdin is a connection
//! to their parent, and their stderr is the sandbox's log.
#![expect(
    clippy::disallowed_methods,
    reason = "these processes have their own streams and variables"
)]

mod keeper;
mod launch;
mod log;
mod lookup;
mod messages;
mod worker;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, ExitCode, Stdio};
use std::sync::Mutex;

use clawk_api::Caller;
use clawk_message::Context;

pub(crate) use self::launch::Lease;
use self::log::BoundedLog;
pub(crate) use self::messages::BootInputs;
use crate::client::Connection;
use crate::sys;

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

#[derive(Clone, Copy)]
enum Role {
    Keeper,
    Worker,
}

impl Role {
    fn argument(self) -> &'static str {
        match self {
            Role::Keeper => "__keeper",
            Role::Worker => "__worker",
        }
    }
}

/// If this process was started as part of a daemon, plays that part and returns the status to exit
/// with. The process must then exit, since threads are left behind.
///
/// # Safety
///
/// This must be the first thing that the process does: a daemon closes inherited descriptors.
pub unsafe fn run_daemon_if_asked() -> Option<ExitCode> {
    let argument = std::env::args_os().nth(1)?;
    let role = [Role::Keeper, Role::Worker].into_iter().find(|role| argument == role.argument())?;
    // SAFETY: the caller has opened nothing.
    unsafe { sys::close_inherited() };
    sys::name_process(c"clawk");
    let log = Mutex::new(BoundedLog::new(io::stderr()));
    tracing_subscriber::fmt().with_writer(log).with_target(false).init();
    let run = || {
        let parent =
            io::stdin().as_fd().try_clone_to_owned().context("reach the parent process")?;
        match role {
            Role::Keeper => keeper::run(Connection::new(parent)),
            Role::Worker => worker::run(Connection::new(parent)),
        }
    };
    let outcome = run().inspect_err(|error| eprintln!("clawk: {error}"));
    Some(outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

/// `temporary` is where it makes temporary files, if that is not where we do.
fn spawn(
    role: Role,
    caller: &Caller,
    log: Stdio,
    temporary: Option<&Path>,
) -> io::Result<(Child, Connection)> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = sys::this_program()?;
    command
        .arg(role.argument())
        .env_clear()
        .envs(caller.variables.iter().filter(|(name, _)| name.to_str().is_some_and(is_inherited)))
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
