//! Web addresses in the midst of a program's output.

use std::fmt;

use clawk_vmm::Rule;
use url::{Host, Position, Url};

/// An HTTP or HTTPS address without its credentials. It displays without its last slash.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Address(Url);

pub(crate) fn all_in(text: &str) -> impl Iterator<Item = Address> {
    let words = text.split(|c: char| c.is_whitespace() || "\"'(),|\\".contains(c));
    words.filter_map(|word| {
        let start = word[..word.find("://")?].to_ascii_lowercase().rfind("http")?;
        Address::parse(&word[start..])
    })
}

impl Address {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut url = Url::parse(text).ok()?;
        url.set_username("").and(url.set_password(None)).ok()?;
        matches!(url.scheme(), "https" | "http").then_some(Self(url))
    }

    pub(crate) fn is_secure(&self) -> bool {
        self.0.scheme() == "https"
    }

    pub(crate) fn authority(&self) -> &str {
        &self.0[Position::BeforeHost..Position::AfterPort]
    }

    /// The rule that allows its host, unless that would open more than one server, or the user's
    /// own machine. An index chooses these.
    pub(crate) fn rule(&self) -> Option<String> {
        let is_one_server = match self.0.host()? {
            Host::Domain(name) => {
                name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
                    && !["localhost", "host.clawk.internal"].contains(&name.trim_end_matches('.'))
            }
            Host::Ipv4(ip) => !ip.is_loopback() && !ip.is_link_local(),
            Host::Ipv6(_) => false,
        };
        self.authority().parse::<Rule>().ok().filter(|_| is_one_server).map(String::from)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str().trim_end_matches('/'))
    }
}

/// Also reads `[USER@]HOST:PATH`.
pub(crate) fn parse_git_url(text: &str) -> Option<Url> {
    if text.contains("://") {
        return Url::parse(text).ok();
    }
    let (host, path) = text
        .split_once(':')
        .filter(|(host, path)| !host.contains('/') && !path.starts_with(':'))?;
    Url::parse(&format!("ssh://{host}/{}", path.trim_start_matches('/'))).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_lose_their_credentials() {
        let text = "(default https://me:****@a.test:8443/simple/). x='sparse+http://b.test',direct file:///c";
        let found: Vec<_> = all_in(text).map(|url| url.to_string()).collect();
        assert_eq!(found, ["https://a.test:8443/simple", "http://b.test"]);
    }

    #[test]
    fn an_index_cannot_open_a_wildcard_or_the_users_machine() {
        let text = "http://*.a.test/ http://127.0.0.1:80/ http://HOST.clawk.internal./ http://169.254.0.1 http://0x7f.1/ http://B.test/x";
        assert_eq!(all_in(text).filter_map(|url| url.rule()).collect::<Vec<_>>(), ["b.test"]);
    }
}
