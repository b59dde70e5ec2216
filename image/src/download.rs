//! Fetching one file by its URL.

use std::fs::File;

use crate::progress::Task;
use crate::{Cache, Result};

/// Where a download may use plain HTTP. HTTPS is never downgraded.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PlainHttp {
    LoopbackOnly,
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
    use crate::http::{Client, Failure};
    let post = || -> Result<_, Failure> {
        let mut response = Client::new(PlainHttp::LoopbackOnly).post_json(url, body)?;
        Ok((response.status().as_u16(), response.body_mut().read_to_string()?))
    };
    post().map_err(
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
