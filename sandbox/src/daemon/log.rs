//! The sandbox's log, which a guest must not be able to fill a disk with.

use std::io::{self, LineWriter, Write};

const LIMIT: usize = 1 << 20;

/// Passes on the first MiB of one source: the console, or a process's own messages.
pub struct BoundedLog<W: Write> {
    /// The UART sends a byte at a time, and other sources write to the same file.
    log: LineWriter<W>,
    room: usize,
}

impl<W: Write> BoundedLog<W> {
    /// Writes to `log`.
    pub fn new(log: W) -> Self {
        Self { log: LineWriter::new(log), room: LIMIT }
    }
}

impl<W: Write> Write for BoundedLog<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.room > 0 {
            let kept = bytes.len().min(self.room);
            self.room -= kept;
            self.log.write_all(&bytes[..kept])?;
            if self.room == 0 {
                self.log.write_all(b"\n(the rest of these lines are not logged)\n")?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.log.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_off_with_a_note() {
        let mut console = BoundedLog::new(Vec::new());
        (0..3000).for_each(|_| console.write_all(&[b'x'; 1000]).unwrap());
        let log = console.log.get_ref();
        assert!(log.len() < LIMIT + 100 && log.ends_with(b"not logged)\n"));
    }
}
