//! The user's terminal while a guest has it.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::getpgrp;
use rustix::termios::{
    LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcgetpgrp, tcgetwinsize,
    tcsetattr,
};

/// How often a job in the background looks whether it still is.
pub const BACKGROUND_CHECK: Duration = Duration::from_millis(200);

/// Whether stdin is a terminal that a background job would be stopped for touching.
pub fn stdin_is_out_of_reach() -> bool {
    tcgetpgrp(io::stdin()).is_ok_and(|foreground| foreground != getpgrp())
}

/// Asks for a line that is not echoed.
pub fn ask_unseen(prompt: &str) -> io::Result<String> {
    let terminal = Terminal { cooked: tcgetattr(io::stdin())? };
    let mut silent = terminal.cooked.clone();
    // Ctrl-C ends the line, so that the settings are put back.
    silent.local_modes -= LocalModes::ECHO | LocalModes::ISIG;
    silent.special_codes[SpecialCodeIndex::VEOL] = silent.special_codes[SpecialCodeIndex::VINTR];
    tcsetattr(io::stdin(), OptionalActions::Flush, &silent)?;
    eprint!("{prompt}");
    let mut line = [0; 4096];
    let len = Standard::new(io::stdin())?.read(&mut line)?;
    eprintln!();
    let line = line[..len].strip_suffix(b"\n").ok_or(io::ErrorKind::Interrupted)?;
    Ok(String::from_utf8_lossy(line).into_owned())
}

/// The terminal on stdin and stdout. Dropping it restores its settings.
pub struct Terminal {
    cooked: Termios,
}

impl Terminal {
    pub fn detect() -> Option<Self> {
        let cooked = tcgetattr(io::stdin()).ok().filter(|_| Self::is_available())?;
        Some(Self { cooked })
    }

    pub fn is_available() -> bool {
        io::stdin().is_terminal() && io::stdout().is_terminal() && !stdin_is_out_of_reach()
    }

    /// Rows and columns. A terminal that does not know its size gets the traditional one.
    pub fn size() -> (u16, u16) {
        let size = tcgetwinsize(io::stdout()).map(|size| (size.ws_row, size.ws_col));
        size.ok().filter(|&(rows, columns)| rows > 0 && columns > 0).unwrap_or((24, 80))
    }

    // These two fail only when the terminal has hung up, and then nothing is left to set.

    pub fn make_raw(&self) {
        let mut raw = self.cooked.clone();
        raw.make_raw();
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &raw);
    }

    pub fn restore(&self) {
        if !stdin_is_out_of_reach() {
            let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.cooked);
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.restore();
    }
}

/// One of our standard streams, unbuffered, and blocking even if whoever shares it, such as a
/// Node program, has made it non-blocking.
pub struct Standard(File);

impl Standard {
    pub fn new(stream: impl AsFd) -> io::Result<Self> {
        Ok(Self(stream.as_fd().try_clone_to_owned()?.into()))
    }

    fn blocking(
        &self,
        ready: PollFlags,
        mut call: impl FnMut(&File) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match call(&self.0) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    poll(&mut [PollFd::new(&self.0, ready)], None)?
                }
                outcome => return outcome,
            };
        }
    }
}

impl Read for Standard {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.blocking(PollFlags::IN, |mut file| file.read(buffer))
    }
}

/// A terminal on stdin, which is read only in the foreground. A read in the background would stop us.
pub struct Keyboard(pub Standard);

impl Read for Keyboard {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            retry_on_intr(|| poll(&mut [PollFd::new(&self.0.0, PollFlags::IN)], None))?;
            if !stdin_is_out_of_reach() {
                return self.0.read(buffer);
            }
            thread::sleep(BACKGROUND_CHECK);
        }
    }
}

impl Write for Standard {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.blocking(PollFlags::OUT, |mut file| file.write(data))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
