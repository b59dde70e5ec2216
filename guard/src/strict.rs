//! What the policy `strict` allows, and that as rules.

use clawk_broker::Place;
use clawk_netstack::Rule;
use serde::{Deserialize, Serialize};

pub(crate) const GITHUB_API: &str = "api.github.com";
const GITHUB: [&str; 2] = ["github.com", "ssh.github.com"];
const READ: &str = "GET,HEAD /**";
const FETCH: [&str; 2] = ["POST /**/git-upload-pack", "POST /**/objects/batch"];
/// npm and pnpm send these with each install. They hold the names of packages, and are not kept.
const AUDITS: [&str; 3] = ["advisories/bulk", "audits", "audits/quick"];
/// Below a repository in GitHub's REST API. None of them merges or approves.
const PULL_REQUESTS: [&str; 8] = [
    "POST /pulls",
    "PATCH /pulls/*",
    "POST /pulls/*/requested_reviewers",
    "POST /pulls/*/comments",
    "POST /pulls/*/comments/*/replies",
    "PATCH /pulls/comments/*",
    "POST /issues/*/comments",
    "PATCH /issues/comments/*",
];
/// These also publish conversations, so only the paths of their models can be written to.
const SHARING_HOSTS: [(&str, &str); 2] =
    [("opencode.ai", "/zen/**"), ("chatgpt.com", "/backend-api/codex/**")];
/// Its MCP server can write to any repository of the user's.
const COPILOT: &str = "githubcopilot.com";

/// The hosts of one strict sandbox, by what they may be asked for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Strict {
    /// Read.
    pub registries: Vec<Rule>,
    /// The URL of the npm registry, which is also asked for audits.
    pub npm: Option<String>,
    /// Read, and fetched from with git.
    pub forges: Vec<Rule>,
    /// Asked for anything, with the user's own credential. One that is listed above too is not.
    pub models: Vec<Rule>,
    /// The workspace's own remotes.
    pub repositories: Vec<Repository>,
}

/// A repository that may be pushed to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repository {
    /// As the guest calls it.
    pub host: String,
    /// That of HTTP, or of ssh.
    pub port: u16,
    /// As in a URL.
    pub path: String,
    /// `None` for HTTP.
    pub ssh: Option<SshServer>,
}

/// What the host's own ssh would go by.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SshServer {
    /// Who logs in.
    pub user: String,
    /// The name that a certificate must have.
    pub key_name: String,
    /// With no known key, any is taken.
    pub accepts_new: bool,
    /// Each known key, after its marker or nothing.
    pub keys: Vec<(String, String)>,
    /// The public keys to try first.
    pub identities: Vec<String>,
    /// No others are tried.
    pub identities_only: bool,
}

impl Repository {
    /// A forge answers with and without `.git`.
    fn bare_path(&self) -> &str {
        self.path.trim_matches('/').trim_end_matches(".git")
    }

    pub(crate) fn has_path(&self, path: &str) -> bool {
        self.bare_path() == path.trim_matches('/').trim_end_matches(".git")
    }

    pub(crate) fn is_at(&self, place: &Place) -> bool {
        self.host == place.host && self.port == place.port
    }

    /// Where GitHub's API would be for it, and the paths of its REST and its GraphQL.
    fn api(&self) -> Option<(Place, [&'static str; 2])> {
        let at = |host: &str, port| Place { host: host.into(), port };
        match &self.ssh {
            _ if self.bare_path().split('/').count() != 2 => None,
            _ if GITHUB.contains(&&*self.host) => Some((at(GITHUB_API, 443), ["", "/graphql"])),
            Some(_) => None,
            None => Some((at(&self.host, self.port), ["/api/v3", "/api/graphql"])),
        }
    }

    fn rules(&self, forges: &[Rule]) -> Vec<String> {
        let site = format!("{}:{}", self.host, self.port);
        // A star in a pattern is a wildcard.
        let bare = self.bare_path().replace('*', "%2A");
        let mut rules = vec![format!("{site} {}", FETCH[0])];
        rules.extend(["", ".git"].map(|end| format!("{site} POST /{bare}{end}/git-receive-pack")));
        if self.ssh.is_none() {
            rules.extend([READ, FETCH[1]].map(|scope| format!("{site} {scope}")));
        }
        // The LFS files of an ssh remote travel over HTTPS.
        let has_https = forges.iter().any(|forge| forge.covers(&self.host, 443));
        let lfs_port = if self.ssh.is_none() { Some(self.port) } else { has_https.then_some(443) };
        if let Some(site) = lfs_port.map(|port| format!("{}:{port}", self.host)) {
            rules.push(format!("{site} POST,PUT /{bare}.git/info/lfs/**"));
            rules.push(format!("{site} PUT /{bare}.git/gitlab-lfs/objects/**"));
        }
        if let Some((Place { host, port }, [rest, graphql])) = self.api() {
            rules.push(format!("{host}:{port} POST {graphql}"));
            for (method, path) in PULL_REQUESTS.iter().filter_map(|it| it.split_once(' ')) {
                rules.push(format!("{host}:{port} {method} {rest}/repos/{bare}{path}"));
            }
        }
        rules
    }
}

impl Strict {
    /// The allow rules and the deny rules of a guarded layer. A host that is an address is left out,
    /// since its requests cannot be read.
    pub fn rules(&self) -> (Vec<Rule>, Vec<Rule>) {
        let mut allow = Vec::new();
        let mut deny = Vec::new();
        allow.extend(self.registries.iter().chain(&self.forges).map(|it| format!("{it} {READ}")));
        allow.extend(self.audits().into_iter().flatten());
        for forge in &self.forges {
            match forge.name() {
                Some(GITHUB_API) => allow.push(format!("{forge} POST /graphql")),
                _ => allow.extend(FETCH.map(|scope| format!("{forge} {scope}"))),
            }
        }
        allow.extend(self.repositories.iter().flat_map(|it| it.rules(&self.forges)));
        for model in self.own_models() {
            match SHARING_HOSTS.iter().find(|(host, _)| Some(*host) == model.name()) {
                Some((_, path)) => allow.extend([READ, path].map(|it| format!("{model} {it}"))),
                None => allow.push(format!("{model} /**")),
            }
            if model.name().is_some_and(|name| name.ends_with(COPILOT)) {
                deny.push(format!("{COPILOT} /mcp/**"));
            }
        }
        (parse_each_once(allow), parse_each_once(deny))
    }

    fn audits(&self) -> Option<[String; 3]> {
        let url = url::Url::parse(self.npm.as_ref()?).ok()?;
        let host = url.host_str()?;
        self.registries.iter().find(|rule| rule.name() == Some(host))?;
        let site = format!("{host}:{}", url.port_or_known_default()?);
        let path = url.path().trim_end_matches('/');
        Some(AUDITS.map(|audit| format!("{site} POST {path}/-/npm/v1/security/{audit}")))
    }

    fn own_models(&self) -> impl Iterator<Item = &Rule> {
        let is_same = |a: &Rule, b: &Rule| {
            a.name() == b.name() && a.port().zip(b.port()).is_none_or(|(a, b)| a == b)
        };
        self.models.iter().filter(move |model| {
            let is_its = |it: &Repository| model.covers(&it.host, it.port);
            !self.registries.iter().chain(&self.forges).any(|other| is_same(model, other))
                && !self.repositories.iter().any(is_its)
        })
    }

    pub(crate) fn is_model(&self, place: &Place) -> bool {
        self.own_models().any(|rule| rule.covers(&place.host, place.port))
    }

    /// Whether the API at `place` has one of the user's repositories under this `OWNER/NAME`.
    pub(crate) fn owns_in_api(&self, place: &Place, name: &str) -> bool {
        self.repositories.iter().any(|it| {
            it.api().is_some_and(|(api, _)| api == *place)
                && it.bare_path().eq_ignore_ascii_case(name)
        })
    }

    /// Whether git reaches one of the repositories there by ssh.
    pub fn has_ssh_at(&self, place: &Place) -> bool {
        self.repositories.iter().any(|it| it.is_at(place) && it.ssh.is_some())
    }
}

fn parse_each_once(texts: Vec<String>) -> Vec<Rule> {
    let mut rules = Vec::new();
    for rule in texts.iter().filter_map(|text| text.parse().ok()) {
        if !rules.contains(&rule) {
            rules.push(rule);
        }
    }
    rules
}
