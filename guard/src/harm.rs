//! Looking into a request that only the policy `strict` allows.

use std::io::{BufRead, Read};

use clawk_broker::Exchange;
use clawk_scope::Reading;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, UPGRADE};
use serde_json::Value;

use crate::git::{self, Push};
use crate::{Guard, Strict, github, model};

const MAX_JSON: u64 = 1 << 20;

/// What a request might do that it must not, as a clause.
#[derive(Debug, PartialEq)]
pub(crate) struct Harm(pub(crate) String);

impl<T: Into<String>> From<T> for Harm {
    fn from(reason: T) -> Self {
        Self(reason.into())
    }
}

/// If the request is a push, `push` gets what could be read of it.
pub(crate) fn find(
    guard: &Guard,
    strict: &Strict,
    exchange: &mut Exchange,
    readings: &[Reading],
    push: &mut Option<Push>,
) -> Result<(), Harm> {
    let is_read = readings.iter().all(|it| ["GET", "HEAD"].contains(&it.method()));
    if strict.is_model(&exchange.place) && model::is_the_users(exchange, is_read)? {
        return Ok(());
    }
    if is_read {
        return check_read(exchange);
    }
    let path = exchange.head.uri.path().to_owned();
    if readings.len() > 1 || exchange.head.uri.query().is_some() {
        return Err("a write must have a plain path, and no query".into());
    }
    if path.ends_with(git::FETCH) {
        // Some other route of the forge may take any name at its end.
        let is_fetch = exchange.head.headers.get_all(CONTENT_TYPE).iter().eq([git::FETCH_REQUEST]);
        return if is_fetch && !is_in_api(readings) {
            Ok(())
        } else {
            Err("it is no fetch".into())
        };
    }
    if path.ends_with(git::PUSH) {
        check_plain_body(exchange)?;
        let push = push.insert(Push::read(exchange).map_err(|_| git::UNREADABLE)?);
        let repository = git::repository(&path);
        let ask = guard.beside(exchange);
        let target = format!("{repository}/info/refs?service=git-upload-pack");
        let branches = push.has_updates().then(|| ask(&target, None)).flatten();
        let fetch = |request: &str| {
            ask(&format!("{repository}{}", git::FETCH), Some((git::FETCH_REQUEST, request)))
        };
        return push.check(branches.as_deref(), exchange, fetch).map_err(Harm);
    }
    if let Some(repository) = path.strip_suffix("/objects/batch") {
        let repository = repository.trim_end_matches("/info/lfs");
        let mut own = strict.repositories.iter().filter(|it| it.host == exchange.place.host);
        let is_own = own.any(|it| it.has_path(repository));
        let body = read_json(exchange)?;
        if !is_own && (body["operation"] != "download" || is_in_api(readings)) {
            return Err("it uploads LFS files to a repository that is not the workspace's".into());
        }
        exchange.head.headers.insert(CONTENT_TYPE, git::LFS_REQUEST);
        exchange.replace_body(body.to_string().into());
    } else if path.ends_with("/graphql") {
        github::check(guard, strict, exchange)?;
    }
    Ok(())
}

fn is_in_api(readings: &[Reading]) -> bool {
    readings
        .iter()
        .any(|it| it.path().first().is_some_and(|name| name.eq_ignore_ascii_case(b"api")))
}

fn check_read(exchange: &mut Exchange) -> Result<(), Harm> {
    if exchange.head.headers.contains_key(UPGRADE) {
        return Err("a WebSocket is no read".into());
    }
    match exchange.fill_buf() {
        Ok([]) => Ok(()),
        _ => Err("a read cannot have a body".into()),
    }
}

fn check_plain_body(exchange: &Exchange) -> Result<(), Harm> {
    match exchange.head.headers.contains_key(CONTENT_ENCODING) {
        true => Err("its body is compressed".into()),
        false => Ok(()),
    }
}

/// The caller sends on what it has judged, and not the guest's text, which a server may read otherwise.
pub(crate) fn read_json(exchange: &mut Exchange) -> Result<Value, Harm> {
    check_plain_body(exchange)?;
    serde_json::from_reader(exchange.take(MAX_JSON))
        .map_err(|_| "its body is not JSON of at most 1 MiB".into())
}
