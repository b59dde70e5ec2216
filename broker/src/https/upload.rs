//! A request's body on its way to the server.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::header::EXPECT;
use hyper::{Request, StatusCode};
use tokio::sync::Notify;
use tokio::time::timeout;

/// How long a server has to answer `Expect: 100-continue`, which it may also ignore.
const CONTINUE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Upload {
    /// What a filter has looked at.
    pub(super) read: VecDeque<Bytes>,
    pub(super) rest: Option<Incoming>,
    go_ahead: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
}

impl Upload {
    pub(super) fn new(body: Incoming) -> Self {
        Self { read: VecDeque::new(), rest: Some(body), go_ahead: None }
    }

    pub(super) fn whole(body: Bytes) -> Self {
        Self { read: [body].into(), rest: None, go_ahead: None }
    }

    /// On HTTP/1, reading a body tells the guest to continue, so that waits for the server's word.
    pub(super) fn hold(request: &mut Request<Self>) {
        if request.headers().contains_key(EXPECT) {
            let word = Arc::new(Notify::new());
            let heard = Arc::clone(&word).notified_owned();
            hyper::ext::on_informational(request, move |response| {
                if response.status() == StatusCode::CONTINUE {
                    word.notify_one();
                }
            });
            let go_ahead = async { timeout(CONTINUE_TIMEOUT, heard).await.unwrap_or(()) };
            request.body_mut().go_ahead = Some(Box::pin(go_ahead));
        }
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
        match (self.read.pop_front(), &mut self.rest) {
            (Some(data), _) => Poll::Ready(Some(Ok(Frame::data(data)))),
            (None, Some(rest)) => Pin::new(rest).poll_frame(cx),
            (None, None) => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.read.is_empty() && self.rest.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let read: u64 = self.read.iter().map(|data| data.len() as u64).sum();
        let rest = self.rest.as_ref().map_or(Some(0), |rest| rest.size_hint().exact());
        rest.map_or_else(SizeHint::default, |rest| SizeHint::with_exact(rest.saturating_add(read)))
    }
}
