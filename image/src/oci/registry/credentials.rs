//! The logins that `docker login` or `podman login` stored: in a file, or with a credential helper.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

use crate::find_program;
use crate::oci::name::{DOCKER_HUB, Name, canonical_host};

pub(super) enum Login {
    /// `user:password` in Base64.
    Basic(String),
    /// An OAuth 2 refresh token.
    IdentityToken(String),
    /// A token that the registry takes as it is.
    Bearer(String),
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
    registrytoken: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HelperReply {
    username: String,
    secret: String,
}

/// The login for an image, if there is one. An error is a sentence for the user, and holds no secret.
pub(super) fn find(name: &Name) -> Result<Option<Login>, String> {
    let mut problem = None;
    for file in files() {
        match find_in(&file, name) {
            Ok(None) => {}
            Ok(login) => return Ok(login),
            Err(found) => problem = problem.or(Some(found)),
        }
    }
    problem.map_or(Ok(None), Err)
}

/// Docker's file, and those of containers-auth.json(5).
fn files() -> impl Iterator<Item = PathBuf> {
    let path = |variable| env::var_os(variable).filter(|it| !it.is_empty()).map(PathBuf::from);
    let in_home = |name| Some(env::home_dir()?.join(name));
    let docker = path("DOCKER_CONFIG").or_else(|| in_home(".docker"));
    let podman = [path("XDG_RUNTIME_DIR"), path("XDG_CONFIG_HOME").or_else(|| in_home(".config"))];
    (path("REGISTRY_AUTH_FILE").into_iter())
        .chain(docker.map(|folder| folder.join("config.json")))
        .chain(podman.into_iter().flatten().map(|folder| folder.join("containers/auth.json")))
}

fn find_in(path: &Path, name: &Name) -> Result<Option<Login>, String> {
    let host = &name.host;
    let config: Config = match fs::read(path) {
        Ok(json) => serde_json::from_slice(&json)
            .map_err(|error| format!("{} is malformed at line {}", path.display(), error.line()))?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(format!("{} cannot be read: {error}", path.display())),
    };

    let helper = entry(&config.cred_helpers, name).unwrap_or(&config.creds_store);
    if !helper.is_empty() {
        let helper = format!("docker-credential-{helper}");
        let login = ask(&helper, host).map_err(|reason| format!("{helper} failed: {reason}"))?;
        if login.is_some() {
            return Ok(login);
        }
    }
    Ok(entry(&config.auths, name).and_then(|stored| {
        let given = |text: &String| (!text.is_empty()).then(|| text.clone());
        (given(&stored.registrytoken).map(Login::Bearer))
            .or_else(|| given(&stored.identitytoken).map(Login::IdentityToken))
            .or_else(|| given(&stored.auth).map(Login::Basic))
    }))
}

/// A key is a host, a URL, or a host with the start of a repository's path. The longest path wins.
fn entry<'a, T>(map: &'a BTreeMap<String, T>, name: &Name) -> Option<&'a T> {
    let rank = |key: &str| {
        let url = key.split_once("://").map(|(_, rest)| rest);
        let rest = url.unwrap_or(key);
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        // Docker has written the API's version there.
        let is_whole = url.is_some() || matches!(path.trim_end_matches('/'), "v1" | "v2");
        let path = if is_whole { "" } else { path };
        let covers =
            canonical_host(host) == name.host && Path::new(&name.repository).starts_with(path);
        covers.then_some((path.len(), key == name.host))
    };
    let ranked = map.iter().filter_map(|(key, value)| Some((rank(key)?, value)));
    ranked.max_by_key(|(rank, _)| *rank).map(|(_, value)| value)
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
