//! The end of a connection that faces the host: the server's socket, or an interposer before it.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use mio::net::{TcpStream, UnixStream};
use mio::{Interest, Token};
use socket2::SockRef;

use crate::FlowId;
use crate::context::Context;

pub(super) struct Host {
    server: TcpStream,
    interposer: Option<UnixStream>,
}

impl Host {
    pub(super) fn new(server: TcpStream) -> Self {
        Self { server, interposer: None }
    }

    /// Sends the stream to an interposer from now on. Returns that one's two sockets: the guest's
    /// and the server's.
    pub(super) fn divert(&mut self, id: FlowId, cx: &Context) -> io::Result<(OwnedFd, OwnedFd)> {
        let server = self.server.as_fd().try_clone_to_owned()?;
        let (ours, theirs) = clawk_portable::socket_pair()?;
        [&ours, &theirs].into_iter().try_for_each(|socket| socket.set_nonblocking(true))?;
        let mut ours = UnixStream::from_std(ours);
        cx.registry.deregister(&mut self.server)?;
        cx.registry.register(&mut ours, Token(id.0), Interest::READABLE | Interest::WRITABLE)?;
        self.interposer = Some(ours);
        Ok((theirs.into(), server))
    }

    pub(super) fn is_diverted(&self) -> bool {
        self.interposer.is_some()
    }

    /// Passes on the end of the guest's stream.
    pub(super) fn finish(&self) {
        // If this fails the other side has gone, which the next read reports.
        let _ = match &self.interposer {
            Some(interposer) => interposer.shutdown(Shutdown::Write),
            None => self.server.shutdown(Shutdown::Write),
        };
    }

    pub(super) fn reset_on_close(&self) {
        let _ = SockRef::from(&self.server).set_linger(Some(Duration::ZERO));
    }

    /// Ends the interposer's connection to the server, whatever it is busy with.
    pub(super) fn cut_off_interposer(&self) {
        if self.interposer.is_some() {
            clawk_portable::hang_up(&self.server);
        }
    }

    pub(super) fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.interposer {
            Some(interposer) => interposer.read(buffer),
            None => self.server.read(buffer),
        }
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.interposer {
            Some(interposer) => interposer.write(bytes),
            None => self.server.write(bytes),
        }
    }
}
