//! One side's turn: a zstd stream in frames, and then an empty frame.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};

use super::Pipe;

const FRAME: usize = 256 << 10;
/// It keeps up with a gigabit, and shrinks source code and disks to about a third.
const LEVEL: i32 = 1;

struct Outgoing<'a>(&'a mut dyn Pipe);

impl Write for Outgoing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !bytes.is_empty() {
            self.0.send(bytes).map_err(io::Error::other)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn take_turn(
    pipe: &mut dyn Pipe,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut encoder = zstd::Encoder::new(BufWriter::with_capacity(FRAME, Outgoing(pipe)), LEVEL)?;
    write(&mut encoder)?;
    encoder.finish()?.flush()?;
    pipe.send(&[]).map_err(io::Error::other)
}

struct Incoming<'a> {
    pipe: &'a mut dyn Pipe,
    frame: io::Cursor<Vec<u8>>,
    is_over: bool,
}

impl Read for Incoming<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.is_over && self.frame.fill_buf()?.is_empty() {
            self.frame = io::Cursor::new(self.pipe.receive().map_err(io::Error::other)?);
            self.is_over = self.frame.get_ref().is_empty();
        }
        self.frame.read(buffer)
    }
}

/// The other side's.
pub(super) struct Turn<'a>(BufReader<zstd::Decoder<'static, BufReader<Incoming<'a>>>>);

impl<'a> Turn<'a> {
    pub(super) fn read(pipe: &'a mut dyn Pipe) -> io::Result<Self> {
        let incoming = Incoming { pipe, frame: io::Cursor::default(), is_over: false };
        Ok(Self(BufReader::new(zstd::Decoder::new(incoming)?)))
    }

    /// Once this is true, the empty frame has been read.
    pub(super) fn is_over(&mut self) -> io::Result<bool> {
        Ok(self.0.fill_buf()?.is_empty())
    }
}

impl Read for Turn<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}
