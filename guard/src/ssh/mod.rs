//! Standing inside git's ssh connections. To the guest we are the server, and to the server we are
//! the user, so only commands that were judged reach it.

mod command;
mod session;
mod upstream;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use clawk_broker::{Place, SshAgent};
use russh::keys::PrivateKey;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::server::{Auth, ChannelOpenHandle, Config, Msg};
use russh::{Channel, ChannelId, Error};
use tokio::net::UnixStream;
use tokio::runtime::{Builder, Handle};

use self::session::Session;
use crate::{Guard, Refusal};

const MAX_CONNECTIONS: usize = 32;
/// A server may be silent for long while it counts objects.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// What a guard proves itself with, to a guest that has been told of it.
pub struct HostKey(PrivateKey);

impl HostKey {
    /// The same `seed` gives the same key.
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(Ed25519Keypair::from_seed(seed).into())
    }

    /// As in `known_hosts`.
    pub fn public(&self) -> String {
        self.0.public_key().to_string()
    }
}

/// Serves one command, and refuses forwarding of every kind.
struct Handler(Option<Session>);

impl russh::server::Handler for Handler {
    type Error = Error;

    async fn auth_none(&mut self, _: &str) -> Result<Auth, Error> {
        Ok(Auth::Accept)
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut russh::server::Session,
    ) -> Result<(), Error> {
        if let Some(session) = self.0.take() {
            reply.accept().await;
            thread::Builder::new().spawn(move || session.serve(channel))?;
        }
        Ok(())
    }

    async fn exec_request(
        &mut self,
        channel: ChannelId,
        _: &[u8],
        session: &mut russh::server::Session,
    ) -> Result<(), Error> {
        session.channel_success(channel)
    }
}

impl Guard {
    /// Takes over a connection to an ssh server of a [strict](crate::Strict::has_ssh_at) guest, and
    /// returns at once. It logs in with the keys of `agent`.
    pub fn serve_ssh(
        self: Arc<Self>,
        place: Place,
        (key, agent): (HostKey, SshAgent),
        guest: OwnedFd,
        server: OwnedFd,
    ) -> io::Result<()> {
        if self.ssh_connections.load(Ordering::Relaxed) >= MAX_CONNECTIONS {
            let reason = format!("{MAX_CONNECTIONS} ssh connections are open already");
            self.refuse(&Refusal::new(&place, "ssh", &reason));
            return Ok(());
        }
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let mut config = Config::default();
        config.keys = vec![key.0];
        config.inactivity_timeout = Some(IDLE_TIMEOUT);
        let serve = move || {
            self.ssh_connections.fetch_add(1, Ordering::Relaxed);
            let guard = self.clone();
            let outcome = runtime.block_on(async {
                let session = Session { guard, place, agent, server, runtime: Handle::current() };
                russh::server::run_stream(config.into(), stream(guest)?, Handler(Some(session)))
                    .await?
                    .await
            });
            if let Err(error) = outcome {
                tracing::debug!("a guarded ssh connection ended: {error}");
            }
            self.ssh_connections.fetch_sub(1, Ordering::Relaxed);
        };
        thread::Builder::new().name("ssh guard".into()).spawn(serve).map(drop)
    }
}

/// Reading, writing and shutting down are the same calls on any stream socket, TCP included.
fn stream(socket: OwnedFd) -> io::Result<UnixStream> {
    let socket = std::os::unix::net::UnixStream::from(socket);
    socket.set_nonblocking(true)?;
    UnixStream::from_std(socket)
}
