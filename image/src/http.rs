//! A blocking HTTP client that trusts what the host trusts, and speaks in the clear only to
//! loopback, or where the user has asked for that.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{env, thread};

use clawk_proxy::{ProxySettings, Scheme};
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
/// The seconds before each further try.
const PAUSES: [u64; 3] = [1, 3, 9];
/// A server that asks for a longer pause is given up on.
const MAX_PAUSE: Duration = Duration::from_secs(60);

/// A failed request.
pub(crate) enum Failure {
    /// Worth another try.
    Passing(String),
    /// Worth another try after the pause that the server asked for.
    Busy(String, Duration),
    Lasting(String),
}

impl Failure {
    pub fn of_response(response: &Response) -> Self {
        let status = response.status();
        let reason = format!("the server answered {status}");
        match (status.as_u16(), header(response, "Retry-After").and_then(pause_until)) {
            (408 | 429 | 500.., None) => Self::Passing(reason),
            (408 | 429 | 500.., Some(pause)) if pause <= MAX_PAUSE => Self::Busy(reason, pause),
            (408 | 429 | 500.., Some(pause)) => {
                let minutes = pause.as_secs().div_ceil(60);
                Self::Lasting(format!("{reason}, and asks to wait for {minutes} minutes"))
            }
            _ => Self::Lasting(reason),
        }
    }

    pub fn with_remark(mut self, remark: &str) -> Self {
        let (Self::Passing(reason) | Self::Busy(reason, _) | Self::Lasting(reason)) = &mut self;
        *reason = format!("{reason} ({remark})");
        self
    }
}

/// Reads seconds or a date (RFC 9110, 10.2.3).
fn pause_until(retry_after: &str) -> Option<Duration> {
    retry_after.parse().map(Duration::from_secs).ok().or_else(|| {
        let date = httpdate::parse_http_date(retry_after).ok()?;
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    })
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{
            BrokenPipe, ConnectionAborted, ConnectionReset, TimedOut, UnexpectedEof,
        };
        if error.get_ref().is_some_and(|inner| inner.is::<ureq::Error>()) {
            return ureq::Error::from(error).into();
        }
        match error.kind() {
            // A host that is offline, and an untrusted certificate, come as other kinds.
            TimedOut | UnexpectedEof | BrokenPipe | ConnectionReset | ConnectionAborted => {
                Self::Passing(error.to_string())
            }
            _ => Self::Lasting(error.to_string()),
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
    let mut pauses = PAUSES.into_iter().map(Duration::from_secs);
    loop {
        match (attempt(), pauses.next()) {
            (Ok(value), _) => return Ok(value),
            (Err(Failure::Passing(_)), Some(pause)) => thread::sleep(pause),
            (Err(Failure::Busy(_, asked)), Some(pause)) => thread::sleep(pause.max(asked)),
            (
                Err(Failure::Passing(reason) | Failure::Busy(reason, _) | Failure::Lasting(reason)),
                _,
            ) => {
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
    agent: Agent,
    proxies: ProxySettings,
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
        let config = Agent::config_builder()
            .tls_config(tls)
            .user_agent(concat!("clawk/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .timeout_connect(Some(Duration::from_secs(15)))
            .timeout_per_read(Some(Duration::from_secs(60)));
        let proxies =
            ProxySettings::from_vars(|name| env::var(name).ok(), &[Scheme::Http, Scheme::Https]);
        Self { agent: config.build().into(), proxies, plain }
    }

    /// The proxy for a URL that may be asked for.
    fn route(&self, url: &Url) -> Result<Option<ureq::Proxy>, Failure> {
        let scheme = match url.scheme() {
            "https" => Scheme::Https,
            "http" if is_loopback(url.as_str()) || self.plain == PlainHttp::Anywhere => {
                Scheme::Http
            }
            _ => return Err(Failure::Lasting("only loopback may be reached without https".into())),
        };
        let host = url.host_str().unwrap_or_default();
        let port = url.port_or_known_default().unwrap_or_default();
        let proxy = self.proxies.choose(scheme, host, port);
        Ok(proxy.map(|proxy| ureq::Proxy::new(proxy.url())).transpose()?)
    }

    fn unsent(&self, error: ureq::Error) -> Failure {
        let problems = self.proxies.problems().iter();
        problems.fold(error.into(), |failure: Failure, it| failure.with_remark(&it.to_string()))
    }

    /// Follows redirects. `Authorization` goes to the first URL's origin alone.
    pub fn get(&self, first: &str, headers: &[(&str, &str)]) -> Result<Response, Failure> {
        self.get_within(first, headers, &|_, _| true)
    }

    /// Likewise, but asks only the hosts and ports that `allows` takes.
    pub fn get_within(
        &self,
        first: &str,
        headers: &[(&str, &str)],
        allows: &dyn Fn(&str, u16) -> bool,
    ) -> Result<Response, Failure> {
        let mut url = parse(first)?;
        for _ in 0..MAX_REDIRECTS {
            let host = url.host_str().unwrap_or_default();
            let port = url.port_or_known_default().unwrap_or_default();
            if !allows(host, port) {
                return Err(Failure::Lasting(format!("no network rule allows {host}:{port}")));
            }
            let mut request =
                self.agent.get(url.as_str()).config().proxy(self.route(&url)?).build();
            for &(name, value) in headers {
                if name != "Authorization" || same_origin(url.as_str(), first) {
                    request = request.header(name, value);
                }
            }
            let response = request.call().map_err(|error| self.unsent(error))?;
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

    /// A POST if there is a body, and else a GET. It follows no redirect.
    pub fn ask(
        &self,
        url: &str,
        headers: &ureq::http::HeaderMap,
        body: Option<&str>,
    ) -> Result<Response, Failure> {
        let method = if body.is_some() { "POST" } else { "GET" };
        let request = ureq::http::Request::builder().method(method).uri(url);
        let mut request = request.body(body.unwrap_or_default()).map_err(|_| invalid_url(url))?;
        request.headers_mut().clone_from(headers);
        let request = self.agent.configure_request(request).proxy(self.route(&parse(url)?)?);
        let request = request.timeout_global(Some(Duration::from_secs(30))).build();
        let sent = match body {
            Some(_) => self.agent.run(request),
            None => self.agent.run(request.map(drop)),
        };
        sent.map_err(|error| self.unsent(error))
    }

    pub fn post_form(&self, url: &str, fields: &[(&str, &str)]) -> Result<Response, Failure> {
        let url = parse(url)?;
        let request = self.agent.post(url.as_str()).config().proxy(self.route(&url)?).build();
        request.send_form(fields.iter().copied()).map_err(|error| self.unsent(error))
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
            _ => return Err(Failure::of_response(&response)),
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
        let is_allowed = |url| parse(url).and_then(|url| client.route(&url)).is_ok();
        for url in ["http://localhost:1/", "http://127.0.0.2/", "http://[::1]/", "https://a.test/"]
        {
            assert!(is_allowed(url), "{url}");
        }
        for url in ["http://a.test/", "http://localhost.a.test/", "http://localhost@a.test/", "/a"]
        {
            assert!(!is_allowed(url), "{url}");
        }
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        assert_eq!(pause_until("120"), Some(Duration::from_secs(120)));
        assert_eq!(pause_until("Fri, 31 Dec 1999 23:59:59 GMT"), Some(Duration::ZERO));
        assert!(pause_until("Fri, 31 Dec 9999 23:59:59 GMT").unwrap() > MAX_PAUSE);
        assert_eq!(pause_until("soon"), None);
    }

    #[test]
    fn only_loopback_may_point_to_loopback() {
        assert!(check_referral("https://a.test/", "http://127.0.0.1/").is_err());
        assert!(check_referral("http://localhost/", "http://127.0.0.1/").is_ok());
        assert!(check_referral("https://a.test/", "https://b.test/").is_ok());
    }
}
