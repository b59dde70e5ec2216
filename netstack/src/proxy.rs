//! The HTTP proxies that the host is set to use.

use std::fmt;

use base64::Engine;
use percent_encoding::percent_decode_str;
use url::Url;

use crate::name::Name;

/// Which names are reached through which proxy. The default is none.
///
/// Only connections to a name on port 443 or 80 use one.
#[derive(Clone, Debug, Default)]
pub struct Proxies {
    https: Option<Proxy>,
    http: Option<Proxy>,
    exceptions: Vec<Exception>,
}

/// A proxy variable holds something other than an `http://` URL. The value is left out, since it
/// may hold a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{variable} is not a proxy that clawk can use; write http://[USER:PASSWORD@]HOST:PORT")]
pub struct ProxyError {
    variable: &'static str,
}

#[derive(Clone)]
pub(crate) struct Proxy {
    /// A name or an address.
    pub(crate) host: String,
    pub(crate) port: u16,
    /// A whole `Proxy-Authorization` line, or nothing.
    pub(crate) credentials: String,
}

#[derive(Clone, Debug)]
struct Exception {
    /// `None` matches every name.
    suffix: Option<Name>,
    port: Option<u16>,
}

impl Proxies {
    /// Reads `https_proxy`, `http_proxy` and `no_proxy`, or their upper-case forms.
    pub fn from_env() -> Result<Self, ProxyError> {
        Self::from_vars(|name| std::env::var(name).ok())
    }

    /// Like [`Self::from_env`], for variables that `get` looks up.
    pub fn from_vars(get: impl Fn(&str) -> Option<String>) -> Result<Self, ProxyError> {
        let read = |variable: &str| {
            let set = |name: &str| get(name).filter(|value| !value.trim().is_empty());
            set(&variable.to_lowercase()).or_else(|| set(variable))
        };
        let proxy = |variable| {
            read(variable).map(|url| Proxy::parse(&url).ok_or(ProxyError { variable })).transpose()
        };
        let exceptions = read("NO_PROXY").unwrap_or_default();
        Ok(Self {
            https: proxy("HTTPS_PROXY")?,
            http: proxy("HTTP_PROXY")?,
            exceptions: exceptions.split([',', ' ']).filter_map(Exception::parse).collect(),
        })
    }

    pub(crate) fn choose(&self, name: &Name, port: u16) -> Option<&Proxy> {
        let proxy = match port {
            443 => self.https.as_ref()?,
            80 => self.http.as_ref()?,
            _ => return None,
        };
        // A proxy on the host would take `localhost` for the host's loopback (RFC 6761).
        let is_direct = name.suffixes().last() == Some("localhost")
            || self.exceptions.iter().any(|exception| exception.matches(name, port));
        (!is_direct).then_some(proxy)
    }

    /// Whether a proxy may know `name` even if the host's resolver does not.
    pub(crate) fn covers(&self, name: &Name) -> bool {
        [443, 80].into_iter().any(|port| self.choose(name, port).is_some())
    }
}

impl Proxy {
    fn parse(text: &str) -> Option<Self> {
        let scheme = if text.contains("://") { "" } else { "http://" };
        let url = Url::parse(&format!("{scheme}{}", text.trim())).ok()?;
        let mut credentials = String::new();
        if !url.username().is_empty() {
            let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            let login: Vec<u8> = percent_decode_str(&login).collect();
            let login = base64::engine::general_purpose::STANDARD.encode(login);
            credentials = format!("Proxy-Authorization: Basic {login}\r\n");
        }
        let host = url.host_str()?.trim_matches(['[', ']']).to_owned();
        (url.scheme() == "http").then_some(Self {
            host,
            port: url.port_or_known_default()?,
            credentials,
        })
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl Exception {
    /// `None` for addresses and ranges, which never go through a proxy anyway.
    fn parse(entry: &str) -> Option<Self> {
        let (host, port) = match entry.split_once(':') {
            Some((host, port)) => (host, Some(port.parse().ok()?)),
            None => (entry, None),
        };
        let suffix = match host {
            "*" => None,
            _ => Some(Name::new(host.trim_start_matches(['*', '.'])).ok()?),
        };
        Some(Self { suffix, port })
    }

    fn matches(&self, name: &Name, port: u16) -> bool {
        self.port.is_none_or(|only| only == port)
            && self.suffix.as_ref().is_none_or(|end| name.suffixes().any(|s| s == end.as_str()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(vars: &[(&str, &str)]) -> Result<Proxies, ProxyError> {
        Proxies::from_vars(|name| Some(vars.iter().find(|var| var.0 == name)?.1.to_owned()))
    }

    #[test]
    fn no_proxy_matches_whole_labels_and_ports() {
        let list = "corp.test, .lan.test,10.0.0.0/8,::1,one.test:80";
        let proxies = read(&[("HTTPS_PROXY", "proxy.test:3128"), ("no_proxy", list)]).unwrap();
        let proxied = |name| proxies.choose(&Name::new(name).unwrap(), 443).is_some();
        assert!(["notcorp.test", "one.test"].into_iter().all(proxied));
        assert!(!["corp.test", "a.corp.test", "a.lan.test", "localhost"].into_iter().any(proxied));
    }

    #[test]
    fn an_unusable_proxy_is_named_without_its_password() {
        let error = read(&[("https_proxy", "socks5://me:hunter2@proxy.test")]).unwrap_err();
        assert!(error.to_string().starts_with("HTTPS_PROXY"));
        assert!(!format!("{error} {error:?}").contains("hunter2"));
    }
}
