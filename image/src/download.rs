//! Fetching one file by its URL.

use std::fs::File;

use crate::progress::Task;
use crate::{Cache, Result};

/// Where a download may use plain HTTP. HTTPS is never downgraded.
#[derive(Clone, Copy, PartialEq)]
pub enum PlainHttp {
    /// To this machine.
    LoopbackOnly,
    /// To any host.
    Anywhere,
}

/// Fills the empty `file` from `url`, with the host's proxies and certificates, and with retries.
/// `what` names it in the progress. More than `limit` bytes is an error.
pub fn download(cache: &Cache, what: &str, url: &str, limit: u64, file: &File) -> Result<()> {
    download_within(cache, what, url, limit, file, &|_, _| true)
}

/// Like [`download`], but asks only the hosts and ports that `allows` takes, redirects included.
pub fn download_within(
    cache: &Cache,
    what: &str,
    url: &str,
    limit: u64,
    file: &File,
    allows: &dyn Fn(&str, u16) -> bool,
) -> Result<()> {
    let task = Task::start(&*cache.progress, &format!("Fetching {what}"), None);
    // The user has chosen this URL.
    let plain =
        if url.starts_with("http://") { PlainHttp::Anywhere } else { PlainHttp::LoopbackOnly };
    fetch_within(url, plain, file, limit, &task, allows)
}

/// Sends one request that must not be repeated, and returns the status and the text of the answer.
#[cfg(feature = "registry")]
pub fn post_json(url: &str, body: &str) -> Result<(u16, String)> {
    let mut headers = ureq::http::HeaderMap::new();
    headers.insert("content-type", ureq::http::HeaderValue::from_static("application/json"));
    let (status, answer) = ask_once(url, PlainHttp::LoopbackOnly, &headers, Some(body))?;
    Ok((status, String::from_utf8_lossy(&answer).into_owned()))
}

/// Sends one GET, or with a body one POST, and follows no redirect. Returns the status, and the
/// first 256 KiB of the answer.
#[cfg(feature = "registry")]
pub fn ask_once(
    url: &str,
    plain: PlainHttp,
    headers: &ureq::http::HeaderMap,
    body: Option<&str>,
) -> Result<(u16, Vec<u8>)> {
    use std::io::Read;

    use crate::http::{Client, Failure};
    let ask = || -> Result<_, Failure> {
        let mut response = Client::new(plain).ask(url, headers, body)?;
        let mut answer = Vec::new();
        response.body_mut().as_reader().take(256 << 10).read_to_end(&mut answer)?;
        Ok((response.status().as_u16(), answer))
    };
    ask().map_err(
        |(Failure::Passing(reason) | Failure::Busy(reason, _) | Failure::Lasting(reason))| {
            crate::Error::Download { url: url.into(), reason }
        },
    )
}

pub(crate) fn fetch(
    url: &str,
    plain: PlainHttp,
    file: &File,
    limit: u64,
    task: &Task,
) -> Result<()> {
    fetch_within(url, plain, file, limit, task, &|_, _| true)
}

#[cfg(feature = "registry")]
fn fetch_within(
    url: &str,
    plain: PlainHttp,
    file: &File,
    limit: u64,
    task: &Task,
    allows: &dyn Fn(&str, u16) -> bool,
) -> Result<()> {
    let client = crate::http::Client::new(plain);
    crate::http::download(url, file, limit, task, |headers| client.get_within(url, headers, allows))
}

#[cfg(not(feature = "registry"))]
fn fetch_within(
    url: &str,
    _: PlainHttp,
    _: &File,
    _: u64,
    _: &Task,
    _: &dyn Fn(&str, u16) -> bool,
) -> Result<()> {
    Err(left_out(url))
}

#[cfg(not(feature = "registry"))]
pub(crate) fn left_out(url: &str) -> crate::Error {
    let reason = "this program was built without the `registry` feature; give it a path instead";
    crate::Error::Download { url: url.into(), reason: reason.into() }
}
