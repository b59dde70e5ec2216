//! Web addresses in the midst of a program's output.

use std::fmt;
use std::net::Ipv4Addr;

use clawk_vmm::Rule;

/// An address without its credentials and its last slash.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Url<'a> {
    scheme: &'a str,
    authority: &'a str,
    path: &'a str,
}

pub(crate) fn all_in(text: &str) -> impl Iterator<Item = Url<'_>> {
    let words = text.split(|c: char| c.is_whitespace() || "\"'(),|\\".contains(c));
    words.filter_map(|word| {
        let (before, rest) = word.split_once("://")?;
        let scheme = ["https", "http"].into_iter().find(|scheme| before.ends_with(scheme))?;
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        Some(Url {
            scheme,
            authority: authority.rsplit('@').next()?,
            path: path.trim_end_matches('/'),
        })
    })
}

impl Url<'_> {
    pub(crate) fn is_secure(&self) -> bool {
        self.scheme == "https"
    }

    pub(crate) fn authority(&self) -> &str {
        self.authority
    }

    pub(crate) fn host(&self) -> &str {
        self.authority.split(':').next().unwrap_or_default()
    }

    /// The rule that allows its host, unless that would open more than one server, or the user's
    /// own machine. An index chooses these.
    pub(crate) fn rule(&self) -> Option<String> {
        let host = self.host().trim_end_matches('.').to_ascii_lowercase();
        let is_local =
            host.parse::<Ipv4Addr>().is_ok_and(|ip| ip.is_loopback() || ip.is_link_local())
                || ["localhost", "host.clawk.internal"].contains(&&*host);
        let is_plain =
            host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
        self.authority.parse::<Rule>().ok().filter(|_| is_plain && !is_local).map(String::from)
    }
}

impl fmt::Display for Url<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.scheme, self.authority, self.path)
    }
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
        let text = "http://*.a.test/ http://127.0.0.1:80/ http://HOST.clawk.internal./ http://169.254.0.1 http://B.test/x";
        assert_eq!(all_in(text).filter_map(|url| url.rule()).collect::<Vec<_>>(), ["b.test"]);
    }
}
