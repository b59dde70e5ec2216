//! The guest's ends of connections that cross the control stream. None of them ever blocks.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::os::unix::fs::chown;
use std::os::unix::net::UnixListener;
use std::path::Path;

use clawk_guest::protocol::ChannelId;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
/// Loopback answers at once, unless the server's backlog is full.
const CONNECT_TIMEOUT: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

/// A server that is told to listen on `localhost` may have taken either family.
pub fn connect(port: u16) -> io::Result<OwnedFd> {
    let attempt = |family, address: IpAddr| {
        let socket = net::socket_with(family, SocketType::STREAM, FLAGS, None)?;
        sockopt::set_tcp_nodelay(&socket, true)?;
        match net::connect(&socket, &SocketAddr::new(address, port)) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(error) => return Err(error),
        }
        poll(&mut [PollFd::new(&socket, PollFlags::OUT)], Some(&CONNECT_TIMEOUT))?;
        sockopt::socket_error(&socket)?.map(|()| socket)
    };
    let first = attempt(AddressFamily::INET, Ipv4Addr::LOCALHOST.into());
    Ok(first.or_else(|error| {
        attempt(AddressFamily::INET6, Ipv6Addr::LOCALHOST.into()).or(Err(error))
    })?)
}

struct Listener {
    socket: io::Result<UnixListener>,
    /// A connection is accepted only when the host has asked for one.
    waiting: VecDeque<ChannelId>,
}

/// Unix sockets whose connections go to the host.
#[derive(Default)]
pub struct Listeners(BTreeMap<OsString, Listener>);

impl Listeners {
    /// A failure is reported to whoever asks for a connection.
    pub fn bind(&mut self, path: OsString, uid: u32) {
        let bind = |path: &Path| {
            path.parent().map(fs::create_dir_all).transpose()?;
            let _ = fs::remove_file(path);
            let socket = UnixListener::bind(path)?;
            chown(path, Some(uid), Some(uid)).map(|()| socket)
        };
        let socket =
            bind(path.as_ref()).and_then(|socket| socket.set_nonblocking(true).map(|()| socket));
        self.0.insert(path, Listener { socket, waiting: VecDeque::new() });
    }

    pub fn enqueue(&mut self, path: &OsStr, id: ChannelId) -> io::Result<()> {
        let listener = self.0.get_mut(path).ok_or(io::ErrorKind::NotFound)?;
        listener.socket.as_ref().map_err(|error| io::Error::other(error.to_string()))?;
        listener.waiting.push_back(id);
        Ok(())
    }

    pub fn forget_waiting(&mut self) {
        self.0.values_mut().for_each(|listener| listener.waiting.clear());
    }

    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let wanted = self.0.values().filter(|listener| !listener.waiting.is_empty());
        wanted
            .flat_map(|listener| &listener.socket)
            .map(|socket| PollFd::new(socket, PollFlags::IN))
    }

    pub fn accept(&mut self) -> Option<(ChannelId, io::Result<OwnedFd>)> {
        self.0.values_mut().filter(|listener| !listener.waiting.is_empty()).find_map(|listener| {
            match net::accept_with(listener.socket.as_ref().ok()?, FLAGS) {
                Err(Errno::AGAIN) => None,
                accepted => Some((listener.waiting.pop_front()?, accepted.map_err(Into::into))),
            }
        })
    }
}
