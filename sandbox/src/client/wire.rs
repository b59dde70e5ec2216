//! Messages between clawk's own processes: a length, JSON, and perhaps some descriptors.
//!
//! JSON lets a newer client talk to a daemon that was started before an upgrade.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{FdFlags, fcntl_setfd, retry_on_intr};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::lock::Locked;
use crate::sys;

/// Room for the longest command line, with every byte spelt as a number.
const MAX_MESSAGE: usize = 16 << 20;
/// A listener, a lock, a command's connection with its three streams, and a receipt.
const MAX_FDS: usize = 7;

/// Any thread may send; one at a time may receive.
pub(crate) struct Connection {
    stream: UnixStream,
    sending: Mutex<()>,
    /// Descriptors are followed by one from [`hold_until_received`].
    has_receipts: bool,
}

impl Connection {
    pub(crate) fn new(stream: impl Into<OwnedFd>) -> Self {
        let has_receipts = sys::LOSES_SOCKETS_IN_FLIGHT;
        Self { stream: stream.into().into(), sending: Mutex::default(), has_receipts }
    }

    pub(crate) fn set_timeout(&self, timeout: Duration) -> io::Result<()> {
        match self.stream.set_read_timeout(Some(timeout)) {
            // macOS refuses once the other end has hung up, when no read can wait anyway.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(()),
            outcome => outcome,
        }
    }

    pub(crate) fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.send_with(message, &[])
    }

    pub(crate) fn send_with(
        &self,
        message: &impl Serialize,
        fds: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        let body = serde_json::to_vec(message)?;
        let frame =
            [&u32::try_from(body.len()).map_err(io::Error::other)?.to_le_bytes()[..], &body]
                .concat();
        let needs_receipt = self.has_receipts && !fds.is_empty();
        let receipt = needs_receipt.then(|| hold_until_received(fds)).transpose()?;
        let fds: Vec<_> = fds.iter().copied().chain(receipt.as_ref().map(AsFd::as_fd)).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !ancillary.push(SendAncillaryMessage::ScmRights(&fds)) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let _turn = self.sending.locked();
        let sent = retry_on_intr(|| {
            net::sendmsg(&self.stream, &[IoSlice::new(&frame)], &mut ancillary, SendFlags::empty())
        })?;
        (&self.stream).write_all(&frame[sent..])
    }

    pub(crate) fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        self.receive_with().map(|(message, _)| message)
    }

    /// Reads exactly one message, so the connection can be handed to another process after it.
    pub(crate) fn receive_with<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let mut prefix = [0; 4];
        let received = retry_on_intr(|| {
            net::recvmsg(
                &self.stream,
                &mut [IoSliceMut::new(&mut prefix)],
                &mut ancillary,
                sys::RECEIVE_FLAGS,
            )
        })?;
        let mut fds = Vec::new();
        for item in ancillary.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = item {
                fds.extend(rights);
            }
        }
        if self.has_receipts {
            fds.pop();
        }
        if sys::RECEIVE_FLAGS.is_empty() {
            fds.iter().try_for_each(|fd| fcntl_setfd(fd, FdFlags::CLOEXEC))?;
        }
        (&self.stream).read_exact(&mut prefix[received.bytes..])?;
        let len = u32::from_le_bytes(prefix) as usize;
        if len > MAX_MESSAGE {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a message is too large"));
        }
        let mut body = vec![0; len];
        (&self.stream).read_exact(&mut body)?;
        Ok((serde_json::from_slice(&body)?, fds))
    }

    /// The other end will read an end of file. It may have gone already, which does as well.
    pub(crate) fn finish_sending(&self) {
        let _ = self.stream.shutdown(Shutdown::Write);
    }

    /// Wakes a thread of ours that is receiving.
    pub(crate) fn finish_receiving(&self) {
        let _ = self.stream.shutdown(Shutdown::Read);
    }

    /// Whether the other end has closed the connection.
    pub(crate) fn has_hung_up(&self) -> bool {
        let mut fds = [PollFd::new(&self.stream, PollFlags::IN)];
        poll(&mut fds, Some(&Timespec::default())).is_ok()
            && fds[0].revents().contains(PollFlags::HUP)
    }

    /// Returns when the other end has finished sending, or has died, or on a timeout.
    pub(crate) fn wait_for_hangup(&self) {
        let _ = io::copy(&mut &self.stream, &mut io::sink());
    }
}

/// Keeps `fds` open in this process until the result, which goes with them, has been closed by
/// their receiver, or by its death.
fn hold_until_received(fds: &[BorrowedFd<'_>]) -> io::Result<OwnedFd> {
    let held = fds.iter().map(BorrowedFd::try_clone_to_owned).collect::<io::Result<Vec<_>>>()?;
    let (mut closed, receipt) = io::pipe()?;
    thread::Builder::new().name("receipt".into()).spawn(move || {
        let _ = io::copy(&mut closed, &mut io::sink());
        drop(held);
    })?;
    Ok(receipt.into())
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(60);

    #[test]
    fn a_socket_is_held_until_its_receipt_is_closed() {
        let (mut near, far) = UnixStream::pair().unwrap();
        near.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
        let receipt = hold_until_received(&[far.as_fd()]).unwrap();
        drop(far);
        assert_eq!(near.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::WouldBlock);
        near.set_read_timeout(Some(TIMEOUT)).unwrap();
        drop(receipt);
        assert_eq!(near.read(&mut [0]).unwrap(), 0);
    }

    #[test]
    fn the_receiver_gets_the_descriptors_and_never_the_receipt() {
        let [sender, receiver] = <[_; 2]>::from(UnixStream::pair().unwrap())
            .map(|end| Connection { has_receipts: true, ..Connection::new(end) });
        let (mut near, far) = UnixStream::pair().unwrap();
        near.set_read_timeout(Some(TIMEOUT)).unwrap();
        sender.send_with(&1, &[far.as_fd(); 3]).and_then(|()| sender.send(&2)).unwrap();
        drop(far);
        for expected in [(1, 3), (2, 0)] {
            let (number, fds) = receiver.receive_with::<u8>().unwrap();
            assert_eq!((number, fds.len()), expected);
        }
        assert_eq!(near.read(&mut [0]).unwrap(), 0);
    }
}
