//! A request as the server got it.

use std::sync::{Arc, Mutex, OnceLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{HeaderMap, Version};
use tokio::runtime::Handle;

/// What a client sent.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// Such as `GET`.
    pub method: String,
    /// The path and the query.
    pub target: String,
    /// Whether it came by HTTP/2.
    pub is_http2: bool,
    /// All of its headers.
    pub headers: HeaderMap,
    unread: Arc<Mutex<Option<Incoming>>>,
    body: Arc<OnceLock<Vec<u8>>>,
}

impl Request {
    pub(super) fn new(request: hyper::Request<Incoming>) -> Self {
        let (head, body) = request.into_parts();
        Self {
            method: head.method.to_string(),
            target: head.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
            is_http2: head.version == Version::HTTP_2,
            headers: head.headers,
            unread: Arc::new(Mutex::new(Some(body))),
            body: Arc::default(),
        }
    }

    /// The first header of this name.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The `user:password` of Basic authentication.
    pub fn login(&self) -> Option<String> {
        let encoded = self.header("authorization")?.strip_prefix("Basic ")?;
        String::from_utf8(STANDARD.decode(encoded).ok()?).ok()
    }

    /// The whole body, once it is in. Empty if it broke off, was echoed, or was never sent because
    /// the server answered an `Expect` without asking for it.
    pub fn body(&self) -> &[u8] {
        self.body.get_or_init(|| {
            let read = |body: Incoming| Handle::try_current().ok()?.block_on(body.collect()).ok();
            self.take_body().and_then(read).map(|body| body.to_bytes().into()).unwrap_or_default()
        })
    }

    pub(super) fn take_body(&self) -> Option<Incoming> {
        self.unread.lock().expect("no holder panics").take()
    }
}
