//! A secret's name, and the hosts that may receive it.

use clawk_scope::{Reading, Scope};
use rustls::pki_types::DnsName;
use serde::{Deserialize, Serialize};

use crate::Error;

/// Says which hosts may receive the value of a variable. It holds no value, so it can be stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked", into = "Unchecked")]
pub struct Secret {
    name: String,
    hosts: Vec<String>,
    /// Each of `hosts` once or more, with the requests that get the value there, unless all do.
    recipients: Vec<(String, Option<Scope>)>,
    paths: Vec<String>,
    is_login: bool,
    is_renewed: bool,
}

#[derive(Serialize, Deserialize)]
struct Unchecked {
    name: String,
    hosts: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    paths: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_login: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_renewed: bool,
}

impl Secret {
    /// Each host is an exact name, or `*.suffix` for the subdomains of `suffix` at any depth. It may
    /// be followed by the methods and the paths that get the value, as in `a.test GET,HEAD /v1/**`.
    pub fn new(
        name: impl Into<String>,
        hosts: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, Error> {
        let name = name.into();
        let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_word || !name.starts_with(|first: char| !first.is_ascii_digit()) {
            return Err(Error::Name(name));
        }
        let mut patterns = Vec::new();
        let mut recipients = Vec::new();
        for entry in hosts {
            let entry = entry.as_ref();
            let (host, scope) = entry.split_once(' ').map_or((entry, None), |(a, b)| (a, Some(b)));
            let pattern = canonical(host);
            let domain = domain(&pattern);
            if domain.ends_with('.') || DnsName::try_from(domain).is_err() {
                return Err(Error::Host(entry.to_owned()));
            }
            let scope = scope.map(str::parse).transpose();
            let scope = scope.map_err(|why| Error::Scope(entry.to_owned(), why))?;
            if !patterns.contains(&pattern) {
                patterns.push(pattern.clone());
            }
            let recipient = (pattern, scope);
            if !recipients.contains(&recipient) {
                recipients.push(recipient);
            }
        }
        if patterns.is_empty() {
            return Err(Error::NoHost(name));
        }
        let paths = Vec::new();
        Ok(Self { name, hosts: patterns, recipients, paths, is_login: false, is_renewed: false })
    }

    /// Limits it to requests for these paths, such as `/team/app.git`, and for what lies below them.
    #[must_use]
    pub fn within(self, paths: Vec<String>) -> Self {
        Self { paths, ..self }
    }

    /// Makes it a token that is [renewed](crate::Broker::renew_with). Clients read such a token, so
    /// the guest's may have any text in front of the placeholder, which the value replaces too.
    #[must_use]
    pub fn as_login(self) -> Self {
        Self { is_login: true, ..self }
    }

    /// Has the [renewer](crate::Broker::renew_with) asked for its value before each use.
    #[must_use]
    pub fn renewed(self) -> Self {
        Self { is_renewed: true, ..self }
    }

    /// Whether its value comes from the renewer.
    pub fn is_renewed(&self) -> bool {
        self.is_renewed || self.is_login
    }

    /// Whether some host gets the value only in some requests.
    pub fn has_scopes(&self) -> bool {
        self.recipients.iter().any(|(_, scope)| scope.is_some())
    }

    /// `readings` are those of a request to `host`, which must be [`canonical`].
    pub(crate) fn has_in_scope(&self, host: &str, readings: Option<&[Reading]>) -> bool {
        let own = self.recipients.iter().filter(|(pattern, _)| matches(pattern, host));
        let Some(scopes) = own.map(|(_, scope)| scope.as_ref()).collect::<Option<Vec<_>>>() else {
            return true;
        };
        readings.is_some_and(|all| all.iter().all(|it| scopes.iter().any(|scope| scope.allows(it))))
    }

    pub(crate) fn is_login(&self) -> bool {
        self.is_login
    }

    /// A path that some server might read as leading elsewhere is not covered.
    pub(crate) fn covers(&self, path: &str) -> bool {
        let is_below = |start: &String| {
            let start = start.trim_end_matches('/');
            let (head, rest) = path.split_at_checked(start.len())?;
            let decoded = percent_encoding::percent_decode_str(rest).decode_utf8().ok()?;
            let is_plain = !decoded.contains(['%', '\\', ';'])
                && !decoded.contains(char::is_control)
                && !decoded.split('/').any(|name| name.starts_with(".."));
            Some(head == start && (rest.is_empty() || rest.starts_with('/')) && is_plain)
        };
        self.paths.is_empty() || self.paths.iter().filter_map(is_below).any(|is_below| is_below)
    }

    /// The name of its variable.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its hosts, in lower case and with no trailing dot.
    pub fn hosts(&self) -> &[String] {
        &self.hosts
    }

    /// The names at the top of what it covers.
    pub(crate) fn domains(&self) -> impl Iterator<Item = &str> {
        self.hosts.iter().map(|pattern| domain(pattern))
    }

    /// `host` must be [`canonical`].
    pub(crate) fn is_for(&self, host: &str) -> bool {
        self.hosts.iter().any(|pattern| matches(pattern, host))
    }
}

fn matches(pattern: &str, host: &str) -> bool {
    match pattern.strip_prefix('*') {
        Some(suffix) => host.ends_with(suffix),
        None => host == pattern,
    }
}

impl TryFrom<Unchecked> for Secret {
    type Error = Error;

    fn try_from(stored: Unchecked) -> Result<Self, Error> {
        let Unchecked { name, hosts, paths, is_login, is_renewed } = stored;
        Ok(Self { paths, is_login, is_renewed, ..Self::new(name, hosts)? })
    }
}

impl From<Secret> for Unchecked {
    fn from(Secret { name, recipients, paths, is_login, is_renewed, .. }: Secret) -> Self {
        let entry = |(host, scope)| match scope {
            Some(scope) => format!("{host} {scope}"),
            None => host,
        };
        Self {
            name,
            hosts: recipients.into_iter().map(entry).collect(),
            paths,
            is_login,
            is_renewed,
        }
    }
}

pub(crate) fn canonical(host: &str) -> String {
    host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase()
}

fn domain(pattern: &str) -> &str {
    pattern.strip_prefix("*.").unwrap_or(pattern)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_exact_and_a_wildcard_leaves_out_its_apex() {
        let secret = Secret::new("A", ["API.test.", "*.cdn.test", "api.test"]).unwrap();
        assert_eq!(secret.hosts(), ["api.test", "*.cdn.test"]);
        for host in ["api.test", "a.cdn.test", "a.b.cdn.test"] {
            assert!(secret.is_for(host), "{host}");
        }
        for host in ["a.api.test", "xapi.test", "cdn.test", "xcdn.test", "a.cdn.test.other.test"] {
            assert!(!secret.is_for(host), "{host}");
        }
    }

    #[test]
    fn what_is_not_a_name_is_refused() {
        let hosts = "* *. a.*.test 10.0.0.1 ::1 a.test:443 https://a.test a.test.. é.test .";
        for host in hosts.split(' ') {
            assert_eq!(Secret::new("A", [host]), Err(Error::Host(host.into())));
        }
        for name in ["", "1A", "A=b", "A B"] {
            assert_eq!(Secret::new(name, ["a.test"]), Err(Error::Name(name.into())));
        }
        assert_eq!(Secret::new("A", [""; 0]), Err(Error::NoHost("A".into())));
    }

    #[test]
    fn a_stored_secret_is_checked_when_read() {
        let secret = Secret::new("A", ["*.a.test", "b.test GET /v1/**"]).unwrap();
        let json = serde_json::to_string(&secret).unwrap();
        assert_eq!(serde_json::from_str::<Secret>(&json).unwrap(), secret);
        assert!(serde_json::from_str::<Secret>(&json.replace(".a.test", "")).is_err());
    }
}
