//! Keeping a login out of the answer to the request that carried it.
//!
//! A Git LFS server tells its client which headers to send with each object, and Gitea and GitLab
//! repeat the request's own `Authorization` there.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::header::{ACCEPT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use hyper::{HeaderMap, Response};

/// Each credential, and what is to stand in its place.
#[derive(Default)]
pub(super) struct Echoes(Vec<(Vec<u8>, Vec<u8>)>);

pub(super) struct Filtered {
    body: Incoming,
    echoes: Echoes,
    /// The end of what has come, in which a credential may begin.
    held: Vec<u8>,
}

impl Echoes {
    /// Nothing could be found in a compressed answer, so the request no longer asks for one.
    pub(super) fn expect(mut pairs: Vec<(Vec<u8>, Vec<u8>)>, request: &mut HeaderMap) -> Self {
        pairs.retain(|(credential, given)| !credential.is_empty() && credential != given);
        if !pairs.is_empty() {
            request.remove(ACCEPT_ENCODING);
        }
        // Some writers of JSON escape the slashes of base64.
        let escape = |(credential, given): &(Vec<u8>, Vec<u8>)| {
            (replace(credential, b"/", b"\\/"), given.clone())
        };
        Self(pairs.iter().map(escape).chain(pairs.iter().cloned()).collect())
    }

    pub(super) fn remove_from(self, mut response: Response<Incoming>) -> Response<Filtered> {
        let kind = response.headers().get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
        let echoes =
            if kind.is_some_and(|it| it.contains("json")) { self } else { Self::default() };
        if !echoes.0.is_empty() {
            response.headers_mut().remove(CONTENT_LENGTH);
        }
        response.map(|body| Filtered { body, echoes, held: Vec::new() })
    }

    /// Returns what can be passed on, now that `data` has followed `held`.
    fn pass(&self, held: &mut Vec<u8>, data: &[u8]) -> Vec<u8> {
        held.extend_from_slice(data);
        let mut text = std::mem::take(held);
        for (credential, given) in &self.0 {
            text = replace(&text, credential, given);
        }
        let longest = self.0.iter().map(|(credential, _)| credential.len()).max().unwrap_or(0);
        *held = text.split_off(text.len().saturating_sub(longest));
        text
    }
}

fn replace(text: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut result = Vec::new();
    let mut copied = 0;
    for at in memchr::memmem::find_iter(text, old) {
        result.extend_from_slice(&text[copied..at]);
        result.extend_from_slice(new);
        copied = at + old.len();
    }
    result.extend_from_slice(&text[copied..]);
    result
}

impl Body for Filtered {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Self { body, echoes, held } = self.get_mut();
        if echoes.0.is_empty() {
            return Pin::new(body).poll_frame(cx);
        }
        while let Some(frame) = ready!(Pin::new(&mut *body).poll_frame(cx)) {
            let passed = echoes.pass(held, &frame?.into_data().unwrap_or_default());
            if !passed.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(passed.into()))));
            }
        }
        Poll::Ready((!held.is_empty()).then(|| Ok(Frame::data(std::mem::take(held).into()))))
    }

    fn is_end_stream(&self) -> bool {
        self.held.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.echoes.0.is_empty() { self.body.size_hint() } else { SizeHint::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_replaced_wherever_the_answer_is_cut() {
        let echoes =
            Echoes::expect(vec![(b"dG9r/2Vu".into(), b"mine".into())], &mut HeaderMap::new());
        let answer = br#"{"a":"Basic dG9r/2Vu","b":"Basic dG9r\/2Vu"}"#;
        for size in 1..answer.len() {
            let mut held = Vec::new();
            let mut seen: Vec<u8> =
                answer.chunks(size).flat_map(|it| echoes.pass(&mut held, it)).collect();
            seen.extend(held);
            assert_eq!(seen, br#"{"a":"Basic mine","b":"Basic mine"}"#, "in pieces of {size}");
        }
    }
}
