//! A running command: its input, its outputs and its end.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::time::Instant;

use clawk_guest::protocol::{CommandEvent, CommandRequest, Stream};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::output::Output;
use crate::spawn::{Process, resize};

pub struct Command {
    /// Gone once the process is reaped, since the number may then be reused.
    pid: Option<Pid>,
    stdin: Option<File>,
    /// Input that the process has yet to take. The host's window bounds it.
    backlog: VecDeque<u8>,
    input_ended: bool,
    on_terminal: bool,
    outputs: [Output; 2],
}

impl Command {
    pub fn new(process: Process) -> Self {
        Self {
            pid: Some(process.pid),
            stdin: Some(process.stdin),
            backlog: VecDeque::new(),
            input_ended: false,
            on_terminal: process.on_terminal,
            outputs: [
                Output::new(Stream::Stdout, Some(process.stdout)),
                Output::new(Stream::Stderr, process.stderr),
            ],
        }
    }

    pub fn pid(&self) -> Option<Pid> {
        self.pid
    }

    pub fn handle(&mut self, request: CommandRequest) {
        match request {
            CommandRequest::Input(data) => self.backlog.extend(data),
            CommandRequest::EndInput => self.input_ended = true,
            CommandRequest::Credit(stream, bytes) => {
                self.outputs[stream as usize].add_credit(bytes)
            }
            CommandRequest::Close(stream) => {
                self.outputs[stream as usize].close();
                // A terminal hangs up when the last descriptor of its master goes.
                if self.on_terminal && stream == Stream::Stdout {
                    self.end_input();
                }
            }
            // A process that is just ending misses nothing if these two fail.
            CommandRequest::Signal(number) => {
                if let (Some(pid), Some(signal)) = (self.pid, Signal::from_named_raw(number)) {
                    let _ = kill_process_group(pid, signal);
                }
            }
            CommandRequest::Resize(size) => {
                let _ = self.outputs[0].source().map(|master| resize(master, size));
            }
        }
    }

    pub fn exited(&mut self) {
        self.pid = None;
        self.end_input();
        self.outputs.iter_mut().for_each(Output::linger);
    }

    fn end_input(&mut self) {
        self.backlog.clear();
        self.stdin = None;
    }

    /// Moves what can be moved without blocking, and returns what the host must be told.
    pub fn pump(&mut self, buffer: &mut [u8]) -> Vec<CommandEvent> {
        let input = self.feed();
        input
            .into_iter()
            .chain(self.outputs.iter_mut().filter_map(|output| output.pump(buffer)))
            .collect()
    }

    fn feed(&mut self) -> Option<CommandEvent> {
        let mut event = None;
        if !self.backlog.is_empty() {
            let written =
                self.stdin.as_ref().map(|mut stdin| stdin.write(self.backlog.as_slices().0));
            match written {
                Some(Ok(len)) => {
                    self.backlog.drain(..len);
                    event = Some(CommandEvent::Credit(len));
                }
                Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {}
                Some(Err(_)) | None => {
                    self.end_input();
                    event = Some(CommandEvent::InputClosed);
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
        self.outputs.iter().filter_map(Output::deadline).min()
    }

    pub fn is_over(&self) -> bool {
        self.pid.is_none() && self.outputs.iter().all(Output::is_over)
    }
}
