//! HTTP/1 on both sides: one request at a time, until either closes or the two upgrade.

use std::pin::pin;

use hyper::body::Incoming;
use hyper::client::conn::http1 as client;
use hyper::server::conn::http1 as server;
use hyper::service::service_fn;
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Mutex;

use super::refusal::Answer;
use super::upload::Upload;
use super::{Failure, Gate, MAX_HEAD};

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
    request: Request<Incoming>,
) -> hyper::Result<Answer> {
    let (mut request, sent) = match gate.admit(request).await {
        Ok(admitted) => admitted,
        Err(answer) => return Ok(answer),
    };
    let guest_end = upgrade::on(&mut request);
    Upload::hold(&mut request);
    let mut upstream = upstream.lock().await;
    upstream.sender.ready().await?;
    let mut response = upstream.sender.send_request(request).await?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        upstream.upgrade = Some((guest_end, upgrade::on(&mut response)));
    }
    sent.finish(response).await
}
