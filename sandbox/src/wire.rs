//! Messages between clawk's own processes: a length, JSON, and perhaps some descriptors.
//!
//! JSON lets a newer client talk to a daemon that was started before an upgrade.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::time::Duration;

use rustix::io::retry_on_intr;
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
const MAX_FDS: usize = 3;

/// Any thread may send; one at a time may receive.
pub(crate) struct Connection {
    stream: UnixStream,
    sending: Mutex<()>,
}

impl Connection {
    pub(crate) fn new(stream: impl Into<OwnedFd>) -> Self {
        Self { stream: stream.into().into(), sending: Mutex::default() }
    }

    pub(crate) fn set_timeout(&self, timeout: Duration) -> io::Result<()> {
        self.stream.set_read_timeout(Some(timeout))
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
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !ancillary.push(SendAncillaryMessage::ScmRights(fds)) {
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
        let (mut ancillary, mut prefix) = (RecvAncillaryBuffer::new(&mut space), [0; 4]);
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

    /// Returns when the other end has finished sending, or has died, or on a timeout.
    pub(crate) fn wait_for_hangup(&self) {
        let _ = io::copy(&mut &self.stream, &mut io::sink());
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}
