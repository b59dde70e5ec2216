//! Carries vhost-user messages between a socket that QEMU dials and a device's own.
//!
//! QEMU's net front end refuses an inherited socket, and must connect by name. The name is
//! abstract, so there is no file to protect or remove, and only QEMU's process is let in.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use clawk_jail::{Jail, needs};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

/// Request, flags and payload size (the vhost-user specification, "Message Specification").
const HEADER_LEN: usize = 12;
const MAX_PAYLOAD: usize = 4096;
const MAX_FDS: usize = 32;

/// A named socket in front of a device.
pub(crate) struct DeviceSocket {
    listener: UnixListener,
    name: String,
    device: UnixStream,
}

/// A [`DeviceSocket`] with a thread behind it. Drop it once QEMU has ended.
pub(crate) struct Relay {
    named_socket: Arc<DeviceSocket>,
    thread: Option<JoinHandle<io::Result<()>>>,
}

impl DeviceSocket {
    pub(crate) fn new(device: UnixStream) -> io::Result<Self> {
        let socket =
            net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        // The kernel picks a free name of five hex digits.
        net::bind(&socket, &SocketAddrUnix::new_unnamed())?;
        net::listen(&socket, 8)?;
        let listener = UnixListener::from(socket);
        let name =
            String::from_utf8_lossy(listener.local_addr()?.as_abstract_name().unwrap_or_default())
                .into();
        Ok(Self { listener, name, device })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Relays for the process `pid`, once it connects.
    pub(crate) fn admit(self, pid: u32, jail: &Jail) -> io::Result<Relay> {
        let named_socket = Arc::new(self);
        let served = named_socket.clone();
        let needs = needs!(Accept, Descriptors, Threads);
        let thread = jail.spawn("qemu-relay", needs, move || served.serve(pid))?;
        Ok(Relay { named_socket, thread: Some(thread) })
    }

    fn serve(&self, pid: u32) -> io::Result<()> {
        let qemu = loop {
            let (peer, _) = self.listener.accept()?;
            if net::sockopt::socket_peercred(&peer)?.pid.as_raw_pid().cast_unsigned() == pid {
                break peer;
            }
        };
        // From now on, whoever else connects is refused.
        net::shutdown(&self.listener, net::Shutdown::Both)?;
        let relay = |from: &UnixStream, to: &UnixStream| {
            while forward(from, to).is_ok() {}
            to.shutdown(Shutdown::Both)
        };
        thread::scope(|scope| {
            scope.spawn(|| relay(&self.device, &qemu));
            relay(&qemu, &self.device)
        })
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        // Wakes the thread if QEMU never connected. Errors only say how the connection ended.
        let _ = net::shutdown(&self.named_socket.listener, net::Shutdown::Both);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Moves exactly one message, so that descriptors stay attached to the right one.
fn forward(mut from: &UnixStream, mut to: &UnixStream) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
    let mut message = [0; HEADER_LEN + MAX_PAYLOAD];
    let (header, payload) = message.split_at_mut(HEADER_LEN);

    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let received = net::recvmsg(
        from,
        &mut [IoSliceMut::new(header)],
        &mut ancillary,
        RecvFlags::CMSG_CLOEXEC,
    )?;
    let mut fds: Vec<OwnedFd> = Vec::new();
    for item in ancillary.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = item {
            fds.extend(rights);
        }
    }
    drop(ancillary);
    from.read_exact(&mut header[received.bytes..])?;
    let size = u32::from_ne_bytes([header[8], header[9], header[10], header[11]]) as usize;
    from.read_exact(payload.get_mut(..size).ok_or(io::ErrorKind::InvalidData)?)?;

    let fds: Vec<_> = fds.iter().map(AsFd::as_fd).collect();
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(&fds));
    let message = &message[..HEADER_LEN + size];
    let sent = net::sendmsg(to, &[IoSlice::new(message)], &mut ancillary, SendFlags::NOSIGNAL)?;
    to.write_all(&message[sent..])
}
