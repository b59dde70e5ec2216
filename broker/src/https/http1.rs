//! HTTP/1 on both sides: one request at a time, until either closes or the two upgrade.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http_body_util::Either;
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::client::conn::http1 as client;
use hyper::header::EXPECT;
use hyper::server::conn::http1 as server;
use hyper::service::service_fn;
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Mutex, Notify};
use tokio::time::timeout;

use super::refusal::{Answer, refuse};
use super::{Failure, Gate, MAX_HEAD};

/// How long a server has to answer `Expect: 100-continue`, which it may also ignore.
const CONTINUE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_HEADERS: usize = 256;

struct Upstream {
    sender: client::SendRequest<Upload>,
    /// The guest's end and the server's, once the server has switched protocols.
    upgrade: Option<(OnUpgrade, OnUpgrade)>,
}

pub(super) fn guest_side() -> server::Builder {
    let mut builder = server::Builder::new();
    builder.preserve_header_case(true).auto_date_header(false);
    builder.max_buf_size(MAX_HEAD as usize).max_headers(MAX_HEADERS);
    builder
}

pub(super) async fn relay(
    gate: &Gate,
    guest: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    server: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<(), Failure> {
    let (sender, server) = client::Builder::new()
        .preserve_header_case(true)
        .max_buf_size(MAX_HEAD as usize)
        .max_headers(MAX_HEADERS)
        .handshake(TokioIo::new(server))
        .await?;
    let server = tokio::spawn(server.with_upgrades());
    let upstream = Mutex::new(Upstream { sender, upgrade: None });
    let service = service_fn(|request| forward(gate, &upstream, request));
    let mut guest =
        pin!(guest_side().serve_connection(TokioIo::new(guest), service).with_upgrades());
    let server_closed = async {
        let _ = server.await;
        upstream.lock().await.upgrade.is_none()
    };
    tokio::select! {
        served = &mut guest => served?,
        true = server_closed => {
            guest.as_mut().graceful_shutdown();
            guest.await?;
        }
    }
    let upgrade = upstream.lock().await.upgrade.take();
    if let Some((guest, server)) = upgrade {
        let mut guest = TokioIo::new(guest.await?);
        let mut server = TokioIo::new(server.await?);
        tokio::io::copy_bidirectional(&mut guest, &mut server).await?;
    }
    Ok(())
}

/// An error closes the guest's connection with no answer, which is what the server did to ours.
async fn forward(
    gate: &Gate,
    upstream: &Mutex<Upstream>,
    mut request: Request<Incoming>,
) -> hyper::Result<Answer> {
    let echoes = match gate.admit(&mut request) {
        Ok(echoes) => echoes,
        Err(notice) => return Ok(refuse(request, &notice).await),
    };
    let guest_end = upgrade::on(&mut request);
    let mut upstream = upstream.lock().await;
    upstream.sender.ready().await?;
    let mut response = upstream.sender.send_request(Upload::hold(request)).await?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        upstream.upgrade = Some((guest_end, upgrade::on(&mut response)));
    }
    Ok(echoes.remove_from(response).map(Either::Left))
}

/// A request's body. Reading it tells the guest to continue, so that waits for the server's word.
struct Upload {
    body: Incoming,
    go_ahead: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
}

impl Upload {
    fn hold(request: Request<Incoming>) -> Request<Self> {
        let mut request = request.map(|body| Self { body, go_ahead: None });
        if request.headers().contains_key(EXPECT) {
            let word = Arc::new(Notify::new());
            let heard = Arc::clone(&word).notified_owned();
            hyper::ext::on_informational(&mut request, move |response| {
                if response.status() == StatusCode::CONTINUE {
                    word.notify_one();
                }
            });
            let go_ahead = async { timeout(CONTINUE_TIMEOUT, heard).await.unwrap_or(()) };
            request.body_mut().go_ahead = Some(Box::pin(go_ahead));
        }
        request
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if let Some(go_ahead) = &mut self.go_ahead {
            ready!(go_ahead.as_mut().poll(cx));
            self.go_ahead = None;
        }
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
