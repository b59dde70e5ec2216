//! A pipe straight from one pod to another, so that a fork does not pass through the user's laptop.
//!
//! The client gives both a key that is used once. Each frame is its length in four bytes, and then
//! its bytes under ChaCha20-Poly1305, with the side and the frame's number as the nonce.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use clawk_api::{Call, Code, Error, Result};
use clawk_message::Context;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};

use super::Pipe;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Either side may hash a large disk for this long.
const TIMEOUT: Duration = Duration::from_secs(15 * 60);
const MAX_FRAME: u32 = 4 << 20;

pub(crate) struct Peer {
    stream: TcpStream,
    key: LessSafeKey,
    is_listener: bool,
    sent: u64,
    received: u64,
}

fn broken(cause: io::Error) -> Error {
    Error::new(Code::Unreachable, format!("the other pod cannot be reached: {cause}"))
}

fn nonce(is_listener: bool, number: u64) -> Nonce {
    let mut bytes = [0; 12];
    bytes[0] = is_listener.into();
    bytes[4..].copy_from_slice(&number.to_le_bytes());
    Nonce::assume_unique_for_key(bytes)
}

impl Peer {
    fn new(stream: TcpStream, key: &[u8; 32], is_listener: bool) -> io::Result<Self> {
        stream.set_nonblocking(false)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(CONNECT_TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        let key =
            UnboundKey::new(&CHACHA20_POLY1305, key).map_err(|_| io::ErrorKind::InvalidInput)?;
        Ok(Self { stream, key: LessSafeKey::new(key), is_listener, sent: 0, received: 0 })
    }

    /// Tells its port to `listening`, and waits for the one who has the key, or until the call is cancelled.
    pub(crate) fn accept(call: &Call, key: &[u8; 32], listening: impl FnOnce(u16)) -> Result<Self> {
        let any: [SocketAddr; 2] =
            [(Ipv6Addr::UNSPECIFIED, 0).into(), (Ipv4Addr::UNSPECIFIED, 0).into()];
        let listener = TcpListener::bind(&any[..]).context("listen for the other pod")?;
        listener.set_nonblocking(true).context("listen for the other pod")?;
        listening(listener.local_addr().context("listen for the other pod")?.port());
        while !call.is_cancelled() {
            let Ok((stream, _)) = listener.accept() else {
                thread::sleep(Duration::from_millis(5));
                continue;
            };
            let mut peer = Self::new(stream, key, true).map_err(broken)?;
            if peer.receive().is_ok() {
                return peer.stream.set_read_timeout(Some(TIMEOUT)).map_err(broken).map(|()| peer);
            }
        }
        Err(Error::new(Code::Cancelled, "the other pod has not come"))
    }

    pub(crate) fn connect(address: SocketAddr, key: &[u8; 32]) -> Result<Self> {
        let stream = TcpStream::connect_timeout(&address, CONNECT_TIMEOUT).map_err(broken)?;
        let mut peer = Self::new(stream, key, false).map_err(broken)?;
        peer.stream.set_read_timeout(Some(TIMEOUT)).map_err(broken)?;
        peer.send(&[]).map(|()| peer)
    }

    fn read(&mut self) -> io::Result<Vec<u8>> {
        let mut len = [0; 4];
        self.stream.read_exact(&mut len)?;
        let len = Some(u32::from_le_bytes(len)).filter(|&it| it <= MAX_FRAME);
        let mut bytes = vec![0; len.ok_or(io::ErrorKind::InvalidData)? as usize];
        self.stream.read_exact(&mut bytes)?;
        let nonce = nonce(!self.is_listener, self.received);
        self.received += 1;
        let plain = self.key.open_in_place(nonce, Aad::empty(), &mut bytes);
        let len = plain.map_err(|_| io::ErrorKind::InvalidData)?.len();
        bytes.truncate(len);
        Ok(bytes)
    }

    fn write(&mut self, frame: &[u8]) -> io::Result<()> {
        let mut bytes = frame.to_vec();
        let nonce = nonce(self.is_listener, self.sent);
        self.sent += 1;
        let sealed = self.key.seal_in_place_append_tag(nonce, Aad::empty(), &mut bytes);
        sealed.map_err(|_| io::ErrorKind::InvalidInput)?;
        let len = u32::try_from(bytes.len()).map_err(io::Error::other)?;
        self.stream.write_all(&[&len.to_le_bytes()[..], &bytes].concat())
    }
}

impl Pipe for Peer {
    fn send(&mut self, frame: &[u8]) -> Result<()> {
        self.write(frame).map_err(broken)
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        self.read().map_err(broken)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use clawk_api::Caller;

    use super::*;

    #[test]
    fn only_the_pod_with_the_key_is_served() {
        let (told, port) = mpsc::channel();
        let listener = thread::spawn(move || {
            let call = Call::new(Caller::default(), |_| None);
            Peer::accept(&call, &[1; 32], |port| told.send(port).unwrap()).unwrap().send(b"disk")
        });
        let address = (Ipv4Addr::LOCALHOST, port.recv().unwrap()).into();
        assert!(Peer::connect(address, &[2; 32]).unwrap().receive().is_err());
        assert_eq!(Peer::connect(address, &[1; 32]).unwrap().receive().unwrap(), b"disk");
        listener.join().unwrap().unwrap();
    }
}
