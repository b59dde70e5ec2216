//! Lending the user's HTTPS login for one repository. The host's credential helper gives it to the
//! keeper, and the guest's git and gh get placeholders.

use clawk_broker::Secret;
use url::Url;

use super::Git;
use super::urls::GITHUB;
use crate::digest;
use crate::store::{Home, Login, Record, Remote};

const GITHUB_TOKEN: &str = "GH_TOKEN";
/// What gh reads for any other host.
const ENTERPRISE_TOKEN: &str = "GH_ENTERPRISE_TOKEN";

fn lent_url(remote: &Remote) -> Option<Url> {
    Url::parse(remote.login_url.as_ref().filter(|_| remote.login != Login::None)?).ok()
}

/// Those of the name and of the password. Either can be the token.
fn variables(url: &Url) -> [String; 2] {
    let id = digest::short(url.as_str())[..8].to_uppercase();
    ["USERNAME", "PASSWORD"].map(|part| format!("CLAWK_GIT_{id}_{part}"))
}

/// A forge answers to both, and LFS adds the `.git` that a URL lacks.
fn paths(url: &Url) -> [String; 2] {
    let bare = url.path().trim_end_matches('/').trim_end_matches(".git");
    [bare.into(), format!("{bare}.git")]
}

/// The names of all the secrets that `record` may have been lent.
pub(crate) fn lent_variables(record: &Record) -> Vec<String> {
    let mut names: Vec<_> =
        record.remotes.iter().filter_map(lent_url).flat_map(|url| variables(&url)).collect();
    if !names.is_empty() {
        names.extend([GITHUB_TOKEN, ENTERPRISE_TOKEN].map(String::from));
    }
    names.retain(|name| !record.has_secret(name));
    names
}

/// The settings that have the guest's git send the placeholders.
pub(super) fn settings(remote: &Remote) -> Vec<(String, String)> {
    let Some(url) = lent_url(remote) else { return Vec::new() };
    let [name, password] = variables(&url);
    let helper = format!(
        r#"!f() {{ [ -z "${password}" ] || printf 'username=%s\npassword=%s\n' "${name}" "${password}"; }}; f"#
    );
    let site = url.origin().ascii_serialization();
    let helpers =
        paths(&url).map(|path| (format!("credential.{site}{path}.helper"), helper.clone()));
    helpers.into_iter().chain([(format!("credential.{site}.useHttpPath"), "true".into())]).collect()
}

/// Asks the host's helpers, which must not prompt.
fn fill(home: &Home, record: &Record, url: &Url) -> Option<[String; 2]> {
    let folder = record.trees.first().map_or(&record.workspace, |tree| &tree.path);
    let git = Git::new(home, folder)
        .with_variable("GIT_TERMINAL_PROMPT", "0")
        .with_variable("GIT_ASKPASS", "");
    let git = git.with_variable("GCM_INTERACTIVE", "never");
    let said =
        git.pipe(&["credential", "fill"], format!("url={url}\n\n").as_bytes()).unwrap_or_default();
    let said = String::from_utf8_lossy(&said);
    let field =
        |name: &str| said.lines().find_map(|line| line.strip_prefix(name)).map(String::from);
    if let (Some(name), Some(password)) = (field("username="), field("password=")) {
        return Some([name, password]);
    }
    url.host_str().filter(|host| *host == GITHUB)?;
    let token =
        home.host_command("gh").args(["auth", "token", "--hostname", GITHUB]).output().ok()?;
    let text = String::from_utf8_lossy(&token.stdout).trim().to_owned();
    token.status.success().then(|| ["x-access-token".into(), text])
}

/// Each secret with its value. A login that the host does not have now is left out.
pub(crate) fn lent_secrets(home: &Home, record: &Record) -> Vec<(Secret, Option<String>)> {
    let mut secrets = Vec::new();
    // gh has one token for each kind of host: its variable, the host, the token and its paths.
    let mut tokens: Vec<(&str, String, String, Vec<String>)> = Vec::new();
    for remote in &record.remotes {
        let Some(url) = lent_url(remote) else { continue };
        let Some((host, values)) = url.host_str().zip(fill(home, record, &url)) else { continue };
        for (name, value) in variables(&url).into_iter().zip(values.clone()) {
            let secret = Secret::new(name, [host]).map(|it| it.within(paths(&url).into()));
            // An empty password is a missing one to the broker, and any will do where the name is the token.
            secrets.extend(secret.map(|it| {
                (it, Some(if value.is_empty() { "x-oauth-basic".into() } else { value }))
            }));
        }
        let [repository, _] = paths(&url);
        let (variable, api, mut paths) = match host {
            GITHUB => (GITHUB_TOKEN, "api.github.com", vec![format!("/repos{repository}")]),
            _ => (ENTERPRISE_TOKEN, host, vec![format!("/api/v3/repos{repository}")]),
        };
        if remote.login == Login::Account {
            paths.push("/graphql".into());
        }
        let [_, password] = values;
        match tokens.iter_mut().find(|(other, ..)| *other == variable) {
            Some((_, other, token, all)) if other == api && *token == password => all.extend(paths),
            Some(_) => {}
            None => tokens.push((variable, api.into(), password, paths)),
        }
    }
    // What the record says of a variable is the user's own choice.
    let is_set = |name: &str| {
        record.has_secret(name) || record.guest_config.env.iter().any(|it| it.name == name)
    };
    for (variable, host, token, paths) in tokens {
        let is_taken = is_set(variable) || variable == GITHUB_TOKEN && is_set("GITHUB_TOKEN");
        if !is_taken {
            secrets.extend(Secret::new(variable, [host]).map(|it| (it.within(paths), Some(token))));
        }
    }
    secrets
}
