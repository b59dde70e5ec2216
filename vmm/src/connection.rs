//! Connections to and from the guest's own sockets. They ride the control stream, so they need no
//! rule, and reach a server that listens only on the guest's loopback.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread;

use clawk_guest::protocol::{CHUNK, Open, Stream, ToGuest};
use rustix::net::{Shutdown, shutdown};

use crate::control::{Channel, Control};
use crate::{ChildOutput, ChildStdin, Error, Vm};

/// How many connections to one of the guest's sockets are served at once. The rest wait there.
const MAX_SERVED: usize = 32;

/// A connection with a program in the guest. Dropping it closes it.
pub struct GuestStream {
    input: ChildStdin,
    output: ChildOutput,
}

/// A Unix socket in the guest, from [`Vm::listen`]. It lasts as long as the VM.
pub(crate) struct GuestListener {
    control: Arc<Control>,
    path: OsString,
}

impl Vm {
    /// Connects to a TCP port on the guest's loopback.
    pub fn connect(&self, port: u16) -> Result<GuestStream, Error> {
        self.parts.control.open(Open::Port(port)).map(GuestStream::new)
    }

    /// Creates a Unix socket at `path` in the guest, before any command that is started after this.
    pub(crate) fn listen(&self, path: impl Into<PathBuf>) -> Result<GuestListener, Error> {
        let control = self.parts.control.clone();
        let path = path.into().into_os_string();
        control.send(&ToGuest::Listen(path.clone()))?;
        Ok(GuestListener { control, path })
    }
}

impl GuestListener {
    /// Calls `serve` for each connection, on a thread of its own, until the VM stops.
    pub(crate) fn serve(self, serve: &(impl Fn(GuestStream) + Sync)) {
        let (done, finished) = mpsc::channel();
        thread::scope(|scope| {
            let mut busy = 0;
            while let Ok(channel) = self.control.open(Open::Accept(self.path.clone())) {
                let done = done.clone();
                let work = move || {
                    serve(GuestStream::new(channel));
                    done.send(())
                };
                busy += usize::from(thread::Builder::new().spawn_scoped(scope, work).is_ok());
                busy -= finished.try_iter().count();
                busy -= finished.iter().take(usize::from(busy == MAX_SERVED)).count();
            }
        });
    }
}

impl GuestStream {
    pub(crate) fn new(channel: Channel) -> Self {
        Self {
            input: ChildStdin(channel.clone()),
            output: ChildOutput { channel, stream: Stream::Stdout },
        }
    }

    /// Carries bytes both ways between this and the host's `socket`, half-closes included, until
    /// both directions have ended.
    pub fn relay(self, socket: impl Into<OwnedFd>) -> io::Result<()> {
        let Self { input, output } = self;
        let socket = &File::from(socket.into());
        let channel = input.0.clone();
        thread::scope(|scope| {
            thread::Builder::new().name("relay".into()).spawn_scoped(scope, move || match copy(
                output, socket,
            ) {
                Ok(_) => _ = shutdown(socket, Shutdown::Write),
                Err(_) => clawk_portable::hang_up(socket),
            })?;
            // After a reset, nobody is left to read what a quiet guest might still send.
            copy(socket, input).inspect_err(|error| {
                if error.kind() != io::ErrorKind::BrokenPipe {
                    channel.close(Stream::Stdout);
                }
            })
        })
    }
}

fn copy(from: impl Read, mut to: impl Write) -> io::Result<()> {
    io::copy(&mut io::BufReader::with_capacity(CHUNK, from), &mut to).map(drop)
}

impl Read for GuestStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.output.read(buffer)
    }
}

impl Write for GuestStream {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.input.write(data)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
