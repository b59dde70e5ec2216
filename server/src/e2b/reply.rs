//! Replies and errors in E2B's form.

use std::fmt::Display;
use std::time::SystemTime;

use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use clawk_api::{Code, Error, Result};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::failure::{Failure, invalid, json};

pub(super) type Outcome = Result<Response, Refusal>;

pub(super) struct Refusal {
    pub(super) status: StatusCode,
    pub(super) error: Error,
}

impl From<Failure> for Refusal {
    fn from(Failure { status, error, .. }: Failure) -> Self {
        let status = match error.code {
            Code::NotRunning | Code::SandboxStopped => StatusCode::BAD_GATEWAY,
            _ if status == StatusCode::UNPROCESSABLE_ENTITY => StatusCode::BAD_REQUEST,
            _ => status,
        };
        Self { status, error }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Failure::from(error).into()
    }
}

impl Refusal {
    pub(super) fn payload(&self) -> serde_json::Value {
        json!({ "code": self.status.as_u16(), "message": self.error.to_string() })
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, json(&self.payload())).into_response()
    }
}

pub(super) fn unsupported(what: impl Display) -> Error {
    Error::new(Code::Unsupported, format!("not supported by clawk: {what}"))
}

pub(super) fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}

pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// An empty body counts as an empty object.
pub(super) fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let body = if body.trim_ascii().is_empty() { b"{}" } else { body };
    serde_json::from_slice(body).map_err(|why| invalid(format!("the body is wrong: {why}")))
}

pub(super) fn parse_query<T: DeserializeOwned>(query: &[u8]) -> Result<T> {
    serde_urlencoded::from_bytes(query).map_err(|why| invalid(format!("the query is wrong: {why}")))
}

/// Whether a field that we do not know asks for anything.
pub(super) fn is_set(value: &serde_json::Value) -> bool {
    ![json!(null), json!([]), json!({})].contains(value)
}
