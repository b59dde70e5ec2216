//! Init's one loop: the host's messages, commands' streams, and children that end.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::FromRawFd;
use std::time::Instant;

use clawk_guest::framing;
use clawk_guest::protocol::{CHUNK, CommandEvent, CommandId, FromGuest, ToGuest};
use clawk_guest::replay::Replayer;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{WaitOptions, wait};

use crate::command::Command;
use crate::spawn::spawn;

/// How many of the host's changes are replayed before the commands' streams get a turn.
const REPLAY_SLICE: u64 = 32;

pub struct Supervisor<'a> {
    control: &'a File,
    uid: u32,
    child_signals: File,
    commands: BTreeMap<CommandId, Command>,
    replayer: Option<Replayer>,
    changes_wait: bool,
}

impl<'a> Supervisor<'a> {
    pub fn new(control: &'a File, uid: u32, replayer: Option<Replayer>) -> io::Result<Self> {
        Ok(Self {
            control,
            uid,
            child_signals: child_signals()?,
            commands: BTreeMap::new(),
            replayer,
            changes_wait: false,
        })
    }

    /// Returns when the host asks for a shutdown.
    pub fn run(mut self) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK];
        loop {
            let (message_waits, child_ended) = self.wait()?;
            if child_ended {
                self.reap()?;
            }
            if message_waits {
                match framing::read(self.control)? {
                    ToGuest::SharesChanged => self.changes_wait = true,
                    ToGuest::Spawn(id, request) => {
                        self.changes_wait = self.replayer.as_ref().is_some_and(Replayer::settle);
                        let started = spawn(request, self.uid)
                            .map(|process| self.commands.insert(id, Command::new(process)));
                        report(
                            self.control,
                            id,
                            started.map_or_else(CommandEvent::Refused, |_| CommandEvent::Started),
                        )?;
                    }
                    ToGuest::Command(id, request) => {
                        if let Some(command) = self.commands.get_mut(&id) {
                            command.handle(request);
                        }
                    }
                    ToGuest::Shutdown => return Ok(()),
                    ToGuest::Setup(_) => {
                        return Err(io::Error::other("the host sent a second set-up"));
                    }
                }
            }
            for (&id, command) in &mut self.commands {
                command
                    .pump(&mut buffer)
                    .into_iter()
                    .try_for_each(|event| report(self.control, id, event))?;
            }
            self.commands.retain(|_, command| !command.is_over());
            self.changes_wait = self.changes_wait
                && self.replayer.as_ref().is_some_and(|replayer| replayer.replay(REPLAY_SLICE));
        }
    }

    /// Sleeps until there is work, and says whether the control stream and the children have any.
    fn wait(&self) -> io::Result<(bool, bool)> {
        let mut fds = vec![
            PollFd::new(self.control, PollFlags::IN),
            PollFd::new(&self.child_signals, PollFlags::IN),
        ];
        fds.extend(self.commands.values().flat_map(Command::interests));
        let deadlines = self.commands.values().filter_map(Command::deadline);
        let deadline = deadlines.chain(self.changes_wait.then(Instant::now)).min();
        let timeout = deadline
            .and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
        match poll(&mut fds, timeout.as_ref()) {
            Ok(_) => Ok((!fds[0].revents().is_empty(), !fds[1].revents().is_empty())),
            // Init's death would panic the kernel, so it outwaits a guest that is out of memory.
            Err(Errno::INTR | Errno::NOMEM) => Ok((false, false)),
            Err(error) => Err(error.into()),
        }
    }

    /// Collects every child that has ended, orphans included.
    fn reap(&mut self) -> io::Result<()> {
        self.child_signals.read_exact(&mut [0; size_of::<libc::signalfd_siginfo>()])?;
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if let Some((&id, command)) =
                self.commands.iter_mut().find(|(_, command)| command.pid() == Some(pid))
            {
                command.exited();
                report(self.control, id, CommandEvent::Exited(status.as_raw()))?;
            }
        }
        Ok(())
    }
}

fn report(control: &File, id: CommandId, event: CommandEvent) -> io::Result<()> {
    framing::write(control, &FromGuest::Command(id, event))
}

/// Blocks SIGCHLD, and returns a descriptor that is readable while it is pending.
fn child_signals() -> io::Result<File> {
    // SAFETY: all zeroes is the empty set, each call gets a valid pointer to it, and the
    // descriptor is ours alone.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigaddset(&raw mut set, libc::SIGCHLD);
        libc::sigprocmask(libc::SIG_BLOCK, &raw const set, std::ptr::null_mut());
        match libc::signalfd(-1, &raw const set, libc::SFD_CLOEXEC) {
            -1 => Err(io::Error::last_os_error()),
            fd => Ok(File::from_raw_fd(fd)),
        }
    }
}
