//! The commands that the host lists: what each is doing, and how the last few have ended.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::time::{Duration, Instant};

use clawk_guest::protocol::{Activity, MAX_PEEK, SessionStatus, SessionTag};
use rustix::process::{Pid, Signal, kill_process};
use rustix::termios::{LocalModes, tcgetattr, tcgetpgrp};

use crate::init::screen::Screen;

/// A program that works draws something more often than this.
const QUIET: Duration = Duration::from_secs(3);
/// A bell is followed by the drawing of what it was rung for.
const SETTLED: Duration = Duration::from_millis(500);
const MAX_ENDED: usize = 20;

/// What is known of a command that has a tag.
pub struct Tracked {
    pub tag: SessionTag,
    pub wait_status: Option<i32>,
    last_output: Instant,
    /// The end of the output of a command on pipes.
    tail: Vec<u8>,
}

impl Tracked {
    pub fn new(tag: SessionTag) -> Self {
        Self { tag, wait_status: None, last_output: Instant::now(), tail: Vec::new() }
    }

    pub fn saw_output(&mut self, unshown: &[u8]) {
        self.last_output = Instant::now();
        self.tail.extend(unshown);
        if self.tail.len() > 2 * MAX_PEEK {
            self.tail.drain(..self.tail.len() - MAX_PEEK);
        }
    }

    pub fn tail(&self) -> String {
        String::from_utf8_lossy(&self.tail).trim_end().into()
    }

    /// The program's own word counts first. Otherwise it waits once it is silent after a call, at
    /// a prompt that takes single keys, or in a read of its terminal.
    pub fn waits(&self, screen: &mut Screen, master: &File) -> bool {
        let silence = self.last_output.elapsed();
        let takes_keys =
            || tcgetattr(master).is_ok_and(|it| !it.local_modes.contains(LocalModes::ICANON));
        // A program that is still starting has set its terminal up, and drawn nothing.
        let has_prompt = silence > QUIET && takes_keys() && !screen.is_blank();
        let reports = screen.reports();
        reports.says_it_waits.unwrap_or_else(|| {
            (silence > SETTLED && (reports.has_called || reads_terminal(master))) || has_prompt
        })
    }
}

fn reads_terminal(master: &File) -> bool {
    let Ok(pid) = tcgetpgrp(master).map(Pid::as_raw_pid) else { return false };
    let call = fs::read_to_string(format!("/proc/{pid}/syscall")).unwrap_or_default();
    call.starts_with(&format!("{} 0x0 ", libc::SYS_read))
        && fs::read_link(format!("/proc/{pid}/fd/0")).is_ok_and(|it| it.starts_with("/dev/pts"))
}

/// Signals every process in the session of `leader`, since a shell gives each job its own group.
pub fn signal_all(leader: Pid, signal: Signal) {
    let names = fs::read_dir("/proc").into_iter().flatten().flatten().map(|it| it.file_name());
    let pids = names.filter_map(|name| Pid::from_raw(name.to_str()?.parse().ok()?));
    // A kernel thread has the session 0, which rustix takes for impossible.
    let is_member = |pid: &Pid| {
        // SAFETY: the call only reads a number.
        (unsafe { libc::getsid(pid.as_raw_pid()) }) == leader.as_raw_pid()
    };
    for pid in pids.filter(is_member) {
        let _ = kill_process(pid, signal).and(kill_process(pid, Signal::CONT));
    }
}

/// The end of `text`, within what a message holds.
pub fn end_of(mut text: String) -> String {
    text.split_off(text.ceil_char_boundary(text.len().saturating_sub(MAX_PEEK)))
}

/// Sessions that are over, the oldest first, each with what it showed last.
#[derive(Default)]
pub struct Ended(VecDeque<(SessionStatus, String)>);

impl Ended {
    pub fn add(&mut self, tag: SessionTag, wait_status: i32, text: String) {
        if self.0.len() == MAX_ENDED {
            self.0.pop_front();
        }
        let activity = Activity::Exited(wait_status);
        self.0.push_back((SessionStatus { tag, activity, is_attached: false }, text));
    }

    pub fn statuses(&self) -> impl Iterator<Item = SessionStatus> {
        self.0.iter().map(|(status, _)| status.clone())
    }

    pub fn text(&self, key: u64) -> Option<String> {
        self.0.iter().find(|(status, _)| status.tag.key == key).map(|(_, text)| text.clone())
    }

    pub fn forget(&mut self, key: u64) {
        self.0.retain(|(status, _)| status.tag.key != key);
    }
}
