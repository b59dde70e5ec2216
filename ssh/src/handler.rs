//! The answers to a client's requests. Each channel is served on threads of its own.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::thread;

use clawk_api::{Process, Tunnel};
use russh::server::{Auth, ChannelOpenHandle, Msg, Session, VerifiedPublicKey};
use russh::{Channel, ChannelId, ChannelOpenFailure, Error, Pty};
use tokio::runtime::Handle;

use crate::{Target, channel};

pub(crate) struct Handler {
    target: Target,
    /// The input of each listener in the guest, by its port. Dropping it ends the listener.
    listeners: HashMap<u32, Box<dyn Write + Send>>,
}

impl Handler {
    pub(crate) fn new(target: Target) -> Self {
        Self { target, listeners: HashMap::new() }
    }

    fn connect(&self, tunnel: Tunnel, channel: Channel<Msg>, reply: ChannelOpenHandle) {
        let target = self.target.clone();
        let runtime = Handle::current();
        thread::spawn(move || match channel::connect(&target, tunnel) {
            Some(process) => {
                runtime.block_on(reply.accept());
                channel::carry(&runtime, channel, process);
            }
            None => runtime.block_on(reply.reject(ChannelOpenFailure::ConnectFailed)),
        });
    }
}

/// Whoever can start this process can run `clawk` too, so every login is right.
impl russh::server::Handler for Handler {
    type Error = Error;

    async fn auth_none(&mut self, _: &str) -> Result<Auth, Error> {
        Ok(Auth::Accept)
    }

    async fn auth_password(&mut self, _: &str, _: &str) -> Result<Auth, Error> {
        Ok(Auth::Accept)
    }

    async fn auth_publickey(&mut self, _: &str, _: VerifiedPublicKey<'_>) -> Result<Auth, Error> {
        Ok(Auth::Accept)
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Error> {
        reply.accept().await;
        let target = self.target.clone();
        let runtime = Handle::current();
        thread::spawn(move || channel::serve_session(&runtime, &target, channel));
        Ok(())
    }

    async fn channel_open_direct_tcpip(
        &mut self,
        channel: Channel<Msg>,
        host: &str,
        port: u32,
        _: &str,
        _: u32,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Error> {
        self.connect(Tunnel::Tcp(host.into(), port.try_into().unwrap_or(0)), channel, reply);
        Ok(())
    }

    async fn channel_open_direct_streamlocal(
        &mut self,
        channel: Channel<Msg>,
        path: &str,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Error> {
        self.connect(Tunnel::Unix(path.into()), channel, reply);
        Ok(())
    }

    async fn pty_request(
        &mut self,
        channel: ChannelId,
        _: &str,
        _: u32,
        _: u32,
        _: u32,
        _: u32,
        _: &[(Pty, u32)],
        session: &mut Session,
    ) -> Result<(), Error> {
        session.channel_success(channel)
    }

    async fn env_request(
        &mut self,
        channel: ChannelId,
        _: &str,
        _: &str,
        session: &mut Session,
    ) -> Result<(), Error> {
        session.channel_success(channel)
    }

    async fn shell_request(
        &mut self,
        channel: ChannelId,
        session: &mut Session,
    ) -> Result<(), Error> {
        session.channel_success(channel)
    }

    async fn exec_request(
        &mut self,
        channel: ChannelId,
        _: &[u8],
        session: &mut Session,
    ) -> Result<(), Error> {
        session.channel_success(channel)
    }

    async fn subsystem_request(
        &mut self,
        channel: ChannelId,
        name: &str,
        session: &mut Session,
    ) -> Result<(), Error> {
        if name == channel::SFTP {
            session.channel_success(channel)
        } else {
            session.channel_failure(channel)
        }
    }

    /// It would give the guest the user's screen and keyboard.
    async fn x11_request(
        &mut self,
        channel: ChannelId,
        _: bool,
        _: &str,
        _: &str,
        _: u32,
        session: &mut Session,
    ) -> Result<(), Error> {
        session.channel_failure(channel)
    }

    async fn tcpip_forward(
        &mut self,
        address: &str,
        port: &mut u32,
        session: &mut Session,
    ) -> Result<bool, Error> {
        let Ok(wanted) = u16::try_from(*port) else { return Ok(false) };
        let target = self.target.clone();
        let listen = move || {
            let process = target
                .service
                .open_tunnel(&target.call, Some(&target.name), Tunnel::Listen(wanted))
                .ok()?;
            let Process { stdin, stdout, control, .. } = process;
            let mut output = BufReader::new(stdout);
            let port: u16 = next_line(&mut output)?.parse().ok()?;
            Some((u32::from(port), stdin, output, control))
        };
        let Ok(Some((bound, stdin, mut output, control))) =
            tokio::task::spawn_blocking(listen).await
        else {
            return Ok(false);
        };
        if *port == 0 {
            *port = bound;
        }
        self.listeners.insert(*port, stdin);
        let (address, port) = (address.to_owned(), *port);
        let target = self.target.clone();
        let client = session.handle();
        let runtime = Handle::current();
        thread::spawn(move || {
            let _listener = control;
            while let Some(path) = next_line(&mut output) {
                let Some(process) = channel::connect(&target, Tunnel::Unix(path)) else { continue };
                let opening = client.channel_open_forwarded_tcpip(&address, port, "127.0.0.1", 0);
                let Ok(channel) = runtime.block_on(opening) else { continue };
                let runtime = runtime.clone();
                thread::spawn(move || channel::carry(&runtime, channel, process));
            }
        });
        Ok(true)
    }

    async fn cancel_tcpip_forward(
        &mut self,
        _: &str,
        port: u32,
        _: &mut Session,
    ) -> Result<bool, Error> {
        Ok(self.listeners.remove(&port).is_some())
    }
}

/// The guest writes it, so its length is limited.
fn next_line(output: &mut impl BufRead) -> Option<String> {
    let mut line = String::new();
    std::io::Read::take(output, 256).read_line(&mut line).ok()?;
    line.strip_suffix('\n').map(String::from)
}
