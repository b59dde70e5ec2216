//! Moving bytes between the guest's connection and the host's.
//!
//! Each direction reads only what the other side has room for, and carries its own end of stream.

use std::io::{self, ErrorKind};

use mio::net::TcpStream;
use smoltcp::socket::tcp::{RecvError, State};

use super::Endpoint;
use super::host::Host;
use crate::context::{Context, Next, Traffic};
use crate::inspect::{Inspector, Violation};
use crate::intercept::Handler;
use crate::{FlowId, Intercepted};

pub(crate) struct Relay {
    pub(crate) guest: Endpoint,
    pub(crate) traffic: Traffic,
    host: Host,
    inspector: Inspector,
    /// Bytes that have passed inspection, and go out before any more are read.
    cleared: Vec<u8>,
    readable: bool,
    writable: bool,
    upstream: Half,
    downstream: Half,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Half {
    Open,
    Finished,
    Broken,
}

impl Relay {
    pub(crate) fn new(guest: Endpoint, host: TcpStream, inspector: Inspector) -> Self {
        Self {
            guest,
            traffic: Traffic::default(),
            host: Host::new(host),
            inspector,
            cleared: Vec::new(),
            readable: true,
            writable: true,
            upstream: Half::Open,
            downstream: Half::Open,
        }
    }

    pub(crate) fn on_ready(&mut self, event: &mio::event::Event) {
        self.readable |= event.is_readable() || event.is_read_closed() || event.is_error();
        self.writable |= event.is_writable() || event.is_write_closed() || event.is_error();
    }

    pub(crate) fn advance(&mut self, id: FlowId, cx: &mut Context) -> Result<Next, Violation> {
        if self.guest.socket().state() != State::SynReceived {
            self.send_to_host(id, cx)?;
            self.receive_from_host();
        }
        // A server may answer and then reset. The guest gets that answer before the reset.
        let is_broken = self.downstream == Half::Broken
            || (self.upstream == Half::Broken && self.downstream == Half::Finished);
        if is_broken && self.guest.socket().send_queue() == 0 {
            self.guest.flush(cx);
            return Ok(Next::Done);
        }
        Ok(match self.guest.flush(cx) {
            // The guest has closed in good order, and the host has yet to take its last bytes.
            Next::Done if self.upstream == Half::Open && self.downstream == Half::Finished => {
                Next::Idle(None)
            }
            next => next,
        })
    }

    fn send_to_host(&mut self, id: FlowId, cx: &Context) -> Result<(), Violation> {
        self.offer_to_interposer(id, cx);
        while self.upstream == Half::Open {
            let is_inspected = !self.cleared.is_empty();
            let run = if is_inspected {
                &self.cleared[..]
            } else {
                let unread = self.guest.unread();
                match self.inspector.exempt(unread.len()) {
                    _ if unread.is_empty() => return self.pass_on_end_of_stream(),
                    0 => {
                        let taken = self.inspector.inspect(unread, &mut self.cleared)?;
                        self.guest.discard(taken);
                        self.offer_to_interposer(id, cx);
                        continue;
                    }
                    len => &unread[..len],
                }
            };
            if !self.writable {
                break;
            }
            match self.host.write(run) {
                Ok(sent) => {
                    self.traffic.sent += sent as u64;
                    if is_inspected {
                        self.cleared = self.cleared.split_off(sent);
                    } else {
                        self.inspector.skip(sent);
                        self.guest.discard(sent);
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.writable = false,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(_) => self.upstream = Half::Broken,
            }
        }
        Ok(())
    }

    fn offer_to_interposer(&mut self, id: FlowId, cx: &Context) {
        if let Some((name, port)) = self.inspector.take_greeting()
            && !self.host.is_diverted()
            && let Some(handler) = cx.services.control.interposer_for(&name, port)
        {
            self.divert(name.as_str(), port, &handler, id, cx);
        }
    }

    /// Gives `handler` the server's socket, and all that has yet to be sent there.
    pub(crate) fn divert(
        &mut self,
        host: &str,
        port: u16,
        handler: &Handler,
        id: FlowId,
        cx: &Context,
    ) {
        match self.host.divert(id, cx) {
            Ok((guest, server)) => handler(Intercepted { host: host.into(), port, guest, server }),
            Err(error) => {
                tracing::warn!("cannot intercept a connection to {host}: {error}");
                (self.upstream, self.downstream) = (Half::Broken, Half::Broken);
            }
        }
    }

    fn pass_on_end_of_stream(&mut self) -> Result<(), Violation> {
        match self.guest.socket().recv(|_| (0, ())) {
            Ok(()) => {}
            Err(RecvError::Finished) => {
                self.inspector.finish()?;
                self.host.finish();
                self.upstream = Half::Finished;
            }
            Err(RecvError::InvalidState) => self.upstream = Half::Broken,
        }
        Ok(())
    }

    fn receive_from_host(&mut self) {
        let socket = self.guest.socket();
        while self.downstream == Half::Open && self.readable && socket.can_send() {
            let outcome = socket.send(|room| {
                let outcome = self.host.read(room);
                (*outcome.as_ref().unwrap_or(&0), outcome)
            });
            match outcome.unwrap_or_else(|_| Err(io::Error::from(ErrorKind::NotConnected))) {
                Ok(0) if self.upstream == Half::Broken => self.downstream = Half::Broken,
                Ok(0) => {
                    socket.close();
                    self.downstream = Half::Finished;
                }
                Ok(len) => self.traffic.received += len as u64,
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.readable = false,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(_) => self.downstream = Half::Broken,
            }
        }
    }

    /// Closes the host's socket. Unless the guest ended its stream, the server sees a reset, so
    /// that it cannot take a cut-off upload for a whole one.
    pub(crate) fn into_endpoint(self) -> Endpoint {
        if self.upstream != Half::Finished {
            self.host.reset_on_close();
        }
        if (self.upstream, self.downstream) != (Half::Finished, Half::Finished) {
            self.host.cut_off_interposer();
        }
        self.guest
    }
}
