//! The broker's own answers to requests that it does not send.

use std::convert::Infallible;
use std::time::Duration;

use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, EXPECT, HeaderValue};
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::time::timeout;

use super::tls::Tls;
use super::upload::Upload;
use super::{Failure, http1, http2};
use crate::{Notice, Problem, Reply};

/// How long the rest of a refused upload may pause, and how long it may take.
const UPLOAD_PAUSE: Duration = Duration::from_secs(2);
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(20);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

/// The server's answer, or ours.
pub(super) type Answer = Response<Either<super::echo::Filtered, Full<Bytes>>>;

pub(super) async fn refuse(request: Request<Upload>, notice: &Notice) -> Answer {
    let status = match notice.problem {
        // On 401 clients erase their stored login, and on 5xx they retry for minutes.
        Problem::MissingValue(_) | Problem::NotPrinted(_) => StatusCode::FORBIDDEN,
        Problem::HostDiffers(_) => StatusCode::MISDIRECTED_REQUEST,
        Problem::Method(_) => StatusCode::METHOD_NOT_ALLOWED,
        Problem::Framing => StatusCode::BAD_REQUEST,
        Problem::TooLarge => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
        _ => StatusCode::BAD_GATEWAY,
    };
    let body = format!("clawk: {notice}\n").into();
    answer_with(Some(request), Reply { status: status.as_u16(), kind: "text/plain", body }).await
}

pub(super) async fn answer_with(request: Option<Request<Upload>>, reply: Reply) -> Answer {
    // Many clients read no answer until they have sent everything.
    if let Some(request) = request.filter(|request| !request.headers().contains_key(EXPECT)) {
        let mut body = request.into_body();
        let drain =
            async { while let Ok(Some(Ok(_))) = timeout(UPLOAD_PAUSE, body.frame()).await {} };
        let _ = timeout(UPLOAD_TIMEOUT, drain).await;
    }
    let mut answer = Response::new(Either::Right(reply.body.into()));
    *answer.status_mut() = StatusCode::from_u16(reply.status).unwrap_or(StatusCode::FORBIDDEN);
    answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(reply.kind));
    answer
}

/// Serves a connection that has no server behind it. A TLS alert could not give the reason.
pub(super) async fn explain(guest: Tls, is_http2: bool, notice: Notice) -> Result<(), Failure> {
    let guest = TokioIo::new(guest);
    let service = service_fn(move |request: Request<Incoming>| {
        let notice = notice.clone();
        async move { Ok::<_, Infallible>(refuse(request.map(Upload::new), &notice).await) }
    });
    if is_http2 {
        timeout(REQUEST_TIMEOUT, http2::guest_side().serve_connection(guest, service)).await??;
    } else {
        let connection = http1::guest_side().keep_alive(false).serve_connection(guest, service);
        timeout(REQUEST_TIMEOUT, connection).await??;
    }
    Ok(())
}
