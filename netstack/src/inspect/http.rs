//! The host of each HTTP/1 request on a connection (RFC 9112).
//!
//! Bodies are followed only to find where the next request starts. Whatever a server might frame
//! differently is refused, since a second request could hide in the difference.

use super::{Step, Violation};
use crate::name::Name;

const MAX_HEAD: usize = 64 << 10;
const MAX_HEADERS: usize = 256;

pub(crate) struct Requests {
    name: Name,
    port: u16,
    /// Set if the peer is a proxy: the header line, if any, that it wants in each request.
    proxy_credentials: Option<String>,
    expect: Expect,
    /// Whether the next bytes may turn out to be some other protocol.
    may_differ: bool,
    /// The head or chunk line so far.
    text: Vec<u8>,
    /// How much of `text` has gone out.
    released: usize,
    body_left: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Expect {
    RequestLine,
    Headers,
    ChunkSize,
    ChunkEnd,
    Trailers,
}

impl Requests {
    pub(super) fn new(name: Name, port: u16, proxy_credentials: Option<String>) -> Self {
        Self {
            name,
            port,
            may_differ: proxy_credentials.is_none(),
            proxy_credentials,
            expect: Expect::RequestLine,
            text: Vec::new(),
            released: 0,
            body_left: 0,
        }
    }

    pub(super) fn body_left(&self) -> usize {
        self.body_left
    }

    pub(super) fn skip(&mut self, len: usize) {
        self.body_left = self.body_left.saturating_sub(len);
    }

    pub(super) fn finish(&self) -> Result<(), Violation> {
        let is_request = self.expect == Expect::RequestLine && is_request_line(&self.text);
        if is_request || self.released < self.text.len() {
            return Err(Violation::Unreadable);
        }
        Ok(())
    }

    /// Takes at most one line.
    pub(super) fn inspect(
        &mut self,
        bytes: &[u8],
        cleared: &mut Vec<u8>,
    ) -> Result<Step, Violation> {
        let bytes = bytes.get(..=MAX_HEAD.saturating_sub(self.text.len())).unwrap_or(bytes);
        let line = bytes.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
        self.text.extend_from_slice(line);
        let is_whole = line.ends_with(b"\n");
        let is_sniffing = self.expect == Expect::RequestLine && self.may_differ;
        if is_sniffing && self.is_other_protocol(is_whole) {
            self.release(cleared);
            return Ok(Step::Finished(line.len()));
        }
        if self.text.len() > MAX_HEAD {
            return Err(Violation::Unreadable);
        }
        if is_whole {
            self.end_line(cleared)?;
        } else if is_sniffing {
            // Another protocol may now be waiting for a reply, and no server acts on half a line.
            self.release(cleared);
        }
        Ok(Step::Took(line.len()))
    }

    /// Only the start of a partial line is read, so that a trickle of bytes costs linear time.
    fn is_other_protocol(&self, is_whole: bool) -> bool {
        let line = &self.text[..];
        let start = line.get(..32).unwrap_or(line);
        if words(start).next().is_some_and(|method| !method.iter().all(u8::is_ascii_graphic)) {
            return true;
        }
        if line.len() > MAX_HEAD {
            return !has_target(line);
        }
        // Cleartext HTTP/2 compresses its host. On the web's own port it is no way round the check.
        let is_http2 = line.starts_with(b"PRI * HTTP/2.0") && self.port != 80;
        is_whole && !line.trim_ascii().is_empty() && (is_http2 || !is_request_line(line))
    }

    fn end_line(&mut self, cleared: &mut Vec<u8>) -> Result<(), Violation> {
        let is_blank = self.text == b"\r\n";
        match self.expect {
            Expect::RequestLine if self.text.trim_ascii().is_empty() => {}
            Expect::RequestLine => {
                self.expect = Expect::Headers;
                return parse(&self.text, &mut []).map(drop);
            }
            Expect::Headers if self.text.ends_with(b"\n\r\n") || self.text.ends_with(b"\n\n") => {
                self.end_head()?;
            }
            Expect::Headers => return Ok(()),
            Expect::ChunkSize => {
                self.body_left = chunk_size(&self.text).ok_or(Violation::Unreadable)?;
                self.expect = if self.body_left == 0 { Expect::Trailers } else { Expect::ChunkEnd };
            }
            Expect::ChunkEnd if is_blank => self.expect = Expect::ChunkSize,
            Expect::Trailers if is_blank => self.expect = Expect::RequestLine,
            Expect::Trailers if self.text.ends_with(b"\r\n") && self.text.contains(&b':') => {}
            Expect::ChunkEnd | Expect::Trailers => return Err(Violation::Unreadable),
        }
        self.release(cleared);
        (self.text, self.released) = (Vec::new(), 0);
        Ok(())
    }

    fn end_head(&mut self) -> Result<(), Violation> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let head = parse(&self.text, &mut headers)?;
        let (Some(method), Some(target)) = (head.method, head.path) else {
            return Err(Violation::Unreadable);
        };
        let values = |name: &str| -> Vec<&[u8]> {
            let named = head.headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
            named.map(|header| header.value.trim_ascii()).collect()
        };
        let (authority, path) = split_target(target);
        for claim in authority.map(str::as_bytes).into_iter().chain(values("host")) {
            Violation::unless_named(&self.name, without_port(claim))?;
        }
        let is_http11 = head.version == Some(1);
        (self.expect, self.body_left) =
            match (&values("transfer-encoding")[..], &values("content-length")[..]) {
                ([], []) => (Expect::RequestLine, 0),
                ([], [len]) => (Expect::RequestLine, number(len, 10).ok_or(Violation::Unreadable)?),
                ([coding], []) if is_http11 && coding.eq_ignore_ascii_case(b"chunked") => {
                    (Expect::ChunkSize, 0)
                }
                _ => return Err(Violation::Unreadable),
            };
        match &self.proxy_credentials {
            None => self.may_differ = method == "CONNECT" || !values("upgrade").is_empty(),
            Some(_) if !path.starts_with('/') || method == "CONNECT" => {
                return Err(Violation::Unreadable);
            }
            // The target is rebuilt, so the guest cannot steer the proxy to another port.
            Some(credentials) => {
                let name = &self.name;
                let minor = u8::from(is_http11);
                let line = format!("{method} http://{name}{path} HTTP/1.{minor}\r\n{credentials}");
                let rest = self.text.splitn(2, |&byte| byte == b'\n').nth(1).unwrap_or_default();
                self.text = [line.as_bytes(), rest].concat();
            }
        }
        Ok(())
    }

    fn release(&mut self, cleared: &mut Vec<u8>) {
        cleared.extend_from_slice(self.text.get(self.released..).unwrap_or_default());
        self.released = self.text.len();
    }
}

fn parse<'h, 'b>(
    text: &'b [u8],
    headers: &'h mut [httparse::Header<'b>],
) -> Result<httparse::Request<'h, 'b>, Violation> {
    let mut request = httparse::Request::new(headers);
    request.parse(text).map_err(|_| Violation::Unreadable)?;
    Ok(request)
}

fn words(line: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

fn starts_with_ignoring_case(word: &[u8], prefix: &[u8]) -> bool {
    word.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

fn is_url(word: &[u8]) -> bool {
    starts_with_ignoring_case(word, b"http://") || starts_with_ignoring_case(word, b"https://")
}

fn has_target(line: &[u8]) -> bool {
    words(line).nth(1).is_some_and(|target| target.starts_with(b"/") || is_url(target))
}

/// Whether a lenient server could take `line` for a request. HTTP/0.9 has no version, but some
/// servers let it name a host.
fn is_request_line(line: &[u8]) -> bool {
    let mut words = words(line);
    let method = words.next();
    let target = words.next();
    match words.next_back() {
        Some(version) => starts_with_ignoring_case(version, b"HTTP/"),
        None => method == Some(b"GET") && target.is_some_and(is_url),
    }
}

/// The authority that a request target names, if any, and the rest of it.
fn split_target(target: &str) -> (Option<&str>, &str) {
    if target.starts_with('/') || target == "*" {
        return (None, target);
    }
    let location = target.split_once("://").map_or(target, |(_scheme, location)| location);
    match location.find('/').and_then(|slash| location.split_at_checked(slash)) {
        Some((authority, path)) => (Some(authority), path),
        None => (Some(location), "/"),
    }
}

fn without_port(authority: &[u8]) -> &[u8] {
    let mut parts = authority.rsplitn(2, |&byte| byte == b':');
    match (parts.next(), parts.next()) {
        (Some(port), Some(host)) if port.iter().all(u8::is_ascii_digit) => host,
        _ => authority,
    }
}

fn chunk_size(line: &[u8]) -> Option<usize> {
    let line = line.strip_suffix(b"\r\n").filter(|line| !line.contains(&b'\r'))?;
    number(line.split(|&byte| byte == b';').next()?.trim_ascii_end(), 16)
}

fn number(digits: &[u8], radix: u32) -> Option<usize> {
    let digits = str::from_utf8(digits).ok().filter(|digits| !digits.starts_with('+'))?;
    usize::from_str_radix(digits, radix).ok()
}
