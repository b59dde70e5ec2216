//! git's protocols, as far as a push must be understood (gitprotocol-pack(5), gitprotocol-http(5)).

mod lines;
mod pack;
mod push;
#[cfg(test)]
mod tests;

use http::{HeaderValue, Uri};

pub(crate) use self::lines::read_line;
pub use self::push::Push;

pub(crate) const FETCH: &str = "/git-upload-pack";
pub(crate) const PUSH: &str = "/git-receive-pack";
pub(crate) const FETCH_REQUEST: &str = "application/x-git-upload-pack-request";
pub(crate) const PUSH_RESULT: &str = "application/x-git-receive-pack-result";
pub(crate) const LFS_REQUEST: HeaderValue =
    HeaderValue::from_static("application/vnd.git-lfs+json");
pub(crate) const UNREADABLE: &str = "it is a signed push, or none that clawk can read";

/// The repository that a push to `path` is for.
pub(crate) fn repository(path: &str) -> &str {
    path.strip_suffix(PUSH).unwrap_or(path)
}

/// The path that a client will push to, if this is its first request.
pub(crate) fn push_announced_by(uri: &Uri) -> Option<String> {
    let repository = uri.path().strip_suffix("/info/refs")?;
    (uri.query()? == "service=git-receive-pack").then(|| format!("{repository}{PUSH}"))
}
