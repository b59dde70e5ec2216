//! Keeping a secret's value out of the answer to the request that carried it.
//!
//! Servers quote a bad token in an error, or list a request's headers. A Git LFS server tells its
//! client which headers to send with each object, and Gitea and GitLab repeat the request's own
//! `Authorization` there. So the guest finds its placeholder wherever the value stood.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http_body_util::BodyExt;
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::header::{ACCEPT_ENCODING, CONTENT_LENGTH, HeaderValue};
use hyper::{HeaderMap, Response, StatusCode};
use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

/// An answer with a stated length of up to this is read whole, so that its new length can be stated.
const MAX_WHOLE: u64 = 1 << 20;
/// RFC 3986, section 2.3.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Each credential, and what is to stand in its place.
#[derive(Default)]
pub(super) struct Echoes(Vec<(Vec<u8>, Vec<u8>)>);

pub(super) struct Filtered {
    /// `None` once it has ended.
    body: Option<Incoming>,
    echoes: Echoes,
    /// The end of what has come, in which a credential may begin.
    held: Vec<u8>,
    trailers: Option<HeaderMap>,
}

impl Echoes {
    /// Nothing could be found in a compressed answer, so the request no longer asks for one.
    pub(super) fn expect(pairs: Vec<(Vec<u8>, Vec<u8>)>, request: &mut HeaderMap) -> Self {
        let mut all = Vec::new();
        for (credential, given) in pairs.iter().filter(|(credential, given)| credential != given) {
            let in_url = |text| percent_encode(text, RESERVED).to_string().into_bytes();
            // Some writers of JSON escape slashes.
            for pair in [
                (credential.clone(), given.clone()),
                (replace(credential, b"/", b"\\/"), given.clone()),
                (in_url(credential), in_url(given)),
            ] {
                if all.iter().all(|(known, _)| *known != pair.0) {
                    all.push(pair);
                }
            }
        }
        if !all.is_empty() && request.contains_key(ACCEPT_ENCODING) {
            request.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        Self(all)
    }

    pub(super) async fn remove_from(
        mut self,
        mut response: Response<Incoming>,
    ) -> hyper::Result<Response<Filtered>> {
        self.remove_from_headers(response.headers_mut());
        let reason = response.extensions().get::<hyper::ext::ReasonPhrase>();
        if reason.is_some_and(|reason| self.is_in(reason.as_bytes())) {
            response.extensions_mut().remove::<hyper::ext::ReasonPhrase>();
        }
        let (mut head, body) = response.into_parts();
        let is_part = head.status == StatusCode::PARTIAL_CONTENT;
        match body.size_hint().exact().filter(|_| !self.0.is_empty()) {
            Some(1..=MAX_WHOLE) if !is_part => {
                let whole = body.collect().await?;
                let trailers = whole.trailers().cloned();
                let held = self.replace_in(&whole.to_bytes());
                head.headers.insert(CONTENT_LENGTH, held.len().into());
                let body = Filtered { body: None, echoes: self, held, trailers };
                return Ok(Response::from_parts(head, body));
            }
            // Its length must hold.
            Some(_) => self.0.iter_mut().for_each(|(old, new)| *new = vec![b'*'; old.len()]),
            None => {}
        }
        let body = Filtered { body: Some(body), echoes: self, held: Vec::new(), trailers: None };
        Ok(Response::from_parts(head, body))
    }

    fn remove_from_headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut().filter(|value| self.is_in(value.as_bytes())) {
            let clean = HeaderValue::try_from(self.replace_in(value.as_bytes()));
            *value = clean.unwrap_or(HeaderValue::from_static(""));
        }
    }

    fn is_in(&self, text: &[u8]) -> bool {
        self.0.iter().any(|(credential, _)| memmem::find(text, credential).is_some())
    }

    fn replace_in(&self, text: &[u8]) -> Vec<u8> {
        self.0.iter().fold(text.into(), |text, (old, new)| replace(&text, old, new))
    }

    /// Returns what can be passed on, now that `data` has followed `held`. Only the start of a
    /// credential is held back, so a stream of events is not delayed.
    fn pass(&self, held: &mut Vec<u8>, mut data: Bytes) -> Bytes {
        if !held.is_empty() {
            held.extend_from_slice(&data);
            data = std::mem::take(held).into();
        }
        if self.is_in(&data) {
            data = self.replace_in(&data).into();
        }
        let start_of = |(credential, _): &(Vec<u8>, _)| {
            let first = data.len().saturating_sub(credential.len());
            (first..data.len()).find(|&at| credential.starts_with(&data[at..]))
        };
        if let Some(at) = self.0.iter().filter_map(start_of).min() {
            *held = data.split_off(at).into();
        }
        data
    }
}

fn replace(text: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut result = Vec::new();
    let mut copied = 0;
    for at in memmem::find_iter(text, old) {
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
        let Self { body, echoes, held, trailers } = self.get_mut();
        while let Some(incoming) = body {
            match ready!(Pin::new(incoming).poll_frame(cx)).transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => {
                    let passed = echoes.pass(held, data);
                    if !passed.is_empty() {
                        return Poll::Ready(Some(Ok(Frame::data(passed))));
                    }
                }
                Some(Err(frame)) => *trailers = frame.into_trailers().ok(),
                None => *body = None,
            }
        }
        if !held.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(held).into()))));
        }
        trailers.iter_mut().for_each(|trailers| echoes.remove_from_headers(trailers));
        Poll::Ready(trailers.take().map(Frame::trailers).map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.held.is_empty()
            && self.trailers.is_none()
            && self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.body.as_ref().map_or(Some(0), |body| body.size_hint().exact());
        let all = rest.map(|rest| rest.saturating_add(self.held.len() as u64));
        all.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn echoes() -> Echoes {
        Echoes::expect(vec![(b"dG9r/2Vu".into(), b"mine".into())], &mut HeaderMap::new())
    }

    #[test]
    fn a_credential_is_replaced_wherever_the_answer_is_cut() {
        let answer = br#"{"a":"Basic dG9r/2Vu","b":"ddG9r\/2Vu","c":"?dG9r%2F2Vu"}dG"#;
        for size in 1..answer.len() {
            let mut held = Vec::new();
            let pass = |piece| echoes().pass(&mut held, Bytes::from_static(piece));
            let mut seen: Vec<u8> = answer.chunks(size).flat_map(pass).collect();
            seen.extend(held);
            assert_eq!(seen, br#"{"a":"Basic mine","b":"dmine","c":"?mine"}dG"#, "by {size}");
        }
    }

    #[test]
    fn an_event_is_passed_on_whole() {
        assert_eq!(echoes().pass(&mut Vec::new(), "data: d\n\n".into()), "data: d\n\n");
    }
}
