//! The QEMU process, which never outlives this one.

use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Stdio};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use clawk_jail::{Cell, Jail, Needs, needs};
use clawk_machine::Exit;
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{
    Pid, PidfdFlags, Signal, getpid, getppid, pidfd_open, pidfd_send_signal,
    set_parent_process_death_signal,
};

use crate::invocation::Invocation;

/// How much of QEMU's own complaints is kept.
const STDERR_LIMIT: u64 = 4096;
/// There is no network among them.
const NEEDS: &Needs = needs!(Emulate, Files, Threads, Descriptors);

pub(crate) struct Process {
    child: Child,
    /// A confined thread may signal no process by its number.
    handle: OwnedFd,
    /// The console's and stderr's readers. The first is also QEMU's parent.
    threads: Option<(JoinHandle<()>, JoinHandle<String>)>,
}

impl Process {
    pub(crate) fn spawn(
        mut invocation: Invocation,
        mut console: Box<dyn Write + Send>,
        jail: &Jail,
    ) -> io::Result<Self> {
        let (mut log, serial) = UnixStream::pair()?;
        invocation.console(serial);
        let (mut complaints, stderr) = io::pipe()?;
        invocation.command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(stderr);
        let stderr_thread = jail.spawn("qemu-stderr", needs!(), move || {
            let mut text = Vec::new();
            let _ = complaints.by_ref().take(STDERR_LIMIT).read_to_end(&mut text);
            let _ = io::copy(&mut complaints, &mut io::sink());
            String::from_utf8_lossy(&text).trim().to_owned()
        })?;

        // The death signal is tied to the thread that forks, so that must be one which lasts.
        let (sender, receiver) = mpsc::channel();
        let qemus = if jail.confines() { Jail::new(&invocation.paths)? } else { Jail::default() };
        let qemus = qemus.cell(NEEDS);
        let own = jail.cell(needs!());
        let console_thread =
            thread::Builder::new().name("qemu-console".into()).spawn(move || {
                // A failure leaves QEMU to the death signal.
                let launched = launch(invocation, qemus).and_then(|child| {
                    let handle = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
                    own.enter().map(|()| (child, handle))
                });
                let is_running = launched.is_ok();
                if sender.send(launched).is_ok() && is_running {
                    let _ = io::copy(&mut log, &mut console);
                }
            })?;
        let (child, handle) = receiver.recv().map_err(io::Error::other)??;
        Ok(Self { child, handle, threads: Some((console_thread, stderr_thread)) })
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn stop(&mut self) -> Exit {
        let Some((console, stderr)) = self.threads.take() else { return Exit::Stopped };
        let status = match pidfd_send_signal(&self.handle, Signal::KILL) {
            Ok(()) | Err(Errno::SRCH) => self.child.wait(),
            Err(error) => Err(error.into()),
        };
        let _ = console.join();
        let complaints = stderr.join().unwrap_or_default();
        match status {
            Ok(status) if status.success() => Exit::Halted,
            Ok(status)
                if status.signal() == Some(Signal::KILL.as_raw()) && complaints.is_empty() =>
            {
                Exit::Stopped
            }
            Ok(status) => Exit::Failed(format!("QEMU ended ({status}): {complaints}")),
            Err(error) => Exit::Failed(format!("cannot stop QEMU: {error}")),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Consumes `invocation`, which closes our copies of what QEMU inherits.
fn launch(Invocation { mut command, inherited, .. }: Invocation, cell: Cell) -> io::Result<Child> {
    let parent = getpid();
    let prepare = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() != Some(parent) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        inherited.iter().try_for_each(|fd| fcntl_setfd(fd, FdFlags::empty()))?;
        cell.enter()
    };
    // SAFETY: the closure only makes system calls, which is safe between fork and exec.
    unsafe { command.pre_exec(prepare) };
    // In a group of its own, QEMU does not get the Ctrl-C that is meant for an embedder.
    command.process_group(0).spawn()
}
