//! A running command or an open connection: its input, its outputs and its end.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::time::Instant;

use clawk_guest::protocol::{
    Activity, ChannelId, Event, Request, SessionStatus, Stream, TerminalSize,
};
use rustix::event::{PollFd, PollFlags};
use rustix::net::{Shutdown, shutdown};
use rustix::process::{Pid, Signal, kill_process_group};
use rustix::termios::tcgetpgrp;

use crate::init::output::Output;
use crate::init::screen::Screen;
use crate::init::sessions::{self, Ended, Tracked};
use crate::init::spawn::{Process, resize};

enum Kind {
    Pipes,
    Terminal,
    /// A terminal that can outlast its channel.
    Session {
        label: String,
        screen: Box<Screen>,
    },
    Connection,
}

/// Where a command that can suspend itself stands.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Job {
    Running,
    /// It has stopped, and the host hears of that after its output.
    Suspending,
    Suspended,
    /// The host has stopped it.
    Held,
}

pub struct Channel {
    /// What the host calls it. A detached session has none.
    pub id: Option<ChannelId>,
    kind: Kind,
    /// Gone once the process is reaped, since the number may then be reused.
    pid: Option<Pid>,
    stdin: Option<File>,
    /// Input that the process has yet to take. The host's window bounds it.
    backlog: VecDeque<u8>,
    input_ended: bool,
    outputs: [Output; 2],
    job: Option<Job>,
    pub tracked: Option<Tracked>,
}

impl Channel {
    fn new(id: ChannelId, kind: Kind, stdin: File, stdout: File, stderr: Option<File>) -> Self {
        Self {
            id: Some(id),
            kind,
            pid: None,
            job: None,
            tracked: None,
            stdin: Some(stdin),
            backlog: VecDeque::new(),
            input_ended: false,
            outputs: [
                Output::new(Stream::Stdout, Some(stdout)),
                Output::new(Stream::Stderr, stderr),
            ],
        }
    }

    pub fn to_process(id: ChannelId, process: Process) -> Self {
        let Process { pid, stdin, stdout, stderr, terminal, label, is_job } = process;
        let kind = match (terminal, label) {
            (Some(size), Some(label)) => Kind::Session { label, screen: Screen::new(size).into() },
            (Some(_), None) => Kind::Terminal,
            (None, _) => Kind::Pipes,
        };
        let job = is_job.then_some(Job::Running);
        Self { pid: Some(pid), job, ..Self::new(id, kind, stdin, stdout, stderr) }
    }

    pub fn to_socket(id: ChannelId, socket: OwnedFd) -> io::Result<Self> {
        Ok(Self::new(id, Kind::Connection, socket.try_clone()?.into(), socket.into(), None))
    }

    /// The label of a session whose command still runs.
    pub fn label(&self) -> Option<&str> {
        match &self.kind {
            Kind::Session { label, .. } if self.pid.is_some() && self.stdin.is_some() => {
                Some(label)
            }
            _ => None,
        }
    }

    /// Leaves a session without a channel, and returns the id that it had.
    pub fn detach(&mut self) -> Option<ChannelId> {
        self.label()?;
        self.backlog.clear();
        self.outputs.iter_mut().for_each(|output| output.restart(Vec::new()));
        self.id.take()
    }

    /// The host has forgotten this channel. A command runs on, and a connection ends.
    pub fn abandon(&mut self) {
        if self.detach().is_some() || self.id.take().is_none() {
            return;
        }
        self.end_input();
        let is_connection = self.is_connection();
        self.outputs.iter_mut().for_each(if is_connection {
            Output::close
        } else {
            Output::discard
        });
    }

    /// Another process of the host goes on with this channel, and has none of its output yet.
    pub fn renew_credit(&mut self) {
        self.outputs.iter_mut().for_each(Output::renew_credit);
    }

    pub fn is_connection(&self) -> bool {
        matches!(self.kind, Kind::Connection)
    }

    /// Gives a detached session a new channel, which begins with its screen.
    pub fn attach(&mut self, id: ChannelId, size: TerminalSize) {
        self.id = Some(id);
        self.handle(Request::Resize(size));
        if let Kind::Session { screen, .. } = &mut self.kind {
            self.outputs[0].restart(screen.redraw());
            self.outputs[1].restart(Vec::new());
        }
        // One that runs must not get this: it would draw itself anew, below its cursor.
        if matches!(self.job, Some(Job::Suspending | Job::Suspended)) {
            self.handle(Request::Signal(Signal::CONT.as_raw()));
        }
        // A program that set modes which the screen does not know may set them again.
        if let Some(group) = self.outputs[0].source().and_then(|master| tcgetpgrp(master).ok()) {
            let _ = kill_process_group(group, Signal::WINCH);
        }
    }

    pub fn has_key(&self, key: u64) -> bool {
        self.tracked.as_ref().is_some_and(|tracked| tracked.tag.key == key)
    }

    /// Its entry in the list of sessions, if it has one.
    pub fn status(&mut self) -> Option<SessionStatus> {
        let tracked = self.tracked.as_ref()?;
        let waits = match (&mut self.kind, self.outputs[0].source()) {
            (Kind::Session { screen, .. }, Some(master)) => {
                self.job == Some(Job::Suspended) || tracked.waits(screen, master)
            }
            _ => false,
        };
        Some(SessionStatus {
            tag: tracked.tag.clone(),
            activity: if waits { Activity::Waiting } else { Activity::Working },
            is_attached: self.id.is_some(),
        })
    }

    /// The end of what it has shown.
    pub fn text(&mut self) -> String {
        sessions::end_of(match &mut self.kind {
            Kind::Session { screen, .. } => screen.text(),
            _ => self.tracked.as_ref().map(Tracked::tail).unwrap_or_default(),
        })
    }

    /// Moves its entry to `ended`, once it has exited and all its output has been read.
    pub fn retire(&mut self, ended: &mut Ended) {
        let wait_status = self.tracked.as_ref().and_then(|tracked| tracked.wait_status);
        if let Some(wait_status) = wait_status
            && self.outputs.iter().all(Output::has_ended)
        {
            let text = self.text();
            if let Some(tracked) = self.tracked.take().filter(|tracked| tracked.tag.is_lasting) {
                ended.add(tracked.tag, wait_status, text);
            }
        }
    }

    pub fn pid(&self) -> Option<Pid> {
        self.pid
    }

    pub fn handle(&mut self, request: Request) {
        match request {
            Request::Input(data) => {
                if let Kind::Session { screen, .. } = &mut self.kind {
                    screen.reports().has_called = false;
                }
                self.backlog.extend(data)
            }
            // A session's keyboard is for whoever attaches next.
            Request::EndInput => self.input_ended = !matches!(self.kind, Kind::Session { .. }),
            Request::Detach => drop(self.detach()),
            Request::Credit(stream, bytes) => self.outputs[stream as usize].add_credit(bytes),
            Request::Close(stream) => {
                self.outputs[stream as usize].close();
                // A terminal hangs up when the last descriptor of its master goes.
                if matches!(self.kind, Kind::Terminal | Kind::Session { .. })
                    && stream == Stream::Stdout
                {
                    self.end_input();
                }
            }
            // A process that is just ending misses nothing if these two fail.
            Request::Signal(number) => {
                if let (Some(pid), Some(signal)) = (self.pid, Signal::from_named_raw(number)) {
                    let _ = kill_process_group(pid, signal);
                    match signal {
                        Signal::STOP => self.job = self.job.and(Some(Job::Held)),
                        Signal::CONT => self.job = self.job.and(Some(Job::Running)),
                        _ => {}
                    }
                }
            }
            Request::Resize(size) => {
                let _ = self.outputs[0].source().map(|master| resize(master, size));
                if let Kind::Session { screen, .. } = &mut self.kind {
                    screen.resize(size);
                }
            }
        }
    }

    pub fn stopped(&mut self) {
        if self.job.is_some_and(|job| job != Job::Held) {
            self.job = Some(Job::Suspending);
        }
    }

    fn is_suspending(&self) -> bool {
        self.job == Some(Job::Suspending) && self.outputs[0].has_credit()
    }

    pub fn exited(&mut self, wait_status: i32) {
        self.tracked.iter_mut().for_each(|tracked| tracked.wait_status = Some(wait_status));
        (self.pid, self.job) = (None, None);
        self.end_input();
        self.outputs.iter_mut().for_each(Output::linger);
    }

    fn end_input(&mut self) {
        self.backlog.clear();
        if let (Some(socket), Kind::Connection) = (self.stdin.take(), &self.kind) {
            let _ = shutdown(socket, Shutdown::Write);
        }
    }

    /// Moves what can be moved without blocking, and returns what the host must be told.
    pub fn pump(&mut self, buffer: &mut [u8]) -> Vec<Event> {
        let mut events = Vec::from_iter(self.feed());
        for output in &mut self.outputs {
            events.extend(std::iter::from_fn(|| output.next_of_preface()));
            let event = output.pump(buffer);
            if let Some(Event::Output(stream, data)) = &event {
                let mut unshown = &data[..];
                if let Kind::Session { screen, .. } = &mut self.kind {
                    unshown = &[];
                    if *stream == Stream::Stdout {
                        screen.reports().is_attached = self.id.is_some();
                        screen.show(data);
                        let replies = std::mem::take(&mut screen.reports().replies);
                        if let Some(mut keyboard) =
                            self.stdin.as_ref().filter(|_| !replies.is_empty())
                        {
                            // A program that reads nothing loses them.
                            let _ = keyboard.write(&replies);
                        }
                    }
                    if self.id.is_none() {
                        output.add_credit(data.len());
                    }
                }
                self.tracked.iter_mut().for_each(|tracked| tracked.saw_output(unshown));
            }
            events.extend(event);
        }
        if self.is_suspending() && events.is_empty() {
            self.job = Some(Job::Suspended);
            events.push(Event::Suspended);
        }
        if self.is_connection() && self.is_over() {
            events.push(Event::Exited(0));
        }
        events
    }

    fn feed(&mut self) -> Option<Event> {
        let mut event = None;
        if !self.backlog.is_empty() {
            let written =
                self.stdin.as_ref().map(|mut stdin| stdin.write(self.backlog.as_slices().0));
            match written {
                Some(Ok(len)) => {
                    self.backlog.drain(..len);
                    event = Some(Event::Credit(len));
                }
                Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {}
                Some(Err(_)) | None => {
                    self.end_input();
                    event = Some(Event::InputClosed);
                }
            }
        }
        if self.input_ended && self.backlog.is_empty() {
            self.end_input();
        }
        event
    }

    /// The descriptors on which [`pump`](Self::pump) is waiting.
    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let stdin = self.stdin.as_ref().filter(|_| !self.backlog.is_empty());
        let outputs = self.outputs.iter().filter_map(Output::interest);
        stdin
            .map(|fd| PollFd::new(fd, PollFlags::OUT))
            .into_iter()
            .chain(outputs.map(|fd| PollFd::new(fd, PollFlags::IN)))
    }

    /// When it must be pumped even if none of them is ready.
    pub fn deadline(&self) -> Option<Instant> {
        let outputs = self.outputs.iter().filter_map(Output::deadline);
        outputs.chain(self.is_suspending().then(Instant::now)).min()
    }

    pub fn is_over(&self) -> bool {
        self.pid.is_none() && self.stdin.is_none() && self.outputs.iter().all(Output::is_over)
    }
}
