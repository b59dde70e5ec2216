//! The logins that `docker login` stored: in its `config.json`, or with a credential helper.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

use crate::find_program;
use crate::oci::name::{DOCKER_HUB, canonical_host};

pub(super) enum Login {
    /// `user:password` in Base64.
    Basic(String),
    /// An OAuth 2 refresh token.
    IdentityToken(String),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    auths: BTreeMap<String, Stored>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    auth: String,
    identitytoken: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HelperReply {
    username: String,
    secret: String,
}

/// The login for a host, if there is one. An error is a sentence for the user, and holds no secret.
pub(super) fn find(host: &str) -> Result<Option<Login>, String> {
    let folder = env::var_os("DOCKER_CONFIG").filter(|v| !v.is_empty()).map(PathBuf::from);
    let Some(folder) = folder.or_else(|| Some(env::home_dir()?.join(".docker"))) else {
        return Ok(None);
    };
    let path = folder.join("config.json");
    let config: Config = match fs::read(&path) {
        Ok(json) => serde_json::from_slice(&json)
            .map_err(|error| format!("{} is malformed at line {}", path.display(), error.line()))?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(format!("{} cannot be read: {error}", path.display())),
    };

    let helper = entry(&config.cred_helpers, host).unwrap_or(&config.creds_store);
    if !helper.is_empty() {
        let helper = format!("docker-credential-{helper}");
        let login = ask(&helper, host).map_err(|reason| format!("{helper} failed: {reason}"))?;
        if login.is_some() {
            return Ok(login);
        }
    }
    Ok(entry(&config.auths, host).and_then(|stored| {
        if stored.identitytoken.is_empty() {
            (!stored.auth.is_empty()).then(|| Login::Basic(stored.auth.clone()))
        } else {
            Some(Login::IdentityToken(stored.identitytoken.clone()))
        }
    }))
}

/// Keys are hosts, or URLs.
fn entry<'a, T>(map: &'a BTreeMap<String, T>, host: &str) -> Option<&'a T> {
    let host_of = |key: &str| {
        let key = key.split_once("://").map_or(key, |(_, rest)| rest);
        canonical_host(key.split('/').next().unwrap_or(key))
    };
    map.get(host).or_else(|| map.iter().find(|(key, _)| host_of(key) == host).map(|(_, v)| v))
}

fn ask(helper: &str, host: &str) -> Result<Option<Login>, String> {
    let server = if host == DOCKER_HUB { format!("https://index.{host}/v1/") } else { host.into() };
    let program = find_program(helper, helper).map_err(|_| "it is not installed")?;
    let mut command = Command::new(program);
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(|error| error.to_string())?;
    // A helper that exits without reading this still gives its answer below.
    let _ = child.stdin.take().map(|mut stdin| stdin.write_all(server.as_bytes()));
    let output = child.wait_with_output().map_err(|error| error.to_string())?;

    if !output.status.success() {
        let message =
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let is_absent = message.contains("credentials not found");
        return if is_absent { Ok(None) } else { Err(message.trim().into()) };
    }
    let HelperReply { username, secret } =
        serde_json::from_slice(&output.stdout).map_err(|_| "its reply is malformed")?;
    Ok(match &*username {
        _ if secret.is_empty() => None,
        "<token>" => Some(Login::IdentityToken(secret)),
        _ => Some(Login::Basic(BASE64_STANDARD.encode(format!("{username}:{secret}")))),
    })
}
