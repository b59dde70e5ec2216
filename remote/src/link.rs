//! Many channels on one byte stream.
//!
//! The host first prints a line with its [`Hello`]. From then on both sides speak yamux, in which
//! each channel has its own flow control. Only the client opens channels. On the first, each side
//! writes a byte every few seconds: a host that kept writing to a laptop with a closed lid would
//! soon hold its agent up.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};
use std::task::Poll;
use std::time::Duration;

use futures_util::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::runtime::{Builder, Handle};
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;
use tokio_util::compat::TokioAsyncReadCompatExt;
use tokio_util::io::InspectReader;
use yamux::{Config, Connection, Mode, Stream};

/// That of the protocol. A client speaks every earlier one too, since a pod keeps its image.
pub(crate) const VERSION: u32 = 1;
const GREETING: &str = "clawk-remote";
/// A shell's start-up files may print this much before the host runs.
const MAX_NOISE: usize = 64 << 10;
const BEAT: Duration = Duration::from_secs(5);
const MAX_MISSED_BEATS: u32 = 6;
const MAX_CHANNELS: usize = 2048;

/// What a host says first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Hello {
    pub protocol: u32,
    pub version: String,
}

impl Hello {
    pub(crate) fn line() -> String {
        format!("\n{GREETING} {VERSION} {}\n", env!("CARGO_PKG_VERSION"))
    }

    /// Reads nothing after it.
    pub(crate) async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let mut line = Vec::new();
        for _ in 0..MAX_NOISE {
            match from.read_u8().await? {
                b'\n' => match Self::parse(&String::from_utf8_lossy(&line)) {
                    Some(hello) => return Ok(hello),
                    None => line.clear(),
                },
                byte => line.push(byte),
            }
        }
        Err(io::Error::other("something else than clawk answers"))
    }

    fn parse(line: &str) -> Option<Self> {
        let mut words = line.strip_prefix(GREETING)?.split_whitespace();
        let protocol = words.next()?.parse().ok()?;
        Some(Self {
            protocol,
            version: clawk_message::sanitize(format_args!("{:.40}", words.next()?)),
        })
    }
}

/// Runs on a thread of its own, so that any other can block on it.
pub(crate) fn runtime() -> &'static Handle {
    static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.expect("a process can have a few more descriptors");
        let handle = runtime.handle().clone();
        std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
        handle
    });
    &RUNTIME
}

type Opened = oneshot::Sender<Stream>;

/// The client's end. It lasts until the stream ends, or falls silent.
#[derive(Clone)]
pub(crate) struct Link {
    requests: mpsc::UnboundedSender<Opened>,
}

impl Link {
    /// It also ends once `ended` does, which is otherwise dropped with the stream.
    pub(crate) fn start(
        from: impl AsyncRead + Unpin + Send + 'static,
        to: impl AsyncWrite + Unpin + Send + 'static,
        ended: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        let (requests, wanted) = mpsc::unbounded_channel();
        let (first, heartbeat) = oneshot::channel();
        let _ = requests.send(first);
        runtime().spawn(async { beat(heartbeat.await.ok()?).await });
        let link = Self { requests };
        // A command may outlive every other handle.
        let held = link.clone();
        runtime().spawn(async move {
            tokio::select! {
                () = drive(from, to, Mode::Client, wanted, drop) => {}
                () = ended => {}
            }
            drop(held);
        });
        link
    }

    pub(crate) fn is_up(&self) -> bool {
        !self.requests.is_closed()
    }

    pub(crate) fn open(&self) -> io::Result<Stream> {
        let (opened, stream) = oneshot::channel();
        let _ = self.requests.send(opened);
        runtime().block_on(stream).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

/// Is the host's end, and returns when the link has ended. `accept` must not block.
pub(crate) fn serve(
    from: impl AsyncRead + Unpin + Send + 'static,
    to: impl AsyncWrite + Unpin + Send + 'static,
    accept: impl Fn(Stream) + Send + 'static,
) {
    let (_never, wanted) = mpsc::unbounded_channel();
    let sort = move |stream: Stream| match stream.id().val() {
        1 => drop(runtime().spawn(beat(stream))),
        _ => accept(stream),
    };
    let _ = runtime().block_on(runtime().spawn(drive(from, to, Mode::Server, wanted, sort)));
}

async fn beat(stream: Stream) -> Option<()> {
    let (mut from, mut to) = stream.split();
    runtime().spawn(async move { while let Ok(1..) = from.read(&mut [0; 64]).await {} });
    loop {
        to.write_all(&[0]).await.ok()?;
        sleep(BEAT).await;
    }
}

async fn drive(
    from: impl AsyncRead + Unpin,
    to: impl AsyncWrite + Unpin,
    mode: Mode,
    mut wanted: mpsc::UnboundedReceiver<Opened>,
    accept: impl Fn(Stream),
) {
    // Counted in beats, since a machine that has slept has had no chance to hear anything.
    let missed = Arc::new(AtomicU32::new(0));
    let heard = missed.clone();
    let from = InspectReader::new(from, move |_| heard.store(0, Ordering::Relaxed));
    let silence = async {
        while missed.fetch_add(1, Ordering::Relaxed) < MAX_MISSED_BEATS {
            sleep(BEAT).await;
        }
    };
    let mut config = Config::default();
    config.set_max_num_streams(MAX_CHANNELS).set_split_send_size(64 << 10);
    let mut connection = Connection::new(tokio::io::join(from, to).compat(), config, mode);
    let mut waiting = VecDeque::new();
    let work = poll_fn(move |context| {
        while let Poll::Ready(Some(opened)) = wanted.poll_recv(context) {
            waiting.push_back(opened);
        }
        while !waiting.is_empty() {
            match connection.poll_new_outbound(context) {
                Poll::Ready(Ok(stream)) => _ = waiting.pop_front().map(|it| it.send(stream)),
                Poll::Ready(Err(_)) => return Poll::Ready(()),
                Poll::Pending => break,
            }
        }
        loop {
            match std::task::ready!(connection.poll_next_inbound(context)) {
                Some(Ok(stream)) => accept(stream),
                _ => return Poll::Ready(()),
            }
        }
    });
    tokio::select! {
        () = work => {}
        () = silence => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hello_is_found_after_what_a_shell_prints() {
        let text = format!("Welcome!\nclawk-remote is fun\nno newline{}rest", Hello::line());
        let mut bytes = text.as_bytes();
        assert_eq!(runtime().block_on(Hello::read(&mut bytes)).unwrap().protocol, VERSION);
        assert_eq!(bytes, b"rest");
        assert!(runtime().block_on(Hello::read(&mut tokio::io::repeat(b'x'))).is_err());
    }

    #[test]
    fn a_link_that_falls_silent_ends() {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(async {
            let (ours, _asleep) = tokio::io::duplex(1 << 16);
            let (from, to) = tokio::io::split(ours);
            let began = tokio::time::Instant::now();
            drive(from, to, Mode::Server, mpsc::unbounded_channel().1, drop).await;
            assert_eq!(began.elapsed(), BEAT * MAX_MISSED_BEATS);
        });
    }
}
