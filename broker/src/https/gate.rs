//! Whether a request may go out, and with which secrets.

use std::sync::Arc;

use clawk_scope::Reading;
use hyper::body::Incoming;
use hyper::header::{CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING, UPGRADE};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Request, Response};

use super::echo::Echoes;
use super::filter::Inspection;
use super::refusal::{Answer, answer_with, refuse};
use super::upload::Upload;
use crate::broker::Shared;
use crate::observer::sanitize_bytes;
use crate::secret::canonical;
use crate::vault::{Filled, Target, Vault, is_authentication_header};
use crate::{Credential, Loopback, Notice, Problem, Reply, Secret, Use};

/// TRACE, and TRACK on some servers, send the request back. CONNECT leads to another host.
const REFUSED_METHODS: [&str; 3] = ["CONNECT", "TRACE", "TRACK"];

/// Stands before one connection, whose server has proved to be `host`.
#[derive(Clone)]
pub(super) struct Gate {
    pub(super) shared: Arc<Shared>,
    pub(super) host: Arc<str>,
    pub(super) inspection: Option<Inspection>,
    /// It has TLS, or stays on this machine. Only then does it get values.
    pub(super) is_secure: bool,
}

/// What is to be done with the answer to a request that has gone out. Dropping it reports the uses.
pub(super) struct Sent {
    gate: Gate,
    echoes: Echoes,
    used: Vec<String>,
    status: Option<u16>,
}

impl Sent {
    pub(super) async fn finish(mut self, response: Response<Incoming>) -> hyper::Result<Answer> {
        self.status = Some(response.status().as_u16());
        let echoes = std::mem::take(&mut self.echoes);
        drop(self);
        Ok(echoes.remove_from(response).await?.map(http_body_util::Either::Left))
    }
}

impl Drop for Sent {
    fn drop(&mut self) {
        for name in self.used.drain(..) {
            let host = self.gate.host.to_string();
            self.gate.shared.uses.tell(Use { name, host, status: self.status });
        }
    }
}

/// All that a server may take the request for, unless that is too much to list.
pub fn readings_of(head: &Parts) -> Option<Vec<Reading>> {
    let target = head.uri.path_and_query().map_or("", |target| target.as_str());
    let headers = head.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    clawk_scope::readings(head.method.as_str(), target, headers)
}

impl Gate {
    pub(super) fn has_secrets(&self) -> bool {
        self.shared.vault().secrets().any(|secret| secret.is_for(&self.host))
    }

    pub(super) fn notify(&self, problem: Problem) -> Notice {
        self.shared.notify(&self.host, problem)
    }

    /// The request as it is to go out, with its secrets, or else our own answer.
    pub(super) async fn admit(
        &self,
        request: Request<Incoming>,
    ) -> Result<(Request<Upload>, Sent), Answer> {
        let mut request = request.map(Upload::new);
        let loopback = Loopback::of(&self.host);
        // Such a server has only one name, and may refuse the guest's for it.
        if let Some(Ok(name)) = loopback.map(|it| format!("localhost:{}", it.port).try_into()) {
            request.headers_mut().insert(HOST, name);
        }
        let host = if loopback.is_some() { "localhost" } else { &self.host };
        if let Err(problem) = check(host, &request) {
            return Err(refuse(request, &self.notify(problem)).await);
        }
        if let Some(inspection) = &self.inspection {
            // After an upgrade to HTTP/2 or TLS, no request could be seen.
            let upgrades = request.headers().get_all(UPGRADE);
            if upgrades.iter().any(|it| !it.as_bytes().eq_ignore_ascii_case(b"websocket")) {
                request.headers_mut().remove(UPGRADE);
            }
            request = match inspection.check(self, request).await {
                Some((request, Ok(()))) => request,
                Some((request, Err(reply))) => return Err(answer_with(Some(request), reply).await),
                None => {
                    let reply = Reply { status: 500, kind: "text/plain", body: Vec::new() };
                    return Err(answer_with(None, reply).await);
                }
            };
        }
        let (mut head, body) = request.into_parts();
        let due = self.due_in(&head);
        if !due.is_empty() {
            let shared = Arc::clone(&self.shared);
            let _ = tokio::task::spawn_blocking(move || shared.renew(&due)).await;
        }
        let Filled { stray, echoes, used } = match self.fill(&mut head) {
            Ok(filled) => filled,
            Err(problem) => {
                return Err(refuse(Request::from_parts(head, body), &self.notify(problem)).await);
            }
        };
        if let Some(problem) = stray {
            self.notify(problem);
        }
        let echoes = Echoes::expect(echoes, &mut head.headers);
        Ok((
            Request::from_parts(head, body),
            Sent { gate: self.clone(), echoes, used, status: None },
        ))
    }

    /// Without TLS, no secret is for the request.
    fn with_vault<T>(&self, head: &Parts, work: impl FnOnce(&Vault, Target<'_>) -> T) -> T {
        if !self.is_secure {
            return work(&Vault::default(), Target { host: &self.host, path: "", readings: None });
        }
        let vault = self.shared.vault();
        let readings = vault.secrets().any(Secret::has_scopes).then(|| readings_of(head)).flatten();
        work(
            &vault,
            Target { host: &self.host, path: head.uri.path(), readings: readings.as_deref() },
        )
    }

    /// The secrets that must be renewed for this request.
    fn due_in(&self, head: &Parts) -> Vec<Secret> {
        let mut wanted = self.with_vault(head, |vault, target| vault.wanted(target, &head.headers));
        wanted.retain(Secret::is_renewed);
        wanted
    }

    fn fill(&self, head: &mut Parts) -> Result<Filled, Problem> {
        let mut headers = head.headers.clone();
        let filled = self.with_vault(head, |vault, target| vault.fill(target, &mut headers))?;
        head.headers = headers;
        Ok(filled)
    }

    pub(super) fn credential_of(&self, head: &Parts) -> Credential {
        self.with_vault(head, |vault, target| vault.credential_in(target, &head.headers))
    }

    /// It may block.
    pub(super) fn authentication_of(&self, head: &Parts) -> HeaderMap {
        self.shared.renew(&self.due_in(head));
        let mut head = head.clone();
        let _ = self.fill(&mut head);
        let own = head.headers.iter().filter(|(name, _)| is_authentication_header(name.as_str()));
        own.map(|(name, value)| (name.clone(), value.clone())).collect()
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
