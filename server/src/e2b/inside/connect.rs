//! The Connect protocol, with JSON. A plain call has one message each way. In a stream, each
//! message has a byte of flags and its length in front, and the server's last one ends the stream.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use axum::extract::Request;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use clawk_api::{Code, Error, Result};
use clawk_guest::errand::Report;
use futures_util::{StreamExt, stream};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Visit;
use crate::Server;
use crate::e2b::errand::Running;
use crate::e2b::reply::{Refusal, header, parse_json, unsupported};
use crate::failure::{invalid, json};

const PLAIN: &str = "application/json";
const STREAM: &str = "application/connect+json";
const LAST: u8 = 2;
const PREFIX: usize = 5;
/// It has room for 12 MiB of input to a process.
const MAX_MESSAGE: usize = 16 << 20;
const KEEPALIVE: Duration = Duration::from_secs(20);
const PAUSE_TIMEOUT: Duration = Duration::from_secs(120);

pub(super) struct Call {
    pub(super) visit: Visit,
    pub(super) method: String,
    /// After that the client stops waiting.
    pub(super) timeout: Option<Duration>,
    is_stream: bool,
    body: BodyDataStream,
    buffer: Vec<u8>,
}

pub(super) enum Answer {
    One(Value),
    /// A message for each report, and for `None` one that keeps the connection alive.
    Many(Running, fn(Option<Report>) -> Value),
}

fn too_large() -> Error {
    invalid(format!("a message can have at most {} MiB", MAX_MESSAGE >> 20))
}

/// Takes the first message of a stream out of `buffer`, if all of it has come.
pub(super) fn take_message(buffer: &mut Vec<u8>) -> Result<Option<Vec<u8>>> {
    let Some(&[flags, len @ ..]) = buffer.first_chunk::<PREFIX>() else { return Ok(None) };
    match u32::from_be_bytes(len) as usize {
        _ if flags != 0 => Err(unsupported("a compressed message")),
        len if len > MAX_MESSAGE => Err(too_large()),
        len => Ok((buffer.len() >= PREFIX + len)
            .then(|| buffer.drain(..PREFIX + len).skip(PREFIX).collect())),
    }
}

impl Call {
    /// `None` once a stream has ended.
    pub(super) async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let broken = || invalid("the request has broken off");
        loop {
            if self.is_stream
                && let Some(message) = take_message(&mut self.buffer)?
            {
                return parse_json(&message).map(Some);
            }
            if !self.is_stream && self.buffer.len() > MAX_MESSAGE {
                return Err(too_large());
            }
            match timeout(PAUSE_TIMEOUT, self.body.next()).await.map_err(|_| broken())? {
                Some(chunk) => self.buffer.extend_from_slice(&chunk.map_err(|_| broken())?),
                None if !self.is_stream => {
                    return parse_json(&std::mem::take(&mut self.buffer)).map(Some);
                }
                None if self.buffer.is_empty() => return Ok(None),
                None => return Err(broken()),
            }
        }
    }

    pub(super) async fn first<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.next().await?.ok_or_else(|| invalid("the request has no message"))
    }

    pub(super) fn unknown(&self) -> Error {
        unsupported(format_args!("the call {:?}", self.method))
    }
}

fn describe(error: &Error) -> Value {
    let code = match error.code {
        Code::InvalidArgument => "invalid_argument",
        Code::NotFound => "not_found",
        Code::AlreadyExists => "already_exists",
        Code::Unauthorized => "unauthenticated",
        Code::Forbidden => "permission_denied",
        Code::LimitExceeded | Code::DiskFull => "resource_exhausted",
        Code::NotRunning | Code::SandboxStopped => "unavailable",
        Code::Unsupported => "unimplemented",
        Code::TimedOut => "deadline_exceeded",
        _ => "internal",
    };
    json!({ "code": code, "message": error.to_string() })
}

fn envelop(flags: u8, message: &Value) -> Vec<u8> {
    let text = message.to_string();
    let len = u32::try_from(text.len()).expect("a report is at most a few MiB");
    [&[flags], &len.to_be_bytes()[..], text.as_bytes()].concat()
}

fn last(error: Option<&Error>) -> Vec<u8> {
    envelop(LAST, &error.map_or(json!({}), |it| json!({ "error": describe(it) })))
}

fn stream_of(
    errand: Running,
    message: fn(Option<Report>) -> Value,
    deadline: Option<Instant>,
) -> Body {
    Body::from_stream(stream::unfold(Some(errand), move |errand| async move {
        let mut errand = errand?;
        let report = tokio::select! {
            biased;
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                Err(Error::new(Code::TimedOut, "the call has reached its timeout"))
            }
            report = errand.next() => report.map(|it| it.map(Some)),
            () = sleep(KEEPALIVE) => Ok(Some(None)),
        };
        Some(match report {
            Ok(Some(report)) => (Ok(envelop(0, &message(report))), Some(errand)),
            // A broken connection makes an SDK ask what has become of the sandbox.
            Err(error) if error.code == Code::SandboxStopped => (Err(error), None),
            ended => (Ok(last(ended.err().as_ref())), None),
        })
    }))
}

pub(super) async fn serve<F>(server: Arc<Server>, request: Request, work: fn(Call) -> F) -> Response
where
    F: Future<Output = Result<Answer>>,
{
    let (head, body) = request.into_parts();
    let kind = header(&head.headers, "content-type").and_then(|it| it.split(';').next());
    let is_stream = kind == Some(STREAM);
    let timeout = header(&head.headers, "connect-timeout-ms").and_then(|it| it.parse::<u32>().ok());
    let timeout = timeout.filter(|&it| it > 0).map(|it| Duration::from_millis(it.into()));
    let deadline = timeout.map(|it| Instant::now() + it);
    let answer = async {
        let visit = Visit::admit(&server, &head.headers).await?;
        if !is_stream && kind != Some(PLAIN) {
            return Err(unsupported("messages that are not JSON"));
        }
        let method = head.uri.path().rsplit('/').next().unwrap_or_default().into();
        work(Call {
            visit,
            method,
            timeout,
            is_stream,
            body: body.into_data_stream(),
            buffer: Vec::new(),
        })
        .await
    };
    let body = match answer.await {
        Ok(Answer::One(message)) if !is_stream => return json(&message),
        Err(error) if !is_stream => {
            return (Refusal::from(error.clone()).status, json(&describe(&error))).into_response();
        }
        Ok(Answer::One(message)) => [envelop(0, &message), last(None)].concat().into(),
        Ok(Answer::Many(errand, message)) => stream_of(errand, message, deadline),
        Err(error) => last(Some(&error)).into(),
    };
    ([(CONTENT_TYPE, STREAM)], body).into_response()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn a_huge_message_is_refused_at_its_prefix() {
        assert_eq!(take_message(&mut vec![0, 0xff, 0, 0, 0]), Err(too_large()));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn messages_read_back_however_they_are_cut(texts: Vec<String>, step in 1..40usize) {
            let bytes: Vec<u8> = texts.iter().flat_map(|it| envelop(0, &json!(it))).collect();
            let (mut buffer, mut found) = (Vec::new(), Vec::<String>::new());
            for chunk in bytes.chunks(step) {
                buffer.extend(chunk);
                while let Some(message) = take_message(&mut buffer).unwrap() {
                    found.push(parse_json(&message).unwrap());
                }
            }
            prop_assert_eq!((found, buffer), (texts, Vec::new()));
        }
    }
}
