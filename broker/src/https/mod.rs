//! The connections that a broker stands in, and the one thread that serves them.

mod echo;
mod filter;
mod gate;
mod http1;
mod http2;
mod refusal;
mod tls;
mod upload;

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;
use std::{io, thread};

use rustix::net::{RecvFlags, recv};
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::runtime::{Builder, Handle};
use tokio::sync::{Semaphore, oneshot};

pub(crate) use self::filter::Inspection;
pub use self::filter::{Exchange, Filter, Place, Reply};
use self::gate::Gate;
pub use self::gate::readings_of;
use self::tls::{Ends, Trust};
use crate::broker::Shared;
use crate::observer::sanitize_bytes;
use crate::secret::canonical;
use crate::{Loopback, Problem};

/// How many connections one broker serves at once. More are closed. Each takes two descriptors.
pub const MAX_CONNECTIONS: usize = 256;
/// The most that a request's or a response's headers may take.
const MAX_HEAD: u32 = 128 << 10;

/// For filters and renewals. Further requests wait for their turn.
const MAX_THREADS: usize = 32;
/// How long a guest may take over its first byte. In HTTP, the client speaks first.
const FIRST_BYTE_TIMEOUT: Duration = Duration::from_secs(20);
/// The type of the record that a hello comes in (RFC 8446, section 5.1).
const TLS_HANDSHAKE: u8 = 22;

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[error("it carries no HTTP")]
struct OtherProtocol;

pub(crate) struct Service {
    thread: Mutex<Option<Thread>>,
    slots: Arc<Semaphore>,
    trust: Arc<OnceLock<Trust>>,
}

/// Ends, with all of its tasks, when this is dropped.
struct Thread {
    runtime: Handle,
    _stop: oneshot::Sender<()>,
}

impl Default for Service {
    fn default() -> Self {
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        Self { thread: Mutex::default(), slots, trust: Arc::default() }
    }
}

impl Service {
    pub(crate) fn serve(
        &self,
        shared: Arc<Shared>,
        host: &str,
        inspection: Option<Inspection>,
        guest: OwnedFd,
        server: OwnedFd,
    ) {
        let host = sanitize_bytes(canonical(host).as_bytes()).into();
        let gate = Gate { shared, host, inspection, is_secure: true };
        let Ok(slot) = Arc::clone(&self.slots).try_acquire_owned() else {
            gate.notify(Problem::Busy);
            return;
        };
        let trust = Arc::clone(&self.trust);
        let task = async move {
            let _slot = slot;
            if let Err(error) = carry(&gate, trust.get_or_init(Trust::load), guest, server).await {
                tracing::debug!(host = &*gate.host, "a brokered connection ended: {error}");
                let is_other = error.is::<OtherProtocol>()
                    || error.downcast_ref().is_some_and(hyper::Error::is_parse);
                if let Some(Inspection { filter, place }) = gate.inspection.filter(|_| is_other) {
                    filter.on_other_protocol(&place);
                }
            }
        };
        match self.runtime() {
            Ok(runtime) => drop(runtime.spawn(task)),
            Err(error) => tracing::warn!("cannot start the broker's thread: {error}"),
        }
    }

    fn runtime(&self) -> io::Result<Handle> {
        let mut thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner);
        let running = thread.take().map_or_else(Thread::start, Ok)?;
        Ok(thread.insert(running).runtime.clone())
    }
}

impl Thread {
    fn start() -> io::Result<Self> {
        let runtime =
            Builder::new_current_thread().max_blocking_threads(MAX_THREADS).enable_all().build()?;
        let (stop, stopped) = oneshot::channel();
        let thread = Self { runtime: runtime.handle().clone(), _stop: stop };
        thread::Builder::new().name("broker".into()).spawn(move || runtime.block_on(stopped))?;
        Ok(thread)
    }
}

async fn carry(gate: &Gate, trust: &Trust, guest: OwnedFd, server: OwnedFd) -> Result<(), Failure> {
    match Loopback::of(&gate.host) {
        Some(Loopback { is_secure: true, .. }) => {
            let server = tls::connect_to_localhost(gate, trust, stream(server)?).await?;
            return http1::relay(gate, stream(guest)?, server).await;
        }
        Some(_) => return http1::relay(gate, stream(guest)?, stream(server)?).await,
        None => {}
    }
    let guest = stream(guest)?;
    if gate.inspection.is_some() && first_byte(&guest).await? != TLS_HANDSHAKE {
        let gate = Gate { is_secure: false, ..gate.clone() };
        return http1::relay(&gate, guest, stream(server)?).await;
    }
    match tls::open(gate, trust, guest, stream(server)?).await? {
        Ends::Opaque(mut guest, mut server) => {
            tokio::io::copy_bidirectional(&mut guest, &mut server).await?;
            Ok(())
        }
        Ends::Http1(guest, server) => http1::relay(gate, guest, server).await,
        Ends::Http2(guest, server) => http2::relay(gate, guest, server).await,
        Ends::Failed { guest, is_http2, notice } => refusal::explain(guest, is_http2, notice).await,
    }
}

/// It stays unread. 0 stands for the end of the stream too.
async fn first_byte(guest: &UnixStream) -> Result<u8, Failure> {
    let mut byte = [0];
    let peek = guest.async_io(Interest::READABLE, || Ok(recv(guest, &mut byte, RecvFlags::PEEK)?));
    tokio::time::timeout(FIRST_BYTE_TIMEOUT, peek).await??;
    Ok(byte[0])
}

/// Reading, writing and shutting down are the same calls on any stream socket, TCP included.
fn stream(socket: OwnedFd) -> io::Result<UnixStream> {
    let socket = std::os::unix::net::UnixStream::from(socket);
    socket.set_nonblocking(true)?;
    UnixStream::from_std(socket)
}
