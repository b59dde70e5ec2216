//! The routes that make and manage sandboxes. Each takes a token as its API key.

mod lists;
mod sandboxes;

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method};
use axum::response::Response;
use axum::routing::{MethodFilter, any, on};
use clawk_api::{Result, SandboxName};
use serde::de::DeserializeOwned;

use super::note::not_found;
use super::reply::{Outcome, header, parse_json, parse_query, unsupported};
use crate::Server;
use crate::context::Context;
use crate::table::{blocking, parameters_of, read_body};

type Work = fn(&Context, &Input) -> Result<Response>;

/// Each is also served below `/v2`.
const ROUTES: [(MethodFilter, &str, Work); 17] = [
    (MethodFilter::POST, "/sandboxes", sandboxes::create),
    (MethodFilter::GET, "/sandboxes", lists::sandboxes),
    (MethodFilter::GET, "/sandboxes/metrics", lists::latest_metrics),
    (MethodFilter::GET, "/sandboxes/{id}", sandboxes::describe),
    (MethodFilter::DELETE, "/sandboxes/{id}", sandboxes::kill),
    (MethodFilter::POST, "/sandboxes/{id}/connect", sandboxes::connect),
    (MethodFilter::POST, "/sandboxes/{id}/resume", sandboxes::connect),
    (MethodFilter::POST, "/sandboxes/{id}/pause", sandboxes::pause),
    (MethodFilter::POST, "/sandboxes/{id}/timeout", sandboxes::set_timeout),
    (MethodFilter::POST, "/sandboxes/{id}/refreshes", sandboxes::refresh),
    (MethodFilter::POST, "/sandboxes/{id}/fork", sandboxes::fork),
    (MethodFilter::POST, "/sandboxes/{id}/snapshots", sandboxes::snapshot),
    (MethodFilter::PUT, "/sandboxes/{id}/network", sandboxes::set_network),
    (MethodFilter::PUT, "/sandboxes/{id}/paused-retention", sandboxes::set_retention),
    (MethodFilter::GET, "/sandboxes/{id}/metrics", lists::metrics),
    (MethodFilter::GET, "/snapshots", lists::snapshots),
    (MethodFilter::DELETE, "/templates/{id}", sandboxes::delete_snapshot),
];

/// The first name in a path, after any version, and what is asked for there.
const LEFT_OUT: [(&str, &str); 7] = [
    ("templates", "template builds; make an image with `clawk image build`, and use its name"),
    ("volumes", "volumes; name a workspace in the metadata"),
    ("volumecontent", "volumes; name a workspace in the metadata"),
    ("secrets", "secrets; a namespace of the server can hold them"),
    ("teams", "teams"),
    ("events", "events and webhooks"),
    ("sandboxes", "this call on a sandbox"),
];

struct Input {
    path: String,
    query: String,
    headers: HeaderMap,
    body: Bytes,
}

impl Input {
    fn json<T: DeserializeOwned>(&self) -> Result<T> {
        parse_json(&self.body)
    }

    fn query<T: DeserializeOwned>(&self) -> Result<T> {
        parse_query(self.query.as_bytes())
    }
}

/// The sandbox in the route's path.
fn id(context: &Context) -> Result<SandboxName> {
    let id = context.parameter("id");
    context.own(id).map_err(|_| not_found(id.escape_debug()))
}

async fn serve(server: Arc<Server>, request: Request, work: Work) -> Outcome {
    let grant = server.tokens.grant_for_key(header(request.headers(), "x-api-key"))?;
    let (mut head, body) = request.into_parts();
    let context = Context::new(server, grant, parameters_of(&mut head).await?);
    let body = if head.method == Method::GET { Body::empty() } else { body };
    let body = read_body(Request::from_parts(head.clone(), body)).await?;
    let query = head.uri.query().unwrap_or_default().into();
    let input = Input { path: head.uri.path().into(), query, headers: head.headers, body };
    Ok(blocking(&context, move |context| work(context, &input)).await?)
}

pub(super) fn add_to(mut router: Router<Arc<Server>>) -> Router<Arc<Server>> {
    for version in ["", "/v2", "/v3"] {
        let mut routes = std::collections::BTreeMap::new();
        for (top, what) in LEFT_OUT {
            let refuse = async move || -> Outcome { Err(unsupported(what).into()) };
            for rest in ["", "/{id}", "/{id}/{*rest}"] {
                routes.insert(format!("/{top}{rest}"), any(refuse));
            }
        }
        for (method, path, work) in ROUTES.into_iter().filter(|_| version != "/v3") {
            let served = on(method, move |State(server), request| serve(server, request, work));
            let others = routes.remove(path).unwrap_or_default();
            routes.insert(path.into(), others.merge(served));
        }
        router = routes
            .into_iter()
            .fold(router, |router, (path, it)| router.route(&format!("{version}{path}"), it));
    }
    router
}
