//! The servers behind a repository's remotes. A guest can write these URLs, so each part is checked
//! before a program of the host gets it.

use std::collections::BTreeSet;
use std::path::PathBuf;

use url::Url;

use super::settings::Settings;
use super::{Git, ssh};
use crate::address::parse_git_url;
use crate::store::{Home, Login, Remote};

pub(super) const GITHUB: &str = "github.com";
/// GitHub keeps LFS objects on these.
const GITHUB_LFS: [&str; 3] = [
    "lfs.github.com:443",
    "github-cloud.githubusercontent.com:443",
    "github-cloud.s3.amazonaws.com:443",
];
const HOST_IN_GUEST: &str = "host.clawk.internal";
const MAX_REMOTES: usize = 16;

/// Whether it can be neither an option nor more than one word, to ssh or to a shell.
pub(crate) fn is_plain(word: &str) -> bool {
    !word.is_empty()
        && !word.starts_with('-')
        && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
}

/// What the guest calls a host.
pub(super) fn for_guest(host: &str) -> &str {
    let is_loopback = host == "localhost"
        || host.trim_matches(['[', ']']).parse().is_ok_and(|it: std::net::IpAddr| it.is_loopback());
    if is_loopback { HOST_IN_GUEST } else { host }
}

/// The remotes of the repository that `git` is in. Those in a folder are left out. The files that
/// this goes by are added to `sources`.
pub(super) fn find(
    home: &Home,
    git: &Git<'_>,
    settings: &Settings,
    sources: &mut BTreeSet<PathBuf>,
) -> Vec<Remote> {
    let mut remotes: Vec<Remote> = Vec::new();
    if !settings.0.iter().any(|setting| setting.key.starts_with("remote.")) {
        return remotes;
    }
    for line in git.run(["remote", "--verbose"]).unwrap_or_default().lines().take(2 * MAX_REMOTES) {
        let Some((name, rest)) = line.split_once('\t') else { continue };
        let Some((text, direction)) = rest.split_once(" (") else { continue };
        let Some(url) = parse_git_url(text).filter(|_| !text.contains(char::is_control)) else {
            continue;
        };
        let shown = without_login(text, &url);
        let index = match remotes.iter().position(|remote| remote.url == shown) {
            Some(index) => index,
            None => {
                let Some(remote) = describe(home, git, settings, &url, shown, sources) else {
                    continue;
                };
                remotes.push(remote);
                remotes.len() - 1
            }
        };
        let own =
            |key: &str| settings.get(&format!("remote.{name}.{key}")).map(|it| it.value.clone());
        let push_url = own("pushurl").filter(|_| direction.starts_with("push"));
        let key = if direction.starts_with("push") && push_url.is_none() {
            "pushInsteadOf"
        } else {
            "insteadOf"
        };
        let remote = &mut remotes[index];
        let wanted = match url.host_str() {
            Some(host) if remote.ssh.is_none() => remote.url.replacen(host, for_guest(host), 1),
            _ => remote.url.clone(),
        };
        let written = push_url.or_else(|| own("url"));
        if let Some(written) = written
            .filter(|it| parse_git_url(it).is_none_or(|url| without_login(it, &url) != wanted))
        {
            remote.rewrites.push((format!("url.{wanted}.{key}"), written));
        }
    }
    remotes
}

/// A token may stand in the place of the user's name too.
fn without_login(text: &str, url: &Url) -> String {
    let mut url = url.clone();
    if !url.scheme().starts_with("http") || !text.contains('@') {
        return text.into();
    }
    let _ = (url.set_username(""), url.set_password(None));
    url.into()
}

fn describe(
    home: &Home,
    git: &Git<'_>,
    settings: &Settings,
    url: &Url,
    shown: String,
    sources: &mut BTreeSet<PathBuf>,
) -> Option<Remote> {
    let host = url.host_str().filter(|host| is_plain(host))?;
    let is_ssh = ["ssh", "git+ssh", "ssh+git"].contains(&url.scheme());
    let ssh = if is_ssh { Some(ssh::resolve(home, settings, url, sources)?) } else { None };
    let (name, port) = match (&ssh, url.scheme()) {
        (Some(ssh), _) => (ssh.name.as_str(), ssh.port),
        (None, "git") => (for_guest(host), url.port().unwrap_or(9418)),
        (None, "http" | "https") => (for_guest(host), url.port_or_known_default()?),
        _ => return None,
    };
    let is_github = [GITHUB, "ssh.github.com"].contains(&name);
    let mut hosts = vec![format!("{name}:{port}")];
    let uses_lfs = settings.0.iter().any(|setting| setting.key.starts_with("filter.lfs."));
    if uses_lfs && is_github {
        hosts.extend(GITHUB_LFS.map(String::from));
    } else if uses_lfs && is_ssh && name != HOST_IN_GUEST {
        hosts.push(format!("{name}:443"));
    }
    let has_helper = || {
        git.run(["config", "--get-urlmatch", "credential.helper", &shown])
            .is_ok_and(|it| !it.is_empty())
    };
    let is_named = url.scheme() == "https" && url.domain().is_some() && name != HOST_IN_GUEST;
    let has_gh = is_github && home.find_program("gh").is_some();
    let login_url = if is_ssh && has_gh {
        Some(format!("https://{GITHUB}{}", url.path()))
    } else if is_named && url.password().is_none() && (has_gh || has_helper()) {
        Some(url.to_string())
    } else {
        None
    };
    let hosts = hosts.iter().filter_map(|host| host.parse().ok()).collect();
    Some(Remote { url: shown, rewrites: Vec::new(), hosts, ssh, login_url, login: Login::None })
}
