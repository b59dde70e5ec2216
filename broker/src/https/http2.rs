//! HTTP/2 on both sides: a stream to the server for each of the guest's.

use std::pin::pin;

use hyper::Request;
use hyper::body::Incoming;
use hyper::client::conn::http2 as client;
use hyper::server::conn::http2 as server;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};

use super::refusal::Answer;
use super::tls::Tls;
use super::upload::Upload;
use super::{Failure, Gate, MAX_HEAD};

const MAX_STREAMS: u32 = 100;
/// For each stream and direction.
const SEND_BUFFER: usize = 64 << 10;

pub(super) fn guest_side() -> server::Builder<TokioExecutor> {
    let mut builder = server::Builder::new(TokioExecutor::new());
    builder.auto_date_header(false).max_header_list_size(MAX_HEAD);
    builder.max_concurrent_streams(MAX_STREAMS).max_send_buf_size(SEND_BUFFER);
    builder
}

pub(super) async fn relay(gate: &Gate, guest: Tls, server: Tls) -> Result<(), Failure> {
    let (sender, server) = client::Builder::new(TokioExecutor::new())
        .max_header_list_size(MAX_HEAD)
        .max_send_buf_size(SEND_BUFFER)
        .handshake(TokioIo::new(server))
        .await?;
    let service = service_fn(|request| forward(gate.clone(), sender.clone(), request));
    let mut guest = pin!(guest_side().serve_connection(TokioIo::new(guest), service));
    tokio::select! {
        served = &mut guest => served?,
        _ = server => {
            guest.as_mut().graceful_shutdown();
            guest.await?;
        }
    }
    Ok(())
}

/// An error resets the guest's stream, with the server's reason if it gave one.
async fn forward(
    gate: Gate,
    mut sender: client::SendRequest<Upload>,
    request: Request<Incoming>,
) -> Result<Answer, Failure> {
    let (request, sent) = match gate.admit(request).await {
        Ok(admitted) => admitted,
        Err(answer) => return Ok(answer),
    };
    match sender.try_send_request(request).await {
        Ok(response) => Ok(sent.finish(response).await?),
        // It was never sent, and this tells the client that a retry is safe (RFC 9113, 8.7).
        Err(error) if error.message().is_some() => {
            Err(h2::Error::from(h2::Reason::REFUSED_STREAM).into())
        }
        Err(error) => Err(error.into_error().into()),
    }
}
