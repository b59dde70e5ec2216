//! An error as an HTTP response.

use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use clawk_api::{Code, Error};
use schemars::JsonSchema;
use serde::Serialize;

/// The version of every payload. Fields are only ever added.
pub(crate) const SCHEMA: &str = "1";

/// A request has failed.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Failure {
    #[serde(skip)]
    pub(crate) status: StatusCode,
    schema: &'static str,
    pub(crate) error: Error,
    /// What clawk had to say before that, such as what needs approval.
    pub(crate) notices: Vec<String>,
}

impl Failure {
    pub(crate) fn new(status: StatusCode, error: Error) -> Self {
        Self { status, schema: SCHEMA, error, notices: Vec::new() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        use Code::*;
        let status = match error.code {
            Usage => StatusCode::BAD_REQUEST,
            Unauthorized => StatusCode::UNAUTHORIZED,
            Forbidden | ApprovalRequired | Declined | UnsafePath => StatusCode::FORBIDDEN,
            NoSuchSandbox | NotFound => StatusCode::NOT_FOUND,
            AlreadyExists | NotRunning | WrongState | Conflict | SandboxStopped | Cancelled => {
                StatusCode::CONFLICT
            }
            InvalidArgument | InvalidConfig | InvalidImage | Unsupported | CommandNotFound
            | CommandNotExecutable | CommandFailed | HookFailed => StatusCode::UNPROCESSABLE_ENTITY,
            LimitExceeded => StatusCode::TOO_MANY_REQUESTS,
            DownloadFailed | Unreachable => StatusCode::BAD_GATEWAY,
            TimedOut => StatusCode::GATEWAY_TIMEOUT,
            DiskFull => StatusCode::INSUFFICIENT_STORAGE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some([(WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::TOO_MANY_REQUESTS => Some([(RETRY_AFTER, "1")]),
            _ => None,
        };
        (self.status, advice, json(&self)).into_response()
    }
}

pub(crate) fn json(payload: &impl Serialize) -> Response {
    match serde_json::to_vec(payload) {
        Ok(body) => ([(CONTENT_TYPE, "application/json")], body).into_response(),
        // A path that is not UTF-8 cannot be written.
        Err(error) => Failure::from(Error::new(Code::HostError, error)).into_response(),
    }
}

pub(crate) fn invalid(message: impl std::fmt::Display) -> Error {
    Error::new(Code::InvalidArgument, message)
}
