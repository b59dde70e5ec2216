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

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, ExitCode, Stdio};
use std::sync::Mutex;
use std::{io, thread};

use clawk_api::{Caller, Error};
use clawk_message::Context;

pub(crate) use self::keeper::run_secret_command;
pub(crate) use self::launch::{Awake, Claim, Lease, Preparation};
use self::log::BoundedLog;
pub(crate) use self::messages::{BootInputs, FirstCommand, Launched, Term};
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
pub(crate) enum Role {
    Keeper,
    /// A keeper that waits for its launch with a VM that runs already.
    Standby,
    Worker,
    /// It does what a start has left for later, and exits.
    Background,
}

impl Role {
    fn argument(self) -> &'static str {
        match self {
            Role::Keeper => "__keeper",
            Role::Standby => "__standby",
            Role::Worker => "__worker",
            Role::Background => "__background",
        }
    }
}

/// See [`run_daemon_if_asked`](crate::run_daemon_if_asked).
///
/// # Safety
///
/// As there.
pub(crate) unsafe fn play_role(
    background: fn(Connection) -> Result<(), Error>,
) -> Option<ExitCode> {
    let argument = std::env::args_os().nth(1)?;
    let roles = [Role::Keeper, Role::Standby, Role::Worker, Role::Background];
    let role = roles.into_iter().find(|role| argument == role.argument())?;
    // SAFETY: the caller has opened nothing.
    unsafe { sys::close_inherited() };
    sys::name_process(c"clawk");
    let log = Mutex::new(BoundedLog::new(io::stderr()));
    tracing_subscriber::fmt().with_writer(log).with_target(false).init();
    let run = || {
        let parent =
            io::stdin().as_fd().try_clone_to_owned().context("reach the parent process")?;
        let parent = Connection::new(parent);
        if !matches!(role, Role::Worker) {
            // Leaves the terminal's session, and with it the reach of Ctrl-C and of a hang-up.
            rustix::process::setsid().map_err(io::Error::from).context("detach")?;
        }
        match role {
            Role::Keeper => keeper::run(parent),
            Role::Standby => keeper::stand_by(parent),
            // SAFETY: this process has no other thread yet.
            Role::Worker => unsafe { worker::run(parent) },
            Role::Background => background(parent),
        }
    };
    let outcome = run().inspect_err(|error| eprintln!("clawk: {error}"));
    Some(outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

/// Starts a process that this one may outlive, and so must not leave as a zombie.
pub(crate) fn spawn_detached(role: Role, caller: &Caller, log: Stdio) -> io::Result<Connection> {
    let (mut child, connection) = spawn(role, caller, log)?;
    thread::Builder::new().name("reaper".into()).spawn(move || child.wait())?;
    Ok(connection)
}

/// Those of the caller's variables that a daemon gets.
pub(crate) fn inherited(caller: &Caller) -> impl Iterator<Item = (&OsString, &OsString)> {
    caller.variables.iter().filter(|(name, _)| name.to_str().is_some_and(is_inherited))
}

fn spawn(role: Role, caller: &Caller, log: Stdio) -> io::Result<(Child, Connection)> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = sys::this_program()?;
    command
        .arg(role.argument())
        .env_clear()
        .envs(inherited(caller))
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
