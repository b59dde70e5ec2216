//! The socket device (virtio 1.2, section 5.10), cut down to what the control stream needs.
//!
//! The first guest connection to one port is bridged to a host socket. Every other connection
//! is reset, so the guest can reach nothing else and can make the host hold nothing more.

mod packet;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use self::packet::*;
use crate::{Device, Fault, Kind, Queue, Reader, Request, SavedState, StateError};

/// How many of the guest's bytes may wait for the host to read them.
const BUFFER_SIZE: u32 = 256 << 10;
/// With this many replies unsent, the guest's packets stay in its queue.
const MAX_REPLIES: usize = 64;
const STATE_VERSION: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Ports {
    host: u32,
    guest: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Phase {
    #[default]
    Listening,
    Connected(Ports),
    Closed,
}

/// Byte counts wrap, as they do on the wire.
#[derive(Default, Serialize, Deserialize)]
struct State {
    phase: Phase,
    replies: VecDeque<(Ports, u16)>,
    to_host: Vec<u8>,
    forwarded: u32,
    /// The value of `forwarded` that the guest last heard.
    announced: u32,
    sent: u32,
    guest_buffer_size: u32,
    guest_forwarded: u32,
}

/// The socket device.
pub struct Vsock {
    port: u32,
    host: UnixStream,
    state: State,
}

impl Vsock {
    /// Bridges the guest's first connection to `port` with `host`.
    pub fn new(port: u32, host: UnixStream) -> io::Result<Self> {
        host.set_nonblocking(true)?;
        Ok(Self { port, host, state: State::default() })
    }

    fn accept_packet(&mut self, input: &mut Reader<'_>) -> Result<(), Fault> {
        let header: Header = input.read_value().map_err(|_| Fault::Malformed("no vsock header"))?;
        let ports = Ports { host: header.dst_port.get(), guest: header.src_port.get() };
        let op = header.op.get();
        let for_us =
            header.dst_cid == HOST_CID && header.kind == TYPE_STREAM && ports.host == self.port;
        let state = &mut self.state;
        if for_us && op == OP_REQUEST && state.phase == Phase::Listening {
            state.phase = Phase::Connected(ports);
            state.replies.push_back((ports, OP_RESPONSE));
        } else if !for_us || state.phase != Phase::Connected(ports) {
            state.replies.extend((op != OP_RST).then_some((ports, OP_RST)));
            return Ok(());
        } else {
            let start = state.to_host.len();
            let len = header.len.get() as usize;
            match op {
                OP_RW if len <= input.remaining() && start + len <= BUFFER_SIZE as usize => {
                    state.to_host.resize(start + len, 0);
                    input.read_exact(&mut state.to_host[start..])?;
                }
                OP_CREDIT_REQUEST => state.replies.push_back((ports, OP_CREDIT_UPDATE)),
                OP_CREDIT_UPDATE => {}
                OP_RST => state.phase = Phase::Closed,
                // A shutdown, a write beyond the guest's credit, or nonsense.
                _ => self.close(),
            }
        }
        self.state.guest_buffer_size = header.buf_alloc.get();
        self.state.guest_forwarded = header.fwd_cnt.get();
        Ok(())
    }

    fn close(&mut self) {
        if let Phase::Connected(ports) = self.state.phase {
            self.state.replies.push_back((ports, OP_RST));
            self.state.phase = Phase::Closed;
        }
    }

    fn write_to_host(&mut self) {
        while !self.state.to_host.is_empty() {
            match self.host.write(&self.state.to_host) {
                Ok(len) => {
                    self.state.to_host.drain(..len);
                    self.state.forwarded = self.state.forwarded.wrapping_add(wire_length(len));
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(_) => {
                    self.state.to_host.clear();
                    self.close();
                }
            }
        }
        if self.state.phase == Phase::Closed {
            clawk_portable::hang_up(&self.host);
        }
    }

    /// Puts the next packet for the guest into `request`, and returns its size.
    fn fill(&mut self, request: &mut Request<'_>) -> Result<Option<usize>, Fault> {
        let mut slot = request
            .output
            .split_to(Header::LEN)
            .map_err(|_| Fault::Malformed("a tiny vsock buffer"))?;
        let len = if self.state.replies.is_empty() { self.read_from_host(request)? } else { 0 };
        let state = &mut self.state;
        let credit_is_due = state.forwarded.wrapping_sub(state.announced) >= BUFFER_SIZE / 4;
        let (ports, op) = match (state.replies.pop_front(), state.phase) {
            (Some(reply), _) => reply,
            (None, Phase::Connected(ports)) if len > 0 => (ports, OP_RW),
            (None, Phase::Connected(ports)) if credit_is_due => (ports, OP_CREDIT_UPDATE),
            _ => return Ok(None),
        };
        state.sent = state.sent.wrapping_add(wire_length(len));
        if state.phase == Phase::Connected(ports) {
            state.announced = state.forwarded;
        }
        slot.write_value(&Header {
            src_cid: HOST_CID.into(),
            dst_cid: GUEST_CID.into(),
            src_port: ports.host.into(),
            dst_port: ports.guest.into(),
            len: wire_length(len).into(),
            kind: TYPE_STREAM.into(),
            op: op.into(),
            flags: 0.into(),
            buf_alloc: BUFFER_SIZE.into(),
            fwd_cnt: state.forwarded.into(),
        })?;
        Ok(Some(Header::LEN + len))
    }

    /// Reads as much as the guest has credit and `request` has room for.
    fn read_from_host(&mut self, request: &mut Request<'_>) -> Result<usize, Fault> {
        let in_flight = self.state.sent.wrapping_sub(self.state.guest_forwarded);
        let credit = self.state.guest_buffer_size.saturating_sub(in_flight) as usize;
        let room = credit.min(request.output.remaining());
        if room == 0 || !matches!(self.state.phase, Phase::Connected(_)) {
            return Ok(0);
        }
        match request.output.split_to(room)?.read_from_stream(self.host.as_fd()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(0),
            Ok(0) | Err(_) => {
                self.close();
                Ok(0)
            }
            Ok(len) => Ok(len),
        }
    }
}

/// Every transfer is bounded by a buffer size that is itself a `u32`.
fn wire_length(len: usize) -> u32 {
    len.try_into().unwrap_or(u32::MAX)
}

impl Device for Vsock {
    fn kind(&self) -> Kind {
        Kind::Vsock
    }

    fn queue_count(&self) -> usize {
        3
    }

    fn features(&self) -> u64 {
        0
    }

    fn config(&self) -> Vec<u8> {
        GUEST_CID.to_le_bytes().to_vec()
    }

    fn reset(&mut self) {
        self.close();
        self.state.replies.clear();
        self.write_to_host();
    }

    fn host_events(&self) -> Option<BorrowedFd<'_>> {
        Some(self.host.as_fd())
    }

    fn run(&mut self, queues: &mut [Queue<'_>]) -> Result<Option<Instant>, Fault> {
        let [rx, tx, _events] = queues else {
            return Err(Fault::Malformed("vsock needs three queues"));
        };
        loop {
            while self.state.replies.len() < MAX_REPLIES
                && let Some(mut request) = tx.pop()?
            {
                self.accept_packet(&mut request.input)?;
                tx.complete(request, 0)?;
            }
            let stalled = self.state.replies.len() >= MAX_REPLIES;
            self.write_to_host();
            while let Some(mut request) = rx.pop()? {
                let Some(written) = self.fill(&mut request)? else {
                    rx.put_back(request);
                    break;
                };
                rx.complete(request, written)?;
            }
            if !stalled || self.state.replies.len() >= MAX_REPLIES {
                return Ok(None);
            }
        }
    }

    /// The connection is saved open, and no transport reset is sent, so the guest never notices.
    fn save(&mut self) -> Result<SavedState, StateError> {
        SavedState::encode(Kind::Vsock, STATE_VERSION, &self.state)
    }

    fn restore(&mut self, state: &SavedState) -> Result<(), StateError> {
        self.state = state.decode(Kind::Vsock, STATE_VERSION)?;
        Ok(())
    }
}
