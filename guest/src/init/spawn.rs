//! Starting a command's process, on pipes or on a terminal.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::fchown;
use std::os::unix::process::CommandExt;
use std::process::Command;

use clawk_guest::protocol::{Refusal, Spawn, TerminalSize};
use clawk_message::Context;
use rustix::io::ioctl_fionbio;
use rustix::process::{Gid, Pid, Uid, ioctl_tiocsctty, setsid};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{InputModes, OptionalActions, Winsize, tcgetattr, tcsetattr, tcsetwinsize};
use rustix::thread::{set_thread_gid, set_thread_groups, set_thread_uid};

use crate::init::job;
use crate::init::setup::accounts;

/// A process and init's ends of its streams, which never block.
pub struct Process {
    pub pid: Pid,
    pub stdin: File,
    pub stdout: File,
    pub stderr: Option<File>,
    pub terminal: Option<TerminalSize>,
    pub label: Option<String>,
    /// It can suspend itself.
    pub is_job: bool,
}

/// Both ends of one stream.
struct Ends {
    ours: File,
    theirs: OwnedFd,
}

impl Ends {
    /// Their end must be theirs, or they could not open `/dev/stdout` and the like.
    fn new(ours: impl Into<OwnedFd>, theirs: impl Into<OwnedFd>, uid: u32) -> io::Result<Self> {
        let channel = Self { ours: ours.into().into(), theirs: theirs.into() };
        ioctl_fionbio(&channel.ours, true)?;
        fchown(&channel.theirs, Some(uid), None)?;
        Ok(channel)
    }

    fn input(uid: u32) -> io::Result<Self> {
        io::pipe().and_then(|(reader, writer)| Self::new(writer, reader, uid))
    }

    fn output(uid: u32) -> io::Result<Self> {
        io::pipe().and_then(|(reader, writer)| Self::new(reader, writer, uid))
    }

    fn terminal(size: TerminalSize, uid: u32) -> io::Result<Self> {
        open_terminal(size).and_then(|(master, slave)| Self::new(master, slave, uid))
    }

    fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { ours: self.ours.try_clone()?, theirs: self.theirs.try_clone()? })
    }
}

/// Returns its master and its slave.
pub fn open_terminal(size: TerminalSize) -> io::Result<(File, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = File::from(openpt(flags)?);
    unlockpt(&master)?;
    resize(&master, size)?;
    let slave = ioctl_tiocgptpeer(&master, flags)?;
    let mut settings = tcgetattr(&slave)?;
    settings.input_modes |= InputModes::IUTF8;
    tcsetattr(&slave, OptionalActions::Now, &settings)?;
    Ok((master, slave))
}

pub fn resize(master: &File, size: TerminalSize) -> io::Result<()> {
    Ok(tcsetwinsize(
        master,
        Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 },
    )?)
}

pub fn spawn(request: Spawn, is_job: bool, user: u32) -> Result<Process, Refusal> {
    let uid = if request.root { 0 } else { user };
    let mut command = Command::new(&request.program);
    let (stdin, stdout, stderr) = prepare(&mut command, &request, is_job, uid)
        .map_err(|error| Refusal::Other(error.to_string()))?;
    // The supervisor reaps every child.
    let child = command.spawn().map_err(|error| match error.raw_os_error() {
        Some(libc::ENOENT) => Refusal::NotFound,
        Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE) | None => {
            Refusal::Other(error.to_string())
        }
        Some(_) => Refusal::NotExecutable(error.to_string()),
    })?;
    Ok(Process {
        pid: Pid::from_child(&child),
        stdin,
        stdout,
        stderr,
        terminal: request.terminal,
        label: request.label,
        is_job,
    })
}

/// Sets `command` up, and returns our ends of its streams.
fn prepare(
    command: &mut Command,
    request: &Spawn,
    is_job: bool,
    uid: u32,
) -> io::Result<(File, File, Option<File>)> {
    // Checked here, because after the fork it would look like a missing program.
    fs::read_dir(&request.directory)
        .context(format_args!("enter {}", request.directory.display()))?;
    command
        .args(&request.args)
        .env_clear()
        .envs(request.env.iter().cloned())
        .current_dir(&request.directory);

    let terminal = request
        .terminal
        .map(|size| Ends::terminal(size, uid))
        .transpose()
        .context("open a terminal")?;
    let (stdin, stdout) = match terminal {
        Some(terminal) => (terminal.try_clone()?, terminal),
        None => (Ends::input(uid)?, Ends::output(uid)?),
    };
    let stderr = if request.merge_stderr { stdout.try_clone()? } else { Ends::output(uid)? };
    command.stdin(stdin.theirs).stdout(stdout.theirs).stderr(stderr.theirs);

    let extra_groups = if request.root { Vec::new() } else { accounts::extra_groups() };
    let groups: Vec<Gid> =
        [uid].into_iter().chain(extra_groups).map(Gid::from_raw_unchecked).collect();
    lead_session(command, (uid, uid, groups), request.terminal.is_some(), is_job);
    Ok((stdin.ours, stdout.ours, (!request.merge_stderr).then_some(stderr.ours)))
}

/// Has `command` lead a session of its own, with this user, group and further groups.
pub fn lead_session(
    command: &mut Command,
    (uid, gid, groups): (u32, u32, Vec<Gid>),
    on_terminal: bool,
    is_job: bool,
) {
    let enter = move || {
        setsid()?;
        if on_terminal {
            ioctl_tiocsctty(rustix::stdio::stdin())?;
        }
        if is_job {
            job::allow_suspension();
        }
        unblock_signals();
        set_thread_groups(&groups)?;
        set_thread_gid(Gid::from_raw_unchecked(gid))?;
        Ok(set_thread_uid(Uid::from_raw_unchecked(uid))?)
    };
    // SAFETY: the closure only makes system calls, which is safe between fork and exec.
    unsafe { command.pre_exec(enter) };
}

fn unblock_signals() {
    // SAFETY: all zeroes is the empty set, and the old mask is not asked for.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut()) };
}
