//! Sharing the user's terminal between a command in the guest and the user's shell.

use std::cell::Cell;
use std::sync::Arc;

use clawk_api::{ProcessControl, Signal};

use crate::screen::Screen;
use crate::terminal::{Standard, Terminal, stdin_is_out_of_reach};

pub struct Console {
    terminal: Terminal,
    pub screen: Arc<Screen<Standard>>,
    is_in_background: Cell<bool>,
    is_command_stopped: Cell<bool>,
}

impl Console {
    pub fn take(terminal: Terminal, stdout: Standard, control: &dyn ProcessControl) -> Self {
        let screen = Arc::new(Screen::new(stdout));
        let console = Self {
            terminal,
            screen,
            is_in_background: false.into(),
            is_command_stopped: false.into(),
        };
        console.terminal.make_raw();
        // It may have changed before signals were caught.
        console.resize(control);
        console
    }

    pub fn resize(&self, control: &dyn ProcessControl) {
        let (rows, columns) = Terminal::size();
        control.resize(rows, columns);
    }

    pub fn hand_back(&self, was_cut_off: bool) {
        self.screen.hand_back(was_cut_off);
        self.terminal.restore();
    }

    /// Does what Ctrl-Z would, and returns after `fg` or `bg`. Where no shell could continue us,
    /// the kernel drops the signal, and this returns at once.
    pub fn suspend(&self, control: &dyn ProcessControl) {
        self.is_command_stopped.set(true);
        self.hand_back(false);
        // SAFETY: all zeroes is the default action, and the one that was there is put back.
        unsafe {
            let mut ours = std::mem::zeroed();
            libc::sigaction(libc::SIGTSTP, &std::mem::zeroed(), &raw mut ours);
            libc::kill(0, libc::SIGTSTP);
            libc::sigaction(libc::SIGTSTP, &raw const ours, std::ptr::null_mut());
        }
        self.resume(control);
    }

    /// Lets the command go on, unless it would draw over the shell.
    pub fn resume(&self, control: &dyn ProcessControl) {
        self.is_in_background.set(stdin_is_out_of_reach());
        if !self.is_in_background() {
            self.terminal.make_raw();
            self.resize(control);
        } else if self.screen.is_interactive() {
            return;
        }
        self.screen.take_again();
        // Each one makes an agent draw itself anew, below its cursor.
        if self.is_command_stopped.take() {
            control.signal(Signal::Continue);
        }
    }

    pub fn is_in_background(&self) -> bool {
        self.is_in_background.get()
    }

    /// For a job in the background, which a shell brings to the front with no signal. One that
    /// needs the terminal stops again, as it would on the host, unless it `is_ending`.
    pub fn look_again(&self, control: &dyn ProcessControl, is_ending: bool) {
        if !stdin_is_out_of_reach() {
            self.resume(control);
        } else if self.screen.is_interactive() && !is_ending {
            self.suspend(control);
        }
    }
}
