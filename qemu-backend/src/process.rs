//! The QEMU process, which never outlives this one.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Stdio};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use clawk_machine::Exit;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

use crate::invocation::Invocation;

/// How much of QEMU's own complaints is kept.
const STDERR_LIMIT: u64 = 4096;

pub(crate) struct Process {
    child: Child,
    /// The console's and stderr's readers. The first is also QEMU's parent.
    threads: Option<(JoinHandle<()>, JoinHandle<String>)>,
}

impl Process {
    pub(crate) fn spawn(
        mut invocation: Invocation,
        mut console: Box<dyn Write + Send>,
    ) -> io::Result<Self> {
        let (mut log, serial) = UnixStream::pair()?;
        invocation.console(serial);
        let (mut complaints, stderr) = io::pipe()?;
        invocation.command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(stderr);
        let stderr_thread = thread::Builder::new().name("qemu-stderr".into()).spawn(move || {
            let mut text = Vec::new();
            let _ = complaints.by_ref().take(STDERR_LIMIT).read_to_end(&mut text);
            let _ = io::copy(&mut complaints, &mut io::sink());
            String::from_utf8_lossy(&text).trim().to_owned()
        })?;

        // The death signal is tied to the thread that forks, so that must be one which lasts.
        let (sender, receiver) = mpsc::channel();
        let console_thread =
            thread::Builder::new().name("qemu-console".into()).spawn(move || {
                let _ = sender.send(launch(invocation));
                let _ = io::copy(&mut log, &mut console);
            })?;
        let child = receiver.recv().map_err(io::Error::other)??;
        Ok(Self { child, threads: Some((console_thread, stderr_thread)) })
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn stop(&mut self) -> Exit {
        let Some((console, stderr)) = self.threads.take() else { return Exit::Stopped };
        let status = self.child.kill().and_then(|()| self.child.wait());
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
fn launch(Invocation { mut command, inherited }: Invocation) -> io::Result<Child> {
    let parent = getpid();
    let prepare = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() != Some(parent) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        Ok(inherited.iter().try_for_each(|fd| fcntl_setfd(fd, FdFlags::empty()))?)
    };
    // SAFETY: the closure only makes system calls, which is safe between fork and exec.
    unsafe { command.pre_exec(prepare) };
    // In a group of its own, QEMU does not get the Ctrl-C that is meant for an embedder.
    command.process_group(0).spawn()
}
