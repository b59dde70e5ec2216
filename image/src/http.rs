//! A blocking HTTP client that trusts what the host trusts, and speaks in the clear only to
//! loopback, or where the user has asked for that.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use ureq::http::StatusCode;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body};
use url::{Host, Url};

use crate::compression::BUFFER;
use crate::download::PlainHttp;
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

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // TLS failures, such as an untrusted certificate, come as invalid data.
            io::ErrorKind::InvalidData => Self::Lasting(error.to_string()),
            _ => Self::Passing(error.to_string()),
        }
    }
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        match error {
            ureq::Error::Io(error) => error.into(),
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

pub(crate) fn is_loopback(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    })
}

pub(crate) fn same_origin(a: &str, b: &str) -> bool {
    matches!((Url::parse(a), Url::parse(b)), (Ok(a), Ok(b)) if a.origin() == b.origin())
}

/// A remote server may not send us to this host's loopback addresses.
pub(crate) fn check_referral(from: &str, to: &str) -> Result<(), Failure> {
    if is_loopback(to) && !is_loopback(from) {
        return Err(Failure::Lasting("the server points to this host's loopback".into()));
    }
    Ok(())
}

pub(crate) struct Client {
    /// Honours `HTTPS_PROXY` and `NO_PROXY`.
    remote: Agent,
    local: Agent,
    plain: PlainHttp,
}

impl Client {
    pub fn new(plain: PlainHttp) -> Self {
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
        Self { remote: config().build().into(), local: config().proxy(None).build().into(), plain }
    }

    fn agent(&self, url: &str) -> Result<&Agent, Failure> {
        match parse(url)?.scheme() {
            "http" | "https" if is_loopback(url) => Ok(&self.local),
            "https" => Ok(&self.remote),
            "http" if self.plain == PlainHttp::Anywhere => Ok(&self.remote),
            _ => Err(Failure::Lasting("only loopback may be reached without https".into())),
        }
    }

    /// Follows redirects. `Authorization` goes to the first URL's origin alone.
    pub fn get(&self, first: &str, headers: &[(&str, &str)]) -> Result<Response, Failure> {
        let mut url = parse(first)?;
        for _ in 0..MAX_REDIRECTS {
            let mut request = self.agent(url.as_str())?.get(url.as_str());
            for &(name, value) in headers {
                if name != "Authorization" || same_origin(url.as_str(), first) {
                    request = request.header(name, value);
                }
            }
            let response = request.call()?;
            let next = match header(&response, "Location") {
                Some(location) if response.status().is_redirection() => {
                    url.join(location).map_err(|_| invalid_url(location))?
                }
                _ => return Ok(response),
            };
            check_referral(url.as_str(), next.as_str())?;
            url = next;
        }
        Err(Failure::Lasting("it redirects without end".into()))
    }

    pub fn post_form(&self, url: &str, fields: &[(&str, &str)]) -> Result<Response, Failure> {
        Ok(self.agent(url)?.post(parse(url)?.as_str()).send_form(fields.iter().copied())?)
    }
}

pub(crate) fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

pub(crate) fn parse(url: &str) -> Result<Url, Failure> {
    Url::parse(url).map_err(|_| invalid_url(url))
}

fn invalid_url(text: &str) -> Failure {
    Failure::Lasting(format!("{text:?} is not a valid URL"))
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
        io::copy(&mut (&mut body).take(repeated), &mut io::sink())?;
        loop {
            let count = body.read(&mut buffer)?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_for_loopback_alone() {
        let client = Client::new(PlainHttp::LoopbackOnly);
        for url in ["http://localhost:1/", "http://127.0.0.2/", "http://[::1]/", "https://a.test/"]
        {
            assert!(client.agent(url).is_ok(), "{url}");
        }
        for url in ["http://a.test/", "http://localhost.a.test/", "http://localhost@a.test/", "/a"]
        {
            assert!(client.agent(url).is_err(), "{url}");
        }
    }

    #[test]
    fn only_loopback_may_point_to_loopback() {
        assert!(check_referral("https://a.test/", "http://127.0.0.1/").is_err());
        assert!(check_referral("http://localhost/", "http://127.0.0.1/").is_ok());
        assert!(check_referral("https://a.test/", "https://b.test/").is_ok());
    }
}
