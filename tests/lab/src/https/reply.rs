//! The answers that a test server can give.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;
use std::thread;

use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Channel, Full};
use hyper::Response;
use hyper::body::Bytes;
use hyper::header::HeaderName;
use tokio::runtime::Handle;

use super::{Request, websocket};

pub(super) type Body = BoxBody<Bytes, hyper::Error>;

/// An answer, made inside an [`HttpsServer`](super::HttpsServer)'s closure.
#[must_use]
pub struct Reply(pub(super) Response<Body>);

impl Reply {
    /// A status and a whole body.
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        let body = Full::from(body.into()).map_err(|never| match never {});
        Self(Response::builder().status(status).body(body.boxed()).expect("a valid status"))
    }

    /// Sets a header.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        let name: HeaderName = name.parse().expect("a valid header name");
        self.0.headers_mut().insert(name, value.parse().expect("a valid header value"));
        self
    }

    /// A `text/event-stream`. Each piece goes out as it is, as soon as the iterator yields it.
    pub fn events(pieces: impl IntoIterator<Item = String> + Send + 'static) -> Self {
        let (mut sender, body) = Channel::new(1);
        let runtime = Handle::current();
        thread::spawn(move || {
            pieces.into_iter().try_for_each(|text| runtime.block_on(sender.send_data(text.into())))
        });
        Self(Response::new(body.boxed())).header("content-type", "text/event-stream")
    }

    /// Sends the request's body and trailers back, as they arrive.
    pub fn echo(request: &Request) -> Self {
        Self(Response::new(request.take_body().expect("a body that is still unread").boxed()))
    }

    /// Accepts a WebSocket, and sends each of its frames back.
    pub fn websocket_echo(request: &Request) -> Self {
        let Some(key) = request.header("sec-websocket-key") else { return Self::new(400, "") };
        let reply = Self::new(101, "").header("upgrade", "websocket");
        reply
            .header("connection", "upgrade")
            .header("sec-websocket-accept", &websocket::accept(key))
    }

    /// Runs `git http-backend` on the repositories in `root`. Anyone who gets here may push.
    pub fn git(request: &Request, root: &Path) -> Self {
        let mut input = tempfile::tempfile().expect("make a temporary file");
        input.write_all(request.body()).and_then(|()| input.rewind()).expect("store the body");
        let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
        let header = |name| request.header(name).unwrap_or_default();
        let mut git = Command::new("git");
        git.arg("http-backend").stdin(input).env("GIT_PROJECT_ROOT", root).envs([
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("REMOTE_USER", "lab"),
            ("REQUEST_METHOD", &request.method),
            ("PATH_INFO", path),
            ("QUERY_STRING", query),
            ("CONTENT_TYPE", header("content-type")),
            ("HTTP_CONTENT_ENCODING", header("content-encoding")),
            ("GIT_PROTOCOL", header("git-protocol")),
        ]);
        Self::from_cgi(&git.output().expect("run git (install git)").stdout)
    }

    /// RFC 3875, section 6.
    fn from_cgi(output: &[u8]) -> Self {
        let end = output.windows(4).position(|bytes| bytes == b"\r\n\r\n").expect("CGI headers");
        let head = String::from_utf8_lossy(&output[..end]);
        let status = head.lines().find_map(|line| line.strip_prefix("Status: ")?[..3].parse().ok());
        let reply = Self::new(status.unwrap_or(200), &output[end + 4..]);
        let headers = head.lines().filter_map(|line| line.split_once(": "));
        headers.fold(reply, |reply, (name, value)| reply.header(name, value))
    }
}
