//! Connecting a host socket, while the guest's SYN waits.

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use mio::{Interest, Token};
use socket2::{SockRef, TcpKeepalive};

use crate::FlowId;
use crate::context::Context;
use crate::name::Name;
use crate::proxy::{self, Proxy};

/// How long one address has to itself before the next is tried too (RFC 8305, section 5).
const STAGGER: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 8;
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_PROXY_REPLY: usize = 8 << 10;
/// After a laptop's sleep, the first probe finds a server that has forgotten the connection, and
/// the last one gives up on a route that is gone.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(15))
    .with_interval(Duration::from_secs(10))
    .with_retries(5);

pub(crate) struct Dial {
    untried: std::vec::IntoIter<SocketAddr>,
    attempts: Vec<TcpStream>,
    next_attempt: Instant,
    deadline: Instant,
    last_error: io::Error,
    connected: Option<TcpStream>,
    tunnel: Option<Tunnel>,
}

pub(crate) enum DialState {
    Connected(TcpStream),
    /// Look again when the socket is ready, or at this time.
    Pending(Instant),
}

impl Dial {
    pub(crate) fn new(addresses: Vec<SocketAddr>, now: Instant) -> Self {
        Self {
            untried: alternate_families(addresses).into_iter(),
            attempts: Vec::new(),
            next_attempt: now,
            deadline: now + TIMEOUT,
            last_error: ErrorKind::AddrNotAvailable.into(),
            connected: None,
            tunnel: None,
        }
    }

    /// Takes the addresses for those of `proxy`, and succeeds only once it has reached `name`.
    pub(crate) fn tunnel(&mut self, proxy: &Proxy, name: &Name, port: u16) {
        let to = format!("{name}:{port}");
        let credentials = proxy::authorization(proxy);
        let request = format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n{credentials}\r\n");
        self.tunnel = Some(Tunnel { unsent: request.into_bytes(), reply: Vec::new() });
    }

    pub(crate) fn advance(&mut self, id: FlowId, cx: &Context) -> io::Result<DialState> {
        if cx.now >= self.deadline {
            return Err(ErrorKind::TimedOut.into());
        }
        let Some(mut stream) = self.connected.take().or_else(|| self.race(id, cx)) else {
            return match (self.attempts.len(), self.untried.len()) {
                (0, _) => Err(std::mem::replace(&mut self.last_error, ErrorKind::Other.into())),
                (_, 0) => Ok(DialState::Pending(self.deadline)),
                _ => Ok(DialState::Pending(self.next_attempt)),
            };
        };
        match self.tunnel.as_mut().map_or(Ok(()), |tunnel| tunnel.negotiate(&mut stream)) {
            Ok(()) => Ok(DialState::Connected(stream)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.connected = Some(stream);
                Ok(DialState::Pending(self.deadline))
            }
            Err(error) => Err(error),
        }
    }

    fn race(&mut self, id: FlowId, cx: &Context) -> Option<TcpStream> {
        loop {
            for stream in std::mem::take(&mut self.attempts) {
                match is_connected(&stream) {
                    Ok(true) => {
                        self.attempts.clear();
                        // If this fails the server has gone, which the first read reports.
                        let _ = SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE);
                        return Some(stream);
                    }
                    Ok(false) => self.attempts.push(stream),
                    Err(error) => (self.last_error, self.next_attempt) = (error, cx.now),
                }
            }
            if cx.now < self.next_attempt {
                return None;
            }
            match connect(self.untried.next()?, id, cx) {
                Ok(stream) => {
                    self.attempts.push(stream);
                    self.next_attempt = cx.now + STAGGER;
                }
                Err(error) => self.last_error = error,
            }
        }
    }
}

/// A broken IPv6 route then costs one stagger, however many addresses the name has.
fn alternate_families(addresses: Vec<SocketAddr>) -> Vec<SocketAddr> {
    let prefers_v4 = addresses.first().is_some_and(SocketAddr::is_ipv4);
    let (first, second): (Vec<_>, Vec<_>) =
        addresses.into_iter().partition(|address| address.is_ipv4() == prefers_v4);
    let pairs = (0..MAX_ADDRESSES).flat_map(|n| [first.get(n), second.get(n)]);
    pairs.flatten().copied().take(MAX_ADDRESSES).collect()
}

fn connect(address: SocketAddr, id: FlowId, cx: &Context) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_nodelay(true)?;
    cx.registry.register(&mut stream, Token(id.0), Interest::READABLE | Interest::WRITABLE)?;
    Ok(stream)
}

fn is_connected(stream: &TcpStream) -> io::Result<bool> {
    if stream.peer_addr().is_ok() {
        return Ok(true);
    }
    stream.take_error()?.map_or(Ok(false), Err)
}

/// A `CONNECT` exchange (RFC 9110, section 9.3.6).
struct Tunnel {
    unsent: Vec<u8>,
    reply: Vec<u8>,
}

impl Tunnel {
    fn negotiate(&mut self, stream: &mut TcpStream) -> io::Result<()> {
        while !self.unsent.is_empty() {
            let sent = stream.write(&self.unsent)?;
            self.unsent.drain(..sent);
        }
        // One byte at a time, because what follows the reply belongs to the guest.
        while !self.reply.ends_with(b"\n\r\n") && !self.reply.ends_with(b"\n\n") {
            let mut byte = [0];
            if stream.read(&mut byte)? == 0 || self.reply.len() >= MAX_PROXY_REPLY {
                return Err(io::Error::other("the proxy sent no HTTP reply"));
            }
            self.reply.extend(byte);
        }
        match self.reply.split(|&byte| byte == b' ').nth(1) {
            Some([b'2', _, _, ..]) => Ok(()),
            status => {
                let status = crate::name::mask(status.unwrap_or_default());
                Err(io::Error::other(format!("the proxy refused with status {status}")))
            }
        }
    }
}
