//! The guest's boot log. It ends up on terminals, so only printable ASCII is kept.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

const TAIL_BYTES: usize = 8 << 10;
const TAIL_LINES: usize = 30;
const MAX_MESSAGE: usize = 1024;

/// A message from the guest, shortened, and with nothing that a terminal would act on.
pub(crate) fn sanitize_message(message: &str) -> String {
    clawk_message::sanitize(format_args!("{message:.MAX_MESSAGE$}"))
}

/// What the UART writes to. Clones share everything.
#[derive(Clone)]
pub(crate) struct Console(Arc<Mutex<Log>>);

struct Log {
    tail: VecDeque<u8>,
    copy: Box<dyn Write + Send>,
}

impl Console {
    pub(crate) fn new(copy: Box<dyn Write + Send>) -> Self {
        Self(Arc::new(Mutex::new(Log { tail: VecDeque::new(), copy })))
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The end of the log.
    pub(crate) fn tail(&self) -> String {
        let text: String = self.log().tail.iter().map(|&byte| char::from(byte)).collect();
        let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
    }
}

impl Write for Console {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let printable =
            |&byte: &u8| if matches!(byte, b'\t' | b'\n' | b' '..=b'~') { byte } else { b'?' };
        let text: Vec<u8> = bytes.iter().filter(|&&byte| byte != b'\r').map(printable).collect();
        let Log { tail, copy } = &mut *self.log();
        // The guest must not stall because its log cannot be kept.
        let _ = copy.write_all(&text);
        tail.extend(text);
        let excess = tail.len().saturating_sub(TAIL_BYTES);
        tail.drain(..excess);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.log().copy.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tail_is_short_and_has_no_escapes() {
        let mut console = Console::new(Box::new(io::sink()));
        (0..10_000).for_each(|line| write!(console, "line {line}\r\n").unwrap());
        console.write_all(b"\x1b]0;title\x07\x9b").unwrap();
        let text = console.tail();
        assert!(
            text.starts_with("line 9971\n") && text.ends_with("line 9999\n?]0;title??"),
            "{text}"
        );
    }
}
