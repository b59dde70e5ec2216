//! Ports of the host's loopback that lead into the guest.

use std::io::{self, PipeWriter};
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use clawk_guest::protocol::Open;
use clawk_message::Context;
use rustix::event::{PollFd, PollFlags, poll};

use crate::{Error, GuestStream, Vm};

/// How long to wait when the process is out of descriptors.
const BACK_OFF: Duration = Duration::from_millis(100);

/// A port on the host's loopback. Dropping it frees the port; open connections carry on.
#[must_use = "the port is closed when this is dropped"]
pub struct Listening {
    port: u16,
    acceptor: Option<(PipeWriter, JoinHandle<()>)>,
}

impl Vm {
    /// Leads the port `host` of the host's loopback to the port `guest`. With 0 for `host`, a free
    /// port is chosen. While nothing listens in the guest, connections are closed at once.
    pub fn forward(&self, host: u16, guest: u16) -> Result<Listening, Error> {
        let control = self.parts.control.clone();
        Listening::bind(host, move |client| {
            let control = control.clone();
            let relay = move || {
                control
                    .open(Open::Port(guest))
                    .map(|channel| GuestStream::new(channel).relay(client))
            };
            let _ = thread::Builder::new().name("forward".into()).spawn(relay);
        })
    }
}

impl Listening {
    /// The port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Listens on `port` of the loopback, for both IP families, and hands each connection to `serve`
    /// in turn. With [`Vm::connect`], this makes a forward whose port outlives one VM.
    pub fn bind(port: u16, serve: impl Fn(TcpStream) + Send + 'static) -> Result<Self, Error> {
        let (port, listeners) = bind_both_families(port).map_err(|cause| match cause.kind() {
        io::ErrorKind::AddrInUse => Error::Invalid(format!(
            "port {port} of the host is in use; stop what listens there, or forward another port"
        )),
        io::ErrorKind::PermissionDenied => Error::Invalid(format!(
            "port {port} of the host is only for root; forward a port above 1023"
        )),
        _ => Error::Host { action: format!("listen on port {port}"), cause },
    })?;
        let (stopped, stop) = io::pipe().context("create a pipe")?;
        let accept = move || {
            let mut fds: Vec<_> =
                listeners.iter().map(|listener| PollFd::new(listener, PollFlags::IN)).collect();
            fds.push(PollFd::new(&stopped, PollFlags::IN));
            while poll(&mut fds, None).is_err() || fds[listeners.len()].revents().is_empty() {
                for listener in &listeners {
                    match listener.accept() {
                        Ok((client, _)) => {
                            // A connection that is reset already fails these, and then its first read.
                            let _ = (client.set_nonblocking(false), client.set_nodelay(true));
                            serve(client);
                        }
                        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                        Err(_) => thread::sleep(BACK_OFF),
                    }
                }
            }
        };
        let thread =
            thread::Builder::new().name("listen".into()).spawn(accept).context("start a thread")?;
        Ok(Self { port, acceptor: Some((stop, thread)) })
    }
}

/// `localhost` may mean either family, so a port that is taken in one of them is taken.
fn bind_both_families(port: u16) -> io::Result<(u16, Vec<TcpListener>)> {
    let first = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    let port = first.local_addr()?.port();
    let second = match TcpListener::bind((Ipv6Addr::LOCALHOST, port)) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Err(error),
        // The host may have no IPv6.
        outcome => outcome.ok(),
    };
    let listeners: Vec<_> = [first].into_iter().chain(second).collect();
    listeners.iter().try_for_each(|listener| listener.set_nonblocking(true))?;
    Ok((port, listeners))
}

impl Drop for Listening {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.acceptor.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
