//! Other slow work, which shares a cache's progress display.

use std::fs::File;

use super::Cache;
use crate::Result;
use crate::http::{self, Client};
use crate::progress::Task;

/// Shows `task` as in progress while `work` runs.
pub fn report<T>(cache: &Cache, task: &str, work: impl FnOnce() -> T) -> T {
    let _task = Task::start(&*cache.progress, task, None);
    work()
}

/// Fills the empty `file` from `url`, with the host's proxies and certificates, and with retries.
/// `what` names it in the progress. More than `limit` bytes is an error.
pub fn download(cache: &Cache, what: &str, url: &str, limit: u64, file: &File) -> Result<()> {
    let task = Task::start(&*cache.progress, &format!("Fetching {what}"), None);
    let client = Client::for_chosen(url);
    http::download(url, file, limit, &task, |headers| client.get(url, headers))
}
