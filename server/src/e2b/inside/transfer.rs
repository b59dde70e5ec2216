//! Downloads and uploads, in bounded memory.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_compression::tokio::bufread::GzipDecoder;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::response::IntoResponse;
use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use clawk_api::{Error, Result};
use clawk_guest::errand::{CLIENT_USER, Pairs, Report, Task};
use clawk_guest::protocol::CHUNK;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::io::{ReaderStream, StreamReader};

use super::{Visit, collect, named_in, unauthorized};
use crate::Server;
use crate::access::{is_same_secret, now};
use crate::e2b::errand::{Running, unexpected};
use crate::e2b::note::Lease;
use crate::e2b::reply::{Outcome, header, parse_query, unsupported};
use crate::failure::{invalid, json};
use crate::limits::MAX_UPLOAD;
use crate::table::{blocking, check_length};

const PAUSE_TIMEOUT: Duration = Duration::from_secs(60);
const LABEL_HEADER: &str = "x-metadata-";
/// Of a form's bytes that may wait to be understood, such as a part's headers.
const MAX_PENDING: usize = 8 << 20;

#[derive(Deserialize)]
struct Query {
    path: Option<String>,
    username: Option<String>,
    signature: Option<String>,
    /// In seconds since 1970.
    signature_expiration: Option<u64>,
}

impl Query {
    fn is_signed_for(&self, lease: &Lease, operation: &str) -> bool {
        let [path, user, signature] = [&self.path, &self.username, &self.signature]
            .map(|it| it.as_deref().unwrap_or_default());
        let expiry = self.signature_expiration.map(|it| format!(":{it}")).unwrap_or_default();
        let hash = digest(
            &SHA256,
            format!("{path}:{operation}:{user}:{}{expiry}", lease.access_token).as_bytes(),
        );
        is_same_secret(
            signature.as_bytes(),
            format!("v1_{}", BASE64_STANDARD_NO_PAD.encode(hash)).as_bytes(),
        )
    }
}

/// Lets a request in by its token or its signature. Also returns its path.
async fn admit(
    server: &Arc<Server>,
    head: &Parts,
    operation: &'static str,
) -> Result<(Visit, Option<String>)> {
    let query: Query = parse_query(head.uri.query().unwrap_or_default().as_bytes())?;
    let user = query.username.clone().filter(|it| !it.is_empty()).unwrap_or(CLIENT_USER.into());
    if query.signature.is_none() {
        return Ok((Visit { user, ..Visit::admit(server, &head.headers).await? }, query.path));
    }
    // With one address for all sandboxes, only the signature says which is meant.
    let named = named_in(server, &head.headers);
    let context = server.own_context();
    let leases = blocking(&context, move |it| it.leases(named.as_ref())).await?;
    let found = leases.into_iter().find(|(_, lease)| query.is_signed_for(lease, operation));
    let (name, lease) =
        found.ok_or_else(|| unauthorized("the signature is wrong, or its sandbox has ended"))?;
    if query.signature_expiration.is_some_and(|it| it < now()) {
        // Clients compare these words.
        return Err(unauthorized("signature is already expired"));
    }
    Ok((Visit { context, name, lease: lease.into(), user }, query.path))
}

fn no_path() -> Error {
    invalid("the request has no `path`")
}

async fn next_bytes(mut errand: Running) -> Result<Option<(Vec<u8>, Running)>> {
    match errand.next().await? {
        Some(Report::Output(_, bytes)) => Ok(Some((bytes, errand))),
        Some(_) => Err(unexpected()),
        None => Ok(None),
    }
}

pub(super) async fn download(State(server): State<Arc<Server>>, request: Request) -> Outcome {
    let (head, _) = request.into_parts();
    let (visit, path) = admit(&server, &head, "read").await?;
    // A later failure can only break the response off.
    let body = match next_bytes(visit.start(Task::Read(path.ok_or_else(no_path)?)).await?).await? {
        Some((first, errand)) => Body::from_stream(
            stream::iter([Ok(first)]).chain(stream::try_unfold(errand, next_bytes)),
        ),
        None => Body::empty(),
    };
    // A browser must not run the guest's file as a page of this server.
    Ok(([(CONTENT_TYPE, "application/octet-stream"), (CONTENT_DISPOSITION, "attachment")], body)
        .into_response())
}

fn labels_in(headers: &HeaderMap) -> Pairs {
    let label = |(name, value): (&axum::http::HeaderName, &axum::http::HeaderValue)| {
        Some((
            name.as_str().strip_prefix(LABEL_HEADER)?.into(),
            String::from_utf8_lossy(value.as_bytes()).into(),
        ))
    };
    headers.iter().filter_map(label).collect()
}

/// The body without its compression, up to the limit. `pending` grows by what is read of it.
fn decoded(
    headers: &HeaderMap,
    body: Body,
    pending: Arc<AtomicUsize>,
) -> Result<BoxStream<'static, io::Result<Bytes>>> {
    let raw = body.into_data_stream().map_err(io::Error::other);
    let plain = match header(headers, "content-encoding") {
        None | Some("identity") => raw.boxed(),
        Some("gzip") => {
            ReaderStream::with_capacity(GzipDecoder::new(StreamReader::new(raw)), CHUNK).boxed()
        }
        Some(other) => return Err(unsupported(format_args!("the encoding {other:?}"))),
    };
    let counted = stream::try_unfold((plain, 0), move |(mut plain, total): (_, u64)| {
        let pending = pending.clone();
        async move {
            // The reader of forms takes in all that is ready.
            tokio::task::yield_now().await;
            let Some(chunk) = tokio::time::timeout(PAUSE_TIMEOUT, plain.try_next()).await?? else {
                return Ok(None);
            };
            let total = total + chunk.len() as u64;
            if total > MAX_UPLOAD {
                return Err(io::Error::other(format!(
                    "it can have at most {} GiB",
                    MAX_UPLOAD >> 30
                )));
            }
            if pending.fetch_add(chunk.len(), Ordering::Relaxed) > MAX_PENDING {
                return Err(io::Error::other("it is not the form that its header says"));
            }
            Ok(Some((chunk, (plain, total))))
        }
    });
    Ok(counted.boxed())
}

/// Takes back what clients do to a file's name in a form.
fn unescape(name: &str) -> String {
    let escapes = [("%22", "\""), ("%0A", "\n"), ("%0D", "\r"), ("%09", "\t"), ("\\\\", "\\")];
    escapes.iter().fold(name.into(), |name, (escape, plain)| name.replace(escape, plain))
}

fn broken(why: impl std::fmt::Display) -> Error {
    invalid(format!("the upload has failed, and the file is as it was: {why}"))
}

async fn write(
    visit: &Visit,
    task: Task,
    chunks: impl Stream<Item = Result<Bytes>>,
) -> Result<Value> {
    let errand = visit.start(task).await?;
    let mut chunks = pin!(chunks);
    let mut listens = true;
    // A client that is still sending might not hear why the guest has refused.
    while let Some(chunk) = chunks.try_next().await? {
        listens = listens && errand.feed(&chunk).await;
    }
    errand.end_input().await;
    let entry = collect(errand).await?.pop().ok_or_else(unexpected)?;
    Ok(
        json!({ "name": entry["name"], "type": "file", "path": entry["path"], "metadata": entry["metadata"] }),
    )
}

pub(super) async fn upload(State(server): State<Arc<Server>>, request: Request) -> Outcome {
    check_length(&request, MAX_UPLOAD)?;
    let (head, body) = request.into_parts();
    let (visit, path) = admit(&server, &head, "write").await?;
    let task = |path: Option<String>| {
        path.map(|path| Task::Write(path, labels_in(&head.headers))).ok_or_else(no_path)
    };
    let pending = Arc::new(AtomicUsize::new(0));
    let taken = |_: &Bytes| pending.store(0, Ordering::Relaxed);
    let body = decoded(&head.headers, body, pending.clone())?;
    let Some(kind) =
        header(&head.headers, "content-type").filter(|it| it.starts_with("multipart/"))
    else {
        return Ok(json(&[
            write(&visit, task(path)?, body.inspect_ok(taken).map_err(broken)).await?
        ]));
    };
    let mut form = multer::Multipart::new(body, multer::parse_boundary(kind).map_err(broken)?);
    let mut written = Vec::new();
    while let Some(part) = form.next_field().await.map_err(broken)? {
        if part.name() == Some("file") {
            let task = task(path.clone().or(part.file_name().map(unescape)))?;
            written.push(write(&visit, task, part.inspect_ok(taken).map_err(broken)).await?);
        }
    }
    if written.is_empty() {
        return Err(invalid("the form has no part named `file`").into());
    }
    Ok(json(&written))
}
