//! The table of routes, and what every one of them does around its own work.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Bytes, to_bytes};
use axum::extract::{FromRequestParts, RawPathParams, Request, State};
use axum::http::header::CONTENT_LENGTH;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, on};
use clawk_api::{Code, Error, Result};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Server;
use crate::context::{Context, Presence};
use crate::failure::{Failure, SCHEMA, invalid, json};
use crate::limits::MAX_BODY;
use crate::openapi::Description;

const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) type Outcome = Result<Response, Failure>;

#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) method: Method,
    pub(crate) path: &'static str,
    /// What a generated client calls it.
    pub(crate) id: &'static str,
    pub(crate) summary: &'static str,
}

/// `line` is the method, the path and the id.
pub(crate) fn route(line: &'static str, summary: &'static str) -> Route {
    let [method, path, id] = line.split(' ').collect::<Vec<_>>().try_into().expect("three words");
    Route { method: method.parse().expect("a method"), path, id, summary }
}

impl Route {
    pub(crate) fn has_json_body(&self) -> bool {
        self.method == Method::POST
    }
}

/// The input of an operation that takes none.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Nothing {}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{T}Reply")]
pub(crate) struct Reply<T> {
    schema: &'static str,
    #[serde(flatten)]
    result: T,
    /// What the command line would have printed on stderr.
    notices: Vec<String>,
}

pub(crate) fn reply<T: Serialize>(context: &Context, outcome: Result<T>) -> Outcome {
    let notices = context.take_notices();
    match outcome {
        Ok(result) => Ok(json(&Reply { schema: SCHEMA, result, notices })),
        Err(error) => {
            let mut failure = Failure::from(error);
            failure.notices = notices;
            Err(failure)
        }
    }
}

pub(crate) struct Table {
    pub(crate) router: Router<Arc<Server>>,
    pub(crate) description: Description,
}

impl Table {
    /// Adds an operation that may block.
    pub(crate) fn add<I, T>(&mut self, route: Route, work: fn(&Context, I) -> Result<T>)
    where
        I: DeserializeOwned + JsonSchema + Send + 'static,
        T: Serialize + JsonSchema + Send + 'static,
    {
        let content = self.description.json_reply::<Reply<T>>();
        self.add_raw(route, content, move |context, input, _| async move {
            let outcome = blocking(&context, move |context| work(context, input)).await;
            reply(&context, outcome)
        });
    }

    /// Adds one that makes its own response, which has this `content`. Returns its description.
    pub(crate) fn add_raw<I, F>(
        &mut self,
        route: Route,
        content: Value,
        serve: impl Fn(Context, I, Request) -> F + Clone + Send + Sync + 'static,
    ) -> &mut Value
    where
        I: DeserializeOwned + JsonSchema + Send,
        F: Future<Output = Outcome> + Send,
    {
        let has_body = route.has_json_body();
        let handler = move |State(server), request| async move {
            let (context, input, request) = admit(server, request, has_body).await?;
            let input = match has_body {
                true => parse_body(&input)?,
                false => serde_urlencoded::from_bytes(&input)
                    .map_err(|why| invalid(format!("the query is wrong: {why}")))?,
            };
            serve(context, input, request).await
        };
        let method = MethodFilter::try_from(route.method.clone()).expect("a usual method");
        self.router = std::mem::take(&mut self.router).route(route.path, on(method, handler));
        self.description.add::<I>(&route, content)
    }
}

/// Checks the token, before any of the body is read. Also returns the JSON body, or else the query.
async fn admit(
    server: Arc<Server>,
    request: Request,
    has_body: bool,
) -> Result<(Context, Bytes, Request), Failure> {
    let grant = server.tokens.grant_for(request.headers())?;
    let (mut head, mut body) = request.into_parts();
    let parameters = parameters_of(&mut head).await?;
    let query = head.uri.query().unwrap_or_default();
    // To ignore `?dry_run=true` would do the very thing that the client meant to avoid.
    if has_body && !query.is_empty() {
        return Err(invalid("a POST takes no query").hint("send the fields as a JSON body").into());
    }
    let input = match has_body {
        true => read_body(Request::from_parts(head.clone(), std::mem::take(&mut body))).await?,
        false => query.to_owned().into(),
    };
    Ok((Context::new(server, grant, parameters), input, Request::from_parts(head, body)))
}

/// Those in the route's path.
pub(crate) async fn parameters_of(head: &mut Parts) -> Result<HashMap<String, String>> {
    let parameters = RawPathParams::from_request_parts(head, &()).await;
    let parameters = parameters.map_err(|_| Error::new(Code::NotFound, "the path is not UTF-8"))?;
    Ok(parameters.iter().map(|(name, value)| (name.into(), value.into())).collect())
}

pub(crate) fn check_length(request: &Request, most: u64) -> Result<(), Failure> {
    let length =
        request.headers().get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse::<u64>().ok());
    if length > Some(most) { Err(too_large(most)) } else { Ok(()) }
}

pub(crate) fn too_large(most: u64) -> Failure {
    let error =
        Error::new(Code::LimitExceeded, format!("the body can have at most {} MiB", most >> 20));
    Failure::new(StatusCode::PAYLOAD_TOO_LARGE, error)
}

pub(crate) async fn read_body(request: Request) -> Result<Bytes, Failure> {
    check_length(&request, MAX_BODY as u64)?;
    let late = |_| {
        Failure::new(
            StatusCode::REQUEST_TIMEOUT,
            Error::new(Code::TimedOut, "the body has not come in time"),
        )
    };
    let read = tokio::time::timeout(BODY_TIMEOUT, to_bytes(request.into_body(), MAX_BODY)).await;
    read.map_err(late)?.map_err(|_| too_large(MAX_BODY as u64))
}

/// An empty one counts as an empty object.
pub(crate) fn parse_body<I: DeserializeOwned>(body: &[u8]) -> Result<I> {
    let body = if body.trim_ascii().is_empty() { b"{}" } else { body };
    let wrong = |why: &dyn std::fmt::Display| {
        invalid(format!("the body is wrong: {why}")).hint("/v1/openapi.json describes it")
    };
    // serde would take an array for the fields in their order.
    if !body.trim_ascii().starts_with(b"{") {
        return Err(wrong(&"it is no JSON object"));
    }
    serde_json::from_slice(body).map_err(|why| wrong(&why))
}

/// Does `work` on a thread of its own. If the client hangs up meanwhile, the call is cancelled.
pub(crate) async fn blocking<T: Send + 'static>(
    context: &Context,
    work: impl FnOnce(&Context) -> Result<T> + Send + 'static,
) -> Result<T> {
    let permit = context.server.limits.operation()?;
    let presence = Presence::of(&context.call);
    let context = context.clone();
    let outcome = tokio::task::spawn_blocking(move || (work(&context), permit).0).await;
    presence.stay();
    outcome
        .map_err(|error| Error::new(Code::HostError, format!("the server has a bug: {error}")))?
}

pub(crate) async fn no_route() -> Response {
    let error =
        Error::new(Code::NotFound, "there is no such route").hint("/v1/openapi.json lists them");
    Failure::from(error).into_response()
}

pub(crate) async fn no_method() -> Response {
    let error = Error::new(Code::Usage, "the route does not take this method")
        .hint("/v1/openapi.json lists them");
    Failure::new(StatusCode::METHOD_NOT_ALLOWED, error).into_response()
}
