//! Whether a request may go out, and with which secrets.

use std::sync::Arc;

use hyper::header::{CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use hyper::{HeaderMap, Request};

use super::echo::Echoes;
use crate::broker::Shared;
use crate::observer::sanitize_bytes;
use crate::secret::canonical;
use crate::vault::Filled;
use crate::{Loopback, Notice, Problem};

/// TRACE, and TRACK on some servers, send the request back. CONNECT leads to another host.
const REFUSED_METHODS: [&str; 3] = ["CONNECT", "TRACE", "TRACK"];

/// Stands before one connection, whose server has proved to be `host`.
#[derive(Clone)]
pub(super) struct Gate {
    pub(super) shared: Arc<Shared>,
    pub(super) host: Arc<str>,
}

impl Gate {
    pub(super) fn has_secrets(&self) -> bool {
        self.shared.vault().secrets().any(|secret| secret.is_for(&self.host))
    }

    pub(super) fn notify(&self, problem: Problem) -> Notice {
        self.shared.notify(&self.host, problem)
    }

    /// Fills in the request's secrets. On error it must not be sent.
    pub(super) fn admit<B>(&self, request: &mut Request<B>) -> Result<Echoes, Notice> {
        let loopback = Loopback::of(&self.host);
        // Such a server has only one name, and may refuse the guest's for it.
        if let Some(Ok(name)) = loopback.map(|it| format!("localhost:{}", it.port).try_into()) {
            request.headers_mut().insert(HOST, name);
        }
        let host = if loopback.is_some() { "localhost" } else { &self.host };
        check(host, request).map_err(|problem| self.notify(problem))?;
        self.shared.renew(&self.host);
        let target = request.uri().clone();
        let filled = self.shared.vault().fill(&self.host, target.path(), request.headers_mut());
        let Filled { stray, echoes } = filled.map_err(|problem| self.notify(problem))?;
        if let Some(problem) = stray {
            self.notify(problem);
        }
        Ok(Echoes::expect(echoes, request.headers_mut()))
    }
}

fn check<B>(host: &str, request: &Request<B>) -> Result<(), Problem> {
    let method = request.method().as_str();
    if REFUSED_METHODS.iter().any(|refused| method.eq_ignore_ascii_case(refused)) {
        return Err(Problem::Method(method.to_owned()));
    }
    if !is_plainly_framed(request.headers()) {
        return Err(Problem::Framing);
    }
    // Servers differ on which of several counts, so each one must agree.
    let in_target = request.uri().authority().map(|authority| authority.as_str().as_bytes());
    let in_headers = request.headers().get_all(HOST).iter().map(|header| header.as_bytes());
    let mut claims = in_target.into_iter().chain(in_headers).peekable();
    let foreign =
        if claims.peek().is_none() { Some(&[][..]) } else { claims.find(|c| !names(c, host)) };
    foreign.map_or(Ok(()), |claim| Err(Problem::HostDiffers(sanitize_bytes(claim))))
}

/// A server that ends a body elsewhere than we do could take the next request, secrets and all, for
/// data to store (RFC 9112, section 11.2).
fn is_plainly_framed(headers: &HeaderMap) -> bool {
    let all = |name| headers.get_all(name).into_iter().map(|header| header.as_bytes());
    // A proxy before the server drops the headers that `Connection` lists.
    let is_dropped =
        all(CONNECTION).flat_map(|list| list.split(|&byte| byte == b',')).any(|name| {
            let is = |header: &str| name.trim_ascii().eq_ignore_ascii_case(header.as_bytes());
            is("content-length") || is("transfer-encoding")
        });
    !is_dropped
        && all(CONTENT_LENGTH).chain(all(TRANSFER_ENCODING)).count() <= 1
        && all(TRANSFER_ENCODING).all(|coding| coding.eq_ignore_ascii_case(b"chunked"))
}

/// Whether `claim` is `host`, with or without a port.
fn names(claim: &[u8], host: &str) -> bool {
    let Ok(claim) = str::from_utf8(claim) else { return false };
    let (name, port) = claim.split_once(':').unwrap_or((claim, ""));
    canonical(name) == host && port.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(method: &str, target: &str, hosts: &[&str]) -> bool {
        let request = Request::builder().method(method).uri(target);
        let request = hosts.iter().fold(request, |request, &host| request.header(HOST, host));
        check("a.test", &request.body(()).unwrap()).is_ok()
    }

    #[test]
    fn every_claim_must_name_the_host() {
        for host in ["a.test", "A.Test.", "a.test:8443"] {
            assert!(passes("GET", "/", &[host]), "{host}");
            assert!(passes("GET", &format!("https://{host}/"), &[]), "{host}");
        }
        for host in ["b.test", "a.test.b.test", "a.test:1@b.test", "b.test@a.test", "a.test.."] {
            assert!(!passes("GET", "/", &[host]), "{host}");
            assert!(!passes("GET", "/", &["a.test", host]), "{host}");
            assert!(!passes("GET", "https://a.test/", &[host]), "{host}");
            assert!(!passes("GET", &format!("https://{host}/"), &["a.test"]), "{host}");
        }
        assert!(!passes("GET", "/", &[]));
    }

    #[test]
    fn methods_that_reflect_or_tunnel_are_refused_in_any_case() {
        for method in ["TRACE", "trace", "TRACK", "CONNECT"] {
            assert!(!passes(method, "/", &["a.test"]), "{method}");
        }
    }
}
