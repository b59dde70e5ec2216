//! Requests to one repository, logging in when the registry asks.

use std::collections::HashMap;
use std::sync::{Mutex, OnceLock, PoisonError};

use clawk_message::sanitize;
use serde::Deserialize;
use ureq::ResponseExt;
use ureq::http::StatusCode;

use super::credentials::{self, Login};
use crate::download::PlainHttp;
use crate::http::{self, Client, Failure, Response};
use crate::oci::name::{DOCKER_HUB, Name};
use crate::oci::spec;

const MAX_EXPLANATION: usize = 400;

/// A `WWW-Authenticate` value's scheme and parameters, named in lowercase (RFC 9110, 11.6.1).
type Challenge = (String, HashMap<String, String>);

pub(super) struct Session<'a> {
    client: Client,
    name: &'a Name,
    origin: String,
    /// Looked up on first need, since a helper may ask the user to unlock a keychain.
    login: OnceLock<Result<Option<Login>, String>>,
    authorization: Mutex<Option<String>>,
}

#[derive(Deserialize)]
struct TokenReply {
    token: Option<String>,
    access_token: Option<String>,
}

impl<'a> Session<'a> {
    pub fn new(name: &'a Name) -> Self {
        let client = Client::new(PlainHttp::LoopbackOnly);
        let host = &name.host;
        let plain = format!("http://{host}");
        // A TLS server answers plain HTTP with 400, or not at all.
        let speaks_plain = || {
            let response = client.get(&format!("{plain}/v2/"), &[]);
            response.is_ok_and(|response| response.status() != StatusCode::BAD_REQUEST)
        };
        let origin = if http::is_loopback(&plain) && speaks_plain() {
            plain
        } else if host == DOCKER_HUB {
            format!("https://registry-1.{host}")
        } else {
            format!("https://{host}")
        };
        Self { client, name, origin, login: OnceLock::new(), authorization: Mutex::new(None) }
    }

    /// The URL of one of the repository's `manifests` or `blobs`.
    pub fn url(&self, kind: &str, reference: &impl std::fmt::Display) -> String {
        format!("{}/v2/{}/{kind}/{reference}", self.origin, self.name.repository)
    }

    /// A successful response. A token that has expired meanwhile is renewed.
    pub fn get(&self, url: &str, headers: &[(&str, &str)]) -> Result<Response, Failure> {
        let send = |authorization: Option<&str>| {
            let authorization = authorization.map(|value| ("Authorization", value));
            self.client.get(url, &[headers, authorization.as_slice()].concat())
        };
        let current = || self.authorization.lock().unwrap_or_else(PoisonError::into_inner);
        let known = current().clone();
        let mut response = send(known.as_deref())?;
        let mut answerer = response.get_uri().to_string();
        if response.status() == StatusCode::UNAUTHORIZED && http::same_origin(url, &answerer) {
            let fresh = self.answer(challenge_of(&response), response)?;
            *current() = Some(fresh.clone());
            response = send(Some(&fresh))?;
            answerer = response.get_uri().to_string();
        }
        if response.status() == StatusCode::UNAUTHORIZED && !http::same_origin(url, &answerer) {
            response = self.get_redirected(&answerer, headers, response)?;
        }
        self.check(response)
    }

    /// A registry that we were only redirected to has no claim to the login, but it may hand out
    /// tokens to anyone.
    fn get_redirected(
        &self,
        url: &str,
        headers: &[(&str, &str)],
        refusal: Response,
    ) -> Result<Response, Failure> {
        let (scheme, parameters) = challenge_of(&refusal);
        let Some(realm) = parameters.get("realm").filter(|_| scheme == "bearer") else {
            return Ok(refusal);
        };
        http::check_referral(url, realm)?;
        let scope = parameters.get("scope").cloned().unwrap_or_else(|| self.scope());
        let token = self.token(realm, &scope, parameters.get("service"), None)?;
        self.client.get(url, &[headers, &[("Authorization", &*format!("Bearer {token}"))]].concat())
    }

    fn scope(&self) -> String {
        format!("repository:{}:pull", self.name.repository)
    }

    fn check(&self, response: Response) -> Result<Response, Failure> {
        if response.status().is_success() { Ok(response) } else { Err(self.refusal(response)) }
    }

    fn refusal(&self, response: Response) -> Failure {
        let failure = match response.status() {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => self.denied(),
            StatusCode::NOT_FOUND => {
                Failure::Lasting("the registry does not have it: check the name and tag".into())
            }
            _ => Failure::of_response(&response),
        };
        match explanation(response) {
            Some(words) => failure.with_remark(&format!("the registry says: {words}")),
            None => failure,
        }
    }

    fn denied(&self) -> Failure {
        let why = match self.login.get() {
            Some(Ok(Some(_))) => "the stored login was not enough",
            Some(Err(problem)) => problem,
            _ => "no login is stored",
        };
        let host = &self.name.host;
        Failure::Lasting(format!(
            "access is denied, and {why}: check the name, or run `docker login {host}`"
        ))
    }

    /// The `Authorization` that meets a challenge. A broken helper does not stop a public pull.
    fn answer(&self, challenge: Challenge, refusal: Response) -> Result<String, Failure> {
        let login = self.login.get_or_init(|| credentials::find(self.name));
        let login = login.as_ref().ok().and_then(Option::as_ref);
        let (scheme, parameters) = challenge;
        match (&*scheme, login, parameters.get("realm")) {
            (_, Some(Login::Bearer(token)), _) => Ok(format!("Bearer {token}")),
            ("basic", Some(Login::Basic(secret)), _) => Ok(format!("Basic {secret}")),
            ("bearer", _, Some(realm)) => {
                http::check_referral(&self.origin, realm)?;
                let token = self.token(realm, &self.scope(), parameters.get("service"), login)?;
                Ok(format!("Bearer {token}"))
            }
            _ => Err(self.refusal(refusal)),
        }
    }

    /// The distribution project's "Token Authentication Specification".
    fn token(
        &self,
        realm: &str,
        scope: &str,
        service: Option<&String>,
        login: Option<&Login>,
    ) -> Result<String, Failure> {
        let mut fields = vec![("scope", scope)];
        fields.extend(service.map(|service| ("service", &**service)));
        let mut url = http::parse(realm)?;
        url.query_pairs_mut().extend_pairs(&fields);
        let response = match login {
            None | Some(Login::Bearer(_)) => self.client.get(url.as_str(), &[]),
            Some(Login::Basic(secret)) => {
                self.client.get(url.as_str(), &[("Authorization", &format!("Basic {secret}"))])
            }
            Some(Login::IdentityToken(token)) => {
                fields.extend([("grant_type", "refresh_token"), ("client_id", "clawk")]);
                fields.push(("refresh_token", token));
                self.client.post_form(realm, &fields)
            }
        };
        let json = spec::read_document(self.check(response?)?.into_body().into_reader())?;
        (serde_json::from_slice::<TokenReply>(&json).ok())
            .and_then(|reply| reply.token.filter(|token| !token.is_empty()).or(reply.access_token))
            .ok_or_else(|| Failure::Lasting("the registry's login service gave no token".into()))
    }
}

/// The messages of an error's body (OCI distribution specification, "Error Codes").
fn explanation(response: Response) -> Option<String> {
    let json = spec::read_document(response.into_body().into_reader()).ok()?;
    let reply: serde_json::Value = serde_json::from_slice(&json).ok()?;
    let errors = reply["errors"].as_array()?.iter();
    let words: Vec<_> =
        errors.filter_map(|it| it["message"].as_str().or(it["code"].as_str())).collect();
    let words: String = words.join("; ").chars().take(MAX_EXPLANATION).collect();
    (!words.is_empty()).then(|| sanitize(words))
}

fn challenge_of(response: &Response) -> Challenge {
    parse_challenge(http::header(response, "WWW-Authenticate").unwrap_or_default())
}

fn parse_challenge(challenge: &str) -> Challenge {
    let (scheme, mut rest) = challenge.split_once(' ').unwrap_or((challenge, ""));
    let mut parameters = HashMap::new();
    while let Some((name, tail)) = rest.split_once('=') {
        let (tail, end) = tail.strip_prefix('"').map_or((tail, ','), |quoted| (quoted, '"'));
        let (value, tail) = tail.split_once(end).unwrap_or((tail, ""));
        let name = name.trim_matches([',', ' ']).to_ascii_lowercase();
        parameters.entry(name).or_insert_with(|| value.into());
        rest = tail;
    }
    (scheme.to_ascii_lowercase(), parameters)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_values_may_hold_commas_and_equals_signs() {
        let (scheme, parameters) =
            parse_challenge(r#"Bearer scope="a:pull,push", Realm="https://t.test/?a=b",service=s"#);
        assert_eq!(scheme, "bearer");
        assert_eq!(parameters["scope"], "a:pull,push");
        assert_eq!(parameters["realm"], "https://t.test/?a=b");
        assert_eq!(parameters["service"], "s");
    }
}
