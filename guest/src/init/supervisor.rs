//! Init's one loop: the host's messages, channels' streams, and children that end.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{FromRawFd, OwnedFd};
use std::time::Instant;

use clawk_guest::framing;
use clawk_guest::protocol::{
    Answer, CHUNK, ChannelId, Event, FromGuest, Open, Question, Rearrangement, Refusal, Renewal,
    Request, SessionStatus, SessionTag, Spawn, TerminalSize, ToGuest, Usage,
};
use clawk_guest::replay::Replayer;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Signal, WaitOptions, wait};

use crate::init::channel::Channel;
use crate::init::free_pages::FreePages;
use crate::init::private::{Folders, Spawner};
use crate::init::sessions::{self, Ended, Tracked};
use crate::init::setup::{kernel, personalise, terminfo, trust};
use crate::init::sockets::{self, Listeners};
use crate::init::spawn::spawn;
use crate::init::usage;

/// How many of the host's changes are replayed before the channels get a turn.
const REPLAY_SLICE: u64 = 32;

pub struct Supervisor<'a> {
    control: &'a File,
    uid: u32,
    child_signals: File,
    /// The oldest first.
    channels: Vec<Channel>,
    ended: Ended,
    listeners: Listeners,
    replayer: Option<Replayer>,
    /// Starts the commands, if there are private folders.
    spawner: Option<Spawner>,
    changes_wait: bool,
    /// Bytes through connections.
    carried: u64,
    free_pages: FreePages,
}

/// Which of the supervisor's own descriptors have work.
#[derive(Default)]
struct Ready {
    message: bool,
    child: bool,
    connection: bool,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        control: &'a File,
        uid: u32,
        replayer: Option<Replayer>,
        private: Folders,
    ) -> io::Result<Self> {
        // First, so that the spawner's threads have the signal blocked too.
        let child_signals = child_signals()?;
        // Without a spawner, a private folder can still be emptied.
        let spawner = (!private.is_empty()).then(|| Spawner::start(private, uid).ok()).flatten();
        Ok(Self {
            control,
            uid,
            child_signals,
            spawner,
            channels: Vec::new(),
            ended: Ended::default(),
            listeners: Listeners::default(),
            replayer,
            changes_wait: false,
            carried: 0,
            free_pages: FreePages::default(),
        })
    }

    /// Returns when the host asks for a shutdown.
    pub fn run(mut self) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK];
        loop {
            let ready = self.wait()?;
            if ready.child {
                self.reap()?;
            }
            if ready.message {
                match framing::read(self.control)? {
                    ToGuest::Shutdown => return Ok(()),
                    message => self.handle(message)?,
                }
            }
            if ready.connection
                && let Some((id, socket)) = self.listeners.accept()
            {
                self.admit_socket(id, socket)?;
            }
            for channel in &mut self.channels {
                for event in channel.pump(&mut buffer) {
                    match &event {
                        Event::Output(_, data) if channel.is_connection() => {
                            self.carried += data.len() as u64
                        }
                        Event::Credit(len) if channel.is_connection() => {
                            self.carried += *len as u64
                        }
                        _ => {}
                    }
                    report(self.control, channel.id, event)?;
                }
                channel.retire(&mut self.ended);
            }
            self.channels.retain(|channel| !channel.is_over());
            self.changes_wait = self.changes_wait
                && self.replayer.as_ref().is_some_and(|replayer| replayer.replay(REPLAY_SLICE));
        }
    }

    fn handle(&mut self, message: ToGuest) -> io::Result<()> {
        match message {
            ToGuest::SharesChanged => self.changes_wait = true,
            ToGuest::Open(id, open) => self.open(id, open)?,
            ToGuest::Channel(id, request) => {
                match (self.channels.iter_mut().find(|channel| channel.id == Some(id)), request) {
                    (Some(channel), Request::Detach) => {
                        report(self.control, channel.detach(), Event::Detached)?
                    }
                    (Some(channel), request) => channel.handle(request),
                    (None, _) => {}
                }
            }
            ToGuest::Listen(path) => self.listeners.bind(path, self.uid),
            ToGuest::Trust(certificates) => {
                if let Err(error) = trust::install(&certificates) {
                    eprintln!("clawk-init: {error}");
                }
            }
            ToGuest::Clock(now) => kernel::set_clock(now)?,
            ToGuest::Ask(number, question) => self.answer(number, question)?,
            ToGuest::FreeSetAside => self.free_pages = FreePages::default(),
            ToGuest::Personalise(number, identity) => {
                let outcome = personalise(&identity, self.uid).map_err(|error| error.to_string());
                let answer = FromGuest::Answer(number, Answer::Personalised(outcome));
                framing::write(self.control, &answer)?;
            }
            ToGuest::MountDisk { .. }
            | ToGuest::Prepare(_)
            | ToGuest::Renew(_)
            | ToGuest::Proceed
            | ToGuest::Rearranged(..)
            | ToGuest::Restored(_)
            | ToGuest::Setup(_)
            | ToGuest::Shutdown => {
                return Err(io::Error::other("the host spoke out of turn"));
            }
        }
        Ok(())
    }

    fn answer(&mut self, number: u32, question: Question) -> io::Result<()> {
        let answer = match question {
            Question::Usage => {
                let sessions = self.channels.iter().filter_map(Channel::label).count();
                let kernels = usage::read();
                Answer::Usage(Usage {
                    traffic: kernels.traffic + self.carried,
                    sessions: sessions.try_into().unwrap_or(u32::MAX),
                    ..kernels
                })
            }
            Question::SetAside => Answer::SetAside(self.free_pages.extend()),
            Question::Listening => Answer::Listening(super::listening::read()),
            Question::Sessions => Answer::Sessions(self.sessions()),
            Question::Peek(key) => {
                let running = self.channels.iter_mut().find(|channel| channel.has_key(key));
                Answer::Peeked(running.map(Channel::text).or_else(|| self.ended.text(key)))
            }
            Question::SignalSession(key, number) => {
                self.ended.forget(key);
                let leader = self.channels.iter().find(|it| it.has_key(key)).and_then(Channel::pid);
                if let (Some(leader), Some(signal)) = (leader, Signal::from_named_raw(number)) {
                    sessions::signal_all(leader, signal);
                }
                Answer::Sessions(self.sessions())
            }
            Question::Quiesce => {
                self.free_pages = FreePages::default();
                rustix::fs::sync();
                Answer::Quiesced
            }
        };
        framing::write(self.control, &FromGuest::Answer(number, answer))?;
        if question != Question::Quiesce {
            return Ok(());
        }
        match framing::read(self.control)? {
            ToGuest::Restored(renewal) => self.resume(&renewal, &Rearrangement::default()),
            ToGuest::Rearranged(renewal, changes) => self.resume(&renewal, &changes),
            _ => Ok(()),
        }
    }

    fn sessions(&mut self) -> Vec<SessionStatus> {
        self.ended.statuses().chain(self.channels.iter_mut().filter_map(Channel::status)).collect()
    }

    fn resume(&mut self, renewal: &Renewal, changes: &Rearrangement) -> io::Result<()> {
        kernel::renew(renewal)?;
        for channel in &mut self.channels {
            if channel.id.is_some_and(|id| changes.kept_channels.contains(&id)) {
                channel.renew_credit();
            } else {
                channel.abandon();
            }
        }
        self.listeners.forget_waiting();
        self.changes_wait = true;
        super::setup::shares::rearrange(changes, self.uid);
        framing::write(self.control, &FromGuest::Ready)
    }

    fn open(&mut self, id: ChannelId, open: Open) -> io::Result<()> {
        match open {
            Open::Command(request) => self.start(id, request, false, None),
            Open::Job { mut spawn, terminfo } => {
                terminfo::provide(&mut spawn.env, terminfo, self.uid);
                self.start(id, spawn, true, None)
            }
            Open::Tagged { mut spawn, terminfo, tag } => {
                let is_job = spawn.terminal.is_some();
                if is_job {
                    terminfo::provide(&mut spawn.env, terminfo, self.uid);
                }
                self.start(id, spawn, is_job, Some(tag))
            }
            Open::SessionByKey { key, size } => {
                let is_it = |channel: &Channel| channel.has_key(key) && channel.label().is_some();
                self.attach(self.channels.iter().position(is_it), id, size)
            }
            Open::Session { label, take_over, size } => {
                self.attach(self.find_session(label.as_deref(), take_over), id, size)
            }
            Open::Port(port) => self.admit_socket(id, sockets::connect(port)),
            Open::Accept(path) => {
                self.listeners.enqueue(&path, id).or_else(|error| self.admit_socket(id, Err(error)))
            }
        }
    }

    fn start(
        &mut self,
        id: ChannelId,
        request: Spawn,
        is_job: bool,
        tag: Option<SessionTag>,
    ) -> io::Result<()> {
        self.changes_wait = self.replayer.as_ref().is_some_and(Replayer::settle);
        let process = match &self.spawner {
            Some(spawner) => spawner.spawn(request, is_job),
            None => spawn(request, is_job, self.uid),
        };
        let detaches = process.is_ok() && tag.as_ref().is_some_and(|tag| tag.starts_detached);
        let channel = process.map(|process| {
            let mut channel = Channel::to_process(id, process);
            channel.tracked = tag.map(Tracked::new);
            channel
        });
        self.admit(id, channel)?;
        match self.channels.last_mut() {
            Some(channel) if detaches => report(self.control, channel.detach(), Event::Detached),
            _ => Ok(()),
        }
    }

    /// A command that was started in the background is returned to only if it is an agent.
    fn find_session(&self, label: Option<&str>, take_over: bool) -> Option<usize> {
        let newest = |attached| {
            self.channels.iter().rposition(|channel| {
                let tag = channel.tracked.as_ref().map(|tracked| &tracked.tag);
                channel.id.is_some() == attached
                    && channel.label().is_some_and(|own| label.is_none_or(|label| label == own))
                    && tag.is_none_or(|tag| !tag.starts_detached || tag.runner.is_some())
            })
        };
        newest(false).or_else(|| newest(true).filter(|_| take_over))
    }

    fn attach(
        &mut self,
        index: Option<usize>,
        id: ChannelId,
        size: TerminalSize,
    ) -> io::Result<()> {
        let Some(index) = index else { return self.admit(id, Err(Refusal::NotFound)) };
        let mut session = self.channels.remove(index);
        report(self.control, session.detach(), Event::Detached)?;
        session.attach(id, size);
        self.admit(id, Ok(session))
    }

    fn admit_socket(&mut self, id: ChannelId, socket: io::Result<OwnedFd>) -> io::Result<()> {
        let channel = socket.and_then(|socket| Channel::to_socket(id, socket));
        self.admit(id, channel.map_err(|error| Refusal::Other(error.to_string())))
    }

    fn admit(&mut self, id: ChannelId, channel: Result<Channel, Refusal>) -> io::Result<()> {
        let opened = channel.map(|channel| self.channels.push(channel));
        report(self.control, Some(id), opened.map_or_else(Event::Refused, |()| Event::Started))
    }

    /// Sleeps until there is work.
    fn wait(&self) -> io::Result<Ready> {
        let mut fds = vec![
            PollFd::new(self.control, PollFlags::IN),
            PollFd::new(&self.child_signals, PollFlags::IN),
        ];
        fds.extend(self.listeners.interests());
        let own = fds.len();
        fds.extend(self.channels.iter().flat_map(Channel::interests));
        let deadlines = self.channels.iter().filter_map(Channel::deadline);
        let deadline = deadlines.chain(self.changes_wait.then(Instant::now)).min();
        let timeout = deadline
            .and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
        let is_ready = |fd: &PollFd<'_>| !fd.revents().is_empty();
        match poll(&mut fds, timeout.as_ref()) {
            Ok(_) => Ok(Ready {
                message: is_ready(&fds[0]),
                child: is_ready(&fds[1]),
                connection: fds[2..own].iter().any(is_ready),
            }),
            // Init's death would panic the kernel, so it outwaits a guest that is out of memory.
            Err(Errno::INTR | Errno::NOMEM) => Ok(Ready::default()),
            Err(error) => Err(error.into()),
        }
    }

    /// Collects every child that has ended, orphans included, and notes those that have stopped.
    fn reap(&mut self) -> io::Result<()> {
        self.child_signals.read_exact(&mut [0; size_of::<libc::signalfd_siginfo>()])?;
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            match self.channels.iter_mut().find(|channel| channel.pid() == Some(pid)) {
                Some(channel) if status.stopped() => channel.stopped(),
                Some(channel) => {
                    channel.exited(status.as_raw());
                    report(self.control, channel.id, Event::Exited(status.as_raw()))?;
                }
                None => {}
            }
        }
        Ok(())
    }
}

/// Nobody hears of a detached session.
fn report(control: &File, id: Option<ChannelId>, event: Event) -> io::Result<()> {
    id.map_or(Ok(()), |id| framing::write(control, &FromGuest::Channel(id, event)))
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
