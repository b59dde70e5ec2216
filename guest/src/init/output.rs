//! One output of a command, forwarded as fast as the host takes it.
//!
//! A background process may keep a command's output open for ever. Waiting for it would hang
//! `sh -c 'server &'`, and closing the pipe would kill the server at its next log line. So the
//! host gets the end of the stream soon after the command exits, and the rest is discarded.

use std::fs::File;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use clawk_guest::protocol::{CHUNK, Event, Stream, WINDOW};

/// How long stragglers may go on writing after the command's exit.
const LINGER: Duration = Duration::from_millis(500);
/// The largest that a pipe gets, and so the most that the command itself can have left behind.
const LEFTOVERS: usize = 1 << 20;

pub struct Output {
    stream: Stream,
    source: Option<File>,
    credit: usize,
    /// Sent before anything more is read.
    preface: Vec<u8>,
    /// Since the command's exit: until when to wait, and how much is forwarded even after that.
    lingering: Option<(Instant, usize)>,
    /// The host has been sent the end.
    ended: bool,
}

impl Output {
    pub fn new(stream: Stream, source: Option<File>) -> Self {
        Self { stream, source, credit: WINDOW, preface: Vec::new(), lingering: None, ended: false }
    }

    pub fn source(&self) -> Option<&File> {
        self.source.as_ref()
    }

    pub fn has_credit(&self) -> bool {
        self.credit > 0
    }

    pub fn add_credit(&mut self, bytes: usize) {
        self.credit += bytes;
    }

    pub fn renew_credit(&mut self) {
        self.credit = WINDOW;
    }

    /// Begins again for a new reader, who is sent `preface` first.
    pub fn restart(&mut self, preface: Vec<u8>) {
        (self.credit, self.preface, self.ended) = (WINDOW, preface, false);
    }

    pub fn next_of_preface(&mut self) -> Option<Event> {
        let len = self.preface.len().min(self.credit).min(CHUNK);
        self.credit -= len;
        (len > 0).then(|| Event::Output(self.stream, self.preface.drain(..len).collect()))
    }

    /// Nobody will read on. What is written is discarded, so that the writer is not killed.
    pub fn discard(&mut self) {
        self.ended = true;
    }

    pub fn close(&mut self) {
        if !self.ended {
            self.source = None;
        }
    }

    pub fn linger(&mut self) {
        self.lingering = Some((Instant::now() + LINGER, LEFTOVERS));
    }

    pub fn pump(&mut self, buffer: &mut [u8]) -> Option<Event> {
        if self.ended {
            self.read(buffer);
            return None;
        }
        if self.credit == 0 && self.source.is_some() {
            return None;
        }
        let overdue = self.lingering.filter(|&(deadline, _)| Instant::now() >= deadline);
        let limit = buffer
            .len()
            .min(self.credit)
            .min(overdue.map_or(usize::MAX, |(_, leftovers)| leftovers));
        let len = self.read(&mut buffer[..limit]);
        if len > 0 {
            self.credit -= len;
            if let Some((_, leftovers)) = &mut self.lingering {
                *leftovers = leftovers.saturating_sub(len);
            }
            return Some(Event::Output(self.stream, buffer[..len].to_vec()));
        }
        self.ended = self.source.is_none() || overdue.is_some();
        self.ended.then_some(Event::End(self.stream))
    }

    /// Reads what is there, and forgets the source at its end.
    fn read(&mut self, buffer: &mut [u8]) -> usize {
        let Some(source) = self.source.as_mut().filter(|_| !buffer.is_empty()) else { return 0 };
        match source.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            // A terminal's end is an error, EIO.
            Ok(0) | Err(_) => {
                self.source = None;
                0
            }
            Ok(len) => len,
        }
    }

    pub fn interest(&self) -> Option<&File> {
        self.source.as_ref().filter(|_| self.ended || self.credit > 0)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.lingering.filter(|_| !self.ended && self.credit > 0).map(|(deadline, _)| deadline)
    }

    pub fn has_ended(&self) -> bool {
        self.ended
    }

    pub fn is_over(&self) -> bool {
        self.ended && self.source.is_none()
    }
}
