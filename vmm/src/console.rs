//! The guest's boot log. It ends up on terminals, so it is made inert where it enters.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};

const TAIL_BYTES: usize = 8 << 10;
const TAIL_LINES: usize = 30;
const MAX_MESSAGE: usize = 1024;

/// A message from the guest, shortened, and with nothing that a terminal would act on.
pub(crate) fn inert(message: &str) -> String {
    message.chars().take(MAX_MESSAGE).map(|c| if c.is_control() { '?' } else { c }).collect()
}

/// The end of the log.
#[derive(Clone, Default)]
pub(crate) struct Tail(Arc<Mutex<VecDeque<u8>>>);

impl Tail {
    pub(crate) fn text(&self) -> String {
        let text: String = self
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .map(|&byte| char::from(byte))
            .collect();
        let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
    }
}

/// What the UART writes to.
pub(crate) struct Console {
    pub(crate) tail: Tail,
    pub(crate) copy: Box<dyn Write + Send>,
}

impl Write for Console {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let printable =
            |&byte: &u8| if matches!(byte, b'\t' | b'\n' | b' '..=b'~') { byte } else { b'?' };
        let text: Vec<u8> = bytes.iter().filter(|&&byte| byte != b'\r').map(printable).collect();
        // The guest must not stall because its log cannot be kept.
        let _ = self.copy.write_all(&text);
        let mut tail = self.tail.0.lock().unwrap_or_else(PoisonError::into_inner);
        tail.extend(text);
        let excess = tail.len().saturating_sub(TAIL_BYTES);
        tail.drain(..excess);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.copy.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tail_is_short_and_has_no_escapes() {
        let mut console = Console { tail: Tail::default(), copy: Box::new(io::sink()) };
        (0..10_000).for_each(|line| write!(console, "line {line}\r\n").unwrap());
        console.write_all(b"\x1b]0;title\x07\x9b").unwrap();
        let text = console.tail.text();
        assert!(
            text.starts_with("line 9971\n") && text.ends_with("line 9999\n?]0;title??"),
            "{text}"
        );
    }
}
