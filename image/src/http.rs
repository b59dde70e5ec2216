//! A blocking HTTP client that trusts what the host trusts, and speaks in the clear only to
//! loopback.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::IpAddr;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use ureq::http::{StatusCode, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::compression::BUFFER;
use crate::progress::Task;
use crate::{Error, Result};

pub(crate) type Response = ureq::http::Response<Body>;

const MAX_REDIRECTS: usize = 10;
const ATTEMPTS: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(250);

/// A failed request.
pub(crate) enum Failure {
    /// Worth another try.
    Passing(String),
    Lasting(String),
}

impl Failure {
    pub fn of_status(status: StatusCode) -> Self {
        let reason = format!("the server answered {status}");
        match status.as_u16() {
            408 | 429 | 500.. => Self::Passing(reason),
            _ => Self::Lasting(reason),
        }
    }
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        match error {
            // TLS failures, such as an untrusted certificate, come as invalid data.
            ureq::Error::Io(e) if e.kind() == io::ErrorKind::InvalidData => {
                Self::Lasting(e.to_string())
            }
            ureq::Error::Io(e) => Self::Passing(e.to_string()),
            ureq::Error::Timeout(_) | ureq::Error::Protocol(_) => Self::Passing(error.to_string()),
            _ => Self::Lasting(error.to_string()),
        }
    }
}

/// Calls `attempt` until it succeeds, fails for good or has had its tries.
pub(crate) fn retry<T>(url: &str, mut attempt: impl FnMut() -> Result<T, Failure>) -> Result<T> {
    let mut failures = 0;
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(Failure::Passing(_)) if failures + 1 < ATTEMPTS => {
                thread::sleep(FIRST_PAUSE * (1 << failures));
                failures += 1;
            }
            Err(Failure::Passing(reason) | Failure::Lasting(reason)) => {
                return Err(Error::Download { url: url.into(), reason });
            }
        }
    }
}

pub(crate) fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.is_loopback())
}

pub(crate) struct Client {
    /// Honours `HTTPS_PROXY` and `NO_PROXY`.
    remote: Agent,
    local: Agent,
}

impl Client {
    pub fn new() -> Self {
        let roots = rustls_native_certs::load_native_certs().certs;
        let roots: Vec<_> = roots.iter().map(|der| Certificate::from_der(der).to_owned()).collect();
        #[allow(deprecated, reason = "the other provider is a far larger C build")]
        let crypto = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(&roots))
            .unversioned_rustls_crypto_provider(Arc::new(crypto))
            .build();
        let config = || {
            Agent::config_builder()
                .tls_config(tls.clone())
                .user_agent(concat!("clawk/", env!("CARGO_PKG_VERSION")))
                .http_status_as_error(false)
                .max_redirects(0)
                .timeout_connect(Some(Duration::from_secs(15)))
                .timeout_per_read(Some(Duration::from_secs(60)))
        };
        Self { remote: config().build().into(), local: config().proxy(None).build().into() }
    }

    fn agent(&self, uri: &Uri) -> Result<&Agent, Failure> {
        match (uri.scheme_str(), uri.host()) {
            (Some("http" | "https"), Some(host)) if is_loopback(host) => Ok(&self.local),
            (Some("https"), Some(_)) => Ok(&self.remote),
            _ => Err(Failure::Lasting("only loopback may be reached without https".into())),
        }
    }

    /// Follows redirects. `Authorization` goes to the first URL's origin alone.
    pub fn get(&self, url: &str, headers: &[(&str, &str)]) -> Result<Response, Failure> {
        let first = parse(url)?;
        let mut uri = first.clone();
        for _ in 0..MAX_REDIRECTS {
            let same_origin =
                uri.scheme() == first.scheme() && uri.authority() == first.authority();
            let request = (headers.iter())
                .filter(|(name, _)| same_origin || *name != "Authorization")
                .fold(self.agent(&uri)?.get(&uri), |r, (name, value)| r.header(*name, *value));
            let response = request.call()?;
            match header(&response, "Location") {
                Some(location) if response.status().is_redirection() => {
                    uri = parse(&join(&uri, location))?;
                }
                _ => return Ok(response),
            }
        }
        Err(Failure::Lasting("it redirects without end".into()))
    }
}

pub(crate) fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn parse(url: &str) -> Result<Uri, Failure> {
    url.parse().map_err(|_| Failure::Lasting(format!("{url:?} is not a valid URL")))
}

/// Resolves a `Location` (RFC 3986, 5.2). Dot segments are left to the server.
fn join(base: &Uri, location: &str) -> String {
    let scheme = base.scheme_str().unwrap_or_default();
    let authority = base.authority().map_or("", |authority| authority.as_str());
    if location.starts_with("//") {
        format!("{scheme}:{location}")
    } else if location.starts_with('/') {
        format!("{scheme}://{authority}{location}")
    } else if location.split('/').next().is_some_and(|first| first.ends_with(':')) {
        location.into()
    } else {
        let folder = base.path().rsplit_once('/').map_or("", |(folder, _)| folder);
        format!("{scheme}://{authority}{folder}/{location}")
    }
}

/// Fills an empty `file` with at most `limit` bytes, picking up where a broken transfer stopped.
/// `get` sends the request with the headers that it is given.
pub(crate) fn download(
    url: &str,
    mut file: &File,
    limit: u64,
    task: &Task,
    get: impl Fn(&[(&str, &str)]) -> Result<Response, Failure>,
) -> Result<()> {
    let broken = |error: io::Error| Failure::Passing(error.to_string());
    let mut buffer = vec![0; BUFFER];
    let mut received = 0;
    retry(url, || {
        let range = format!("bytes={received}-");
        let range = [("Range", &*range)];
        let response = get(if received == 0 { &[] } else { &range })?;
        let repeated = match response.status() {
            StatusCode::OK => received,
            StatusCode::PARTIAL_CONTENT => 0,
            status => return Err(Failure::of_status(status)),
        };
        let mut body = response.into_body().into_reader();
        io::copy(&mut (&mut body).take(repeated), &mut io::sink()).map_err(broken)?;
        loop {
            let count = body.read(&mut buffer).map_err(broken)?;
            if count == 0 {
                return Ok(());
            }
            received += count as u64;
            if received > limit {
                return Err(Failure::Lasting(format!("it is larger than {limit} bytes")));
            }
            let written = file.write_all(&buffer[..count]);
            written.map_err(|e| Failure::Lasting(format!("it cannot be stored: {e}")))?;
            task.advance(count as u64);
        }
    })
}
