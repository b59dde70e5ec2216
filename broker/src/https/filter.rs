//! Letting somebody else decide on each request of a connection.

use std::io::{self, BufRead, Read};
use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::{Buf, Bytes};
use hyper::header::{CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Request};
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::gate::Gate;
use super::upload::Upload;
use crate::Credential;

/// How long a guest may leave a filter waiting for more of a body.
const READ_TIMEOUT: Duration = Duration::from_secs(120);
/// What a filter reads is kept until it has decided.
const MAX_READ: usize = 32 << 20;

/// What the guest has connected to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// A name, in lower case.
    pub host: String,
    /// Its port.
    pub port: u16,
}

/// Decides which requests go out.
pub trait Filter: Send + Sync {
    /// Passes the request, perhaps changed, or answers in the server's place. It may block.
    fn check(&self, exchange: &mut Exchange) -> Result<(), Reply>;

    /// Hears of a connection that was closed because it carries no HTTP. It must not block.
    fn on_other_protocol(&self, place: &Place);
}

/// An answer that the server never gave.
#[derive(Debug)]
pub struct Reply {
    /// Its status.
    pub status: u16,
    /// Its `Content-Type`.
    pub kind: &'static str,
    /// Its body.
    pub body: Vec<u8>,
}

/// A request that has yet to go out. Reading it reads the body, and the server still gets all of that.
pub struct Exchange {
    /// Where it is going.
    pub place: Place,
    /// It came by TLS.
    pub is_secure: bool,
    /// It has placeholders, and no values.
    pub head: Parts,
    body: Upload,
    /// What is left of the last piece in `body.read`.
    unread: Bytes,
    room: usize,
    gate: Gate,
    runtime: Handle,
}

impl Exchange {
    /// Whose credentials it has in its authentication headers.
    pub fn credential(&self) -> Credential {
        self.gate.credential_of(&self.head)
    }

    /// Its authentication headers as the server would get them, for a request of the filter's own.
    pub fn authentication(&self) -> HeaderMap {
        self.gate.authentication_of(&self.head)
    }

    /// Gives the server `body` in place of the guest's.
    pub fn replace_body(&mut self, body: Vec<u8>) {
        self.head.headers.remove(TRANSFER_ENCODING);
        self.head.headers.insert(CONTENT_LENGTH, body.len().into());
        self.body = Upload::whole(body.into());
        self.unread.clear();
    }
}

impl BufRead for Exchange {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while let (true, Some(rest)) = (self.unread.is_empty(), &mut self.body.rest) {
            // Reading has told the guest to continue.
            self.head.headers.remove(EXPECT);
            let next = async { timeout(READ_TIMEOUT, rest.frame()).await };
            match self.runtime.block_on(next)?.transpose().map_err(io::Error::other)? {
                Some(frame) => self.unread = frame.into_data().unwrap_or_default(),
                None => self.body.rest = None,
            }
            // A piece takes memory beside its bytes, however few those are.
            let cost = self.unread.len().max(256);
            self.room = self.room.checked_sub(cost).ok_or(io::ErrorKind::FileTooLarge)?;
            if !self.unread.is_empty() {
                self.body.read.push_back(Bytes::copy_from_slice(&self.unread));
            }
        }
        Ok(&self.unread)
    }

    fn consume(&mut self, amount: usize) {
        self.unread.advance(amount);
    }
}

impl Read for Exchange {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.fill_buf()?.read(buffer)?;
        self.consume(len);
        Ok(len)
    }
}

/// A connection's filter, and where that connection leads.
#[derive(Clone)]
pub(crate) struct Inspection {
    pub(crate) filter: Arc<dyn Filter>,
    pub(crate) place: Place,
}

impl Inspection {
    /// `None` if the filter has panicked.
    pub(super) async fn check(
        &self,
        gate: &Gate,
        request: Request<Upload>,
    ) -> Option<(Request<Upload>, Result<(), Reply>)> {
        let (head, body) = request.into_parts();
        let mut exchange = Exchange {
            place: self.place.clone(),
            is_secure: gate.is_secure,
            head,
            body,
            unread: Bytes::new(),
            room: MAX_READ,
            gate: gate.clone(),
            runtime: Handle::current(),
        };
        let filter = Arc::clone(&self.filter);
        let check = move || {
            let outcome = filter.check(&mut exchange);
            (Request::from_parts(exchange.head, exchange.body), outcome)
        };
        tokio::task::spawn_blocking(check).await.ok()
    }
}
