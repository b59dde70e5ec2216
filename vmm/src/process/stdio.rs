//! Where a command's three streams lead on the host.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::thread::{self, JoinHandle};

use clawk_guest::protocol::{CHUNK, Request, Stream};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::control::Channel;

/// How often a thread that waits on our own stdin looks whether the command still runs.
const STDIN_TIMEOUT: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

#[derive(Clone, Copy, Debug)]
enum Kind {
    Inherit,
    Null,
    Piped,
}

/// What to do with one of a command's streams, like [`std::process::Stdio`].
#[derive(Clone, Copy, Debug)]
pub struct Stdio(Kind);

impl Stdio {
    /// Copy from or to this process's own stream.
    pub fn inherit() -> Self {
        Self(Kind::Inherit)
    }

    /// No input, or output that is thrown away.
    pub fn null() -> Self {
        Self(Kind::Null)
    }

    /// Hand the stream to the caller, in the [`Child`](crate::Child).
    pub fn piped() -> Self {
        Self(Kind::Piped)
    }

    pub(super) fn connect_input(self, channel: &Channel) -> io::Result<Option<ChildStdin>> {
        let stdin = ChildStdin(channel.clone());
        match self.0 {
            Kind::Piped => Ok(Some(stdin)),
            Kind::Null => Ok(None),
            Kind::Inherit => {
                thread::Builder::new().name("stdin".into()).spawn(|| feed(stdin)).map(|_| None)
            }
        }
    }

    pub(super) fn connect_output(
        self,
        channel: &Channel,
        stream: Stream,
        drains: &mut Vec<JoinHandle<()>>,
    ) -> io::Result<Option<ChildOutput>> {
        let mut output = ChildOutput { channel: channel.clone(), stream };
        let mut sink: Box<dyn Write + Send> = match (self.0, stream) {
            (Kind::Piped, _) => return Ok(Some(output)),
            (Kind::Null, _) => Box::new(io::sink()),
            // Past the standard library's line buffer, which would hold back a prompt.
            (Kind::Inherit, Stream::Stdout) => Box::new(unbuffered(io::stdout())?),
            (Kind::Inherit, Stream::Stderr) => Box::new(io::stderr()),
        };
        // If the sink fails, dropping `output` breaks the command's pipe, as it would locally.
        drains.push(
            thread::Builder::new()
                .name("output".into())
                .spawn(move || drop(io::copy(&mut output, &mut sink)))?,
        );
        Ok(None)
    }
}

fn unbuffered(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

/// Copies our stdin to the command, and takes nothing that comes after the command's end.
fn feed(mut stdin: ChildStdin) -> io::Result<()> {
    let mut source = unbuffered(io::stdin())?;
    let mut buffer = vec![0; CHUNK];
    loop {
        let readable =
            poll(&mut [PollFd::new(&source, PollFlags::IN)], Some(&STDIN_TIMEOUT)) == Ok(1);
        if !matches!(stdin.0.try_wait(), Ok(None)) {
            return Ok(());
        }
        if readable {
            match source.read(&mut buffer)? {
                0 => return Ok(()),
                len => stdin.write_all(&buffer[..len])?,
            }
        }
    }
}

/// A command's input. Dropping it is the end of file.
pub struct ChildStdin(pub(crate) Channel);

impl Write for ChildStdin {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.0.write(data)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for ChildStdin {
    fn drop(&mut self) {
        let _ = self.0.request(Request::EndInput);
    }
}

/// One of a command's outputs. Dropping it breaks the pipe, or hangs up the terminal.
pub struct ChildOutput {
    pub(crate) channel: Channel,
    pub(crate) stream: Stream,
}

impl Read for ChildOutput {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.channel.read(self.stream, buffer)
    }
}

impl Drop for ChildOutput {
    fn drop(&mut self) {
        self.channel.close(self.stream);
    }
}
