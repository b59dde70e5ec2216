//! The routes that E2B's daemon serves inside a sandbox. Here errands do their work, so an image
//! needs nothing for them.

mod connect;
mod files;
mod processes;
mod transfer;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clawk_api::{Code, Error, Result, SandboxName};
use clawk_guest::errand::{CLIENT_USER, Errand, Report, Task};
use serde_json::Value;

use super::errand::{Running, find, not_running};
use super::note::Lease;
use super::ports::Destination;
use super::reply::{Outcome, header};
use crate::Server;
use crate::access::is_same_secret;
use crate::context::Context;
use crate::table::blocking;

/// Of a reply that is made of many reports, as JSON.
const MAX_REPLY: usize = 32 << 20;

/// A request that has been let into a sandbox.
#[derive(Clone)]
struct Visit {
    context: Context,
    name: SandboxName,
    lease: Arc<Lease>,
    user: String,
}

fn named_in(server: &Server, headers: &HeaderMap) -> Option<SandboxName> {
    Destination::of(headers, &server.settings.offer.domain).map(|it| it.name)
}

fn unauthorized(message: &str) -> Error {
    Error::new(Code::Unauthorized, message)
}

impl Visit {
    /// The sandbox that the request names, whatever its token.
    async fn unchecked(server: &Arc<Server>, headers: &HeaderMap) -> Result<Self> {
        let name = named_in(server, headers)
            .ok_or_else(|| unauthorized("the request names no sandbox"))?;
        let context = server.own_context();
        let wanted = name.clone();
        let lease = blocking(&context, move |it| find(it, &wanted)).await?.into();
        let basic = header(headers, "authorization")
            .and_then(|it| BASE64_STANDARD.decode(it.strip_prefix("Basic ")?).ok());
        let user =
            basic.and_then(|it| Some(str::from_utf8(&it).ok()?.split(':').next()?.to_owned()));
        Ok(Self { context, name, lease, user: user.unwrap_or(CLIENT_USER.into()) })
    }

    async fn admit(server: &Arc<Server>, headers: &HeaderMap) -> Result<Self> {
        let visit = Self::unchecked(server, headers).await?;
        let token = header(headers, "x-access-token").unwrap_or_default();
        match is_same_secret(token.as_bytes(), visit.lease.access_token.as_bytes()) {
            true => Ok(visit),
            false => Err(unauthorized("the request lacks the sandbox's access token")),
        }
    }

    async fn start(&self, task: Task) -> Result<Running> {
        let errand = Errand { user: self.user.clone(), task };
        Running::start(&self.context, self.name.clone(), self.lease.clone(), errand).await
    }

    async fn ask(&self, task: Task) -> Result<Vec<Value>> {
        collect(self.start(task).await?).await
    }
}

/// A report as the SDKs want it in a reply.
fn describe(report: Report) -> Value {
    match report {
        Report::Entry(entry) => files::describe_entry(&entry),
        Report::Change(name, kind, entry) => files::describe_change(&name, kind, entry.as_ref()),
        Report::Watching(id) => id.to_string().into(),
        Report::Process(pid, description) => processes::describe(pid, &description),
        _ => Value::Null,
    }
}

async fn collect(mut errand: Running) -> Result<Vec<Value>> {
    let (mut all, mut bytes) = (Vec::new(), 0);
    while let Some(item) = errand.next().await?.map(describe) {
        bytes += item.to_string().len().max(64);
        if bytes > MAX_REPLY {
            return Err(crate::failure::invalid(format!(
                "the reply would have more than {} MiB",
                MAX_REPLY >> 20
            ))
            .hint("ask for less at a time"));
        }
        all.push(item);
    }
    Ok(all)
}

async fn health(State(server): State<Arc<Server>>, request: Request) -> Outcome {
    let (head, _) = request.into_parts();
    match Visit::unchecked(&server, &head.headers).await? {
        Visit { name, lease, .. } if lease.is_paused => Err(not_running(&name).into()),
        _ => Ok(StatusCode::NO_CONTENT.into_response()),
    }
}

pub(super) fn add_to(router: Router<Arc<Server>>) -> Router<Arc<Server>> {
    router
        .route("/health", get(health))
        .route("/files", get(transfer::download).post(transfer::upload))
        .route(
            "/process.Process/{method}",
            post(|State(server), request| connect::serve(server, request, processes::call)),
        )
        .route(
            "/filesystem.Filesystem/{method}",
            post(|State(server), request| connect::serve(server, request, files::call)),
        )
}

/// Reads `input` as each thing that a client or a guest sends. It must not panic.
#[doc(hidden)]
pub fn fuzz(input: &[u8]) {
    let mut buffer = input.to_vec();
    while let Ok(Some(message)) = connect::take_message(&mut buffer) {
        let _ = super::reply::parse_json::<processes::Request>(&message)
            .map(processes::Request::launch);
    }
    let mut reports = input;
    while let Ok(report) = clawk_guest::framing::read(&mut reports) {
        drop(describe(report));
    }
    if let Ok(host) = axum::http::HeaderValue::from_bytes(input) {
        Destination::of(&HeaderMap::from_iter([(axum::http::header::HOST, host)]), "a");
    }
}
