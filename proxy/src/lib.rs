//! Which HTTP proxy the host's variables name for a server. Downloads and the guest's connections
//! follow this one rule.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use url::{Host, Url};

/// What the variables say. The default is no proxy.
#[derive(Clone, Debug, Default)]
pub struct ProxySettings {
    https: Option<Proxy>,
    http: Option<Proxy>,
    exceptions: Vec<Exception>,
    problems: Vec<ProxyError>,
}

/// What is spoken to a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// Plain HTTP.
    Http,
    /// HTTP inside TLS.
    Https,
}

/// A proxy variable holds something other than an `http://` URL. The value is left out, since it
/// may hold a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{variable} is passed over, since clawk cannot use that proxy; write http://[USER:PASSWORD@]HOST:PORT"
)]
pub struct ProxyError {
    variable: String,
}

/// One proxy. Its debug form leaves the login out.
#[derive(Clone)]
pub struct Proxy(Url);

#[derive(Clone, Debug)]
struct Exception {
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Clone, Debug)]
enum Hosts {
    All,
    /// A name and its subdomains.
    Domain(String),
    Range(IpNet),
}

impl ProxySettings {
    /// Reads `https_proxy`, `http_proxy`, `all_proxy` and `no_proxy`, or else their upper-case forms.
    /// `usable` lists what the caller can speak to a proxy. One that it cannot use counts as unset.
    pub fn from_vars(get: impl Fn(&str) -> Option<String>, usable: &[Scheme]) -> Self {
        let read = |variable: &str| {
            let names = [variable.to_lowercase(), variable.into()].into_iter();
            let mut set = names.filter_map(|name| Some((get(&name)?, name)));
            set.find(|(value, _)| !value.trim().is_empty())
        };
        // This one often names a SOCKS proxy, for the programs that can use one.
        let fallback = read("ALL_PROXY").and_then(|(url, _)| Proxy::parse(&url, usable));
        let mut problems = Vec::new();
        let [https, http] = ["HTTPS_PROXY", "HTTP_PROXY"].map(|variable| {
            let own = read(variable).and_then(|(url, variable)| {
                let proxy = Proxy::parse(&url, usable);
                problems.extend(proxy.is_none().then_some(ProxyError { variable }));
                proxy
            });
            own.or_else(|| fallback.clone())
        });
        let exceptions = read("NO_PROXY").unwrap_or_default().0.to_ascii_lowercase();
        let exceptions = exceptions.split([',', ' ']).filter_map(Exception::parse).collect();
        Self { https, http, exceptions, problems }
    }

    /// One for each variable that was passed over.
    pub fn problems(&self) -> &[ProxyError] {
        &self.problems
    }

    /// The proxy for a server. `host` is a name in lower case, or an address.
    pub fn choose(&self, scheme: Scheme, host: &str, port: u16) -> Option<&Proxy> {
        let proxy = match scheme {
            Scheme::Https => self.https.as_ref()?,
            Scheme::Http => self.http.as_ref()?,
        };
        let host = host.trim_end_matches('.');
        // A proxy would take these for its own loopback (RFC 6761).
        let is_loopback =
            is_within(host, "localhost") || address(host).is_some_and(|ip| ip.is_loopback());
        let is_direct = is_loopback || self.exceptions.iter().any(|it| it.matches(host, port));
        (!is_direct).then_some(proxy)
    }
}

impl Proxy {
    fn parse(text: &str, usable: &[Scheme]) -> Option<Self> {
        let prefix = if text.contains("://") { "" } else { "http://" };
        let url = Url::parse(&format!("{prefix}{}", text.trim())).ok()?;
        let scheme = match url.scheme() {
            "http" => Scheme::Http,
            "https" => Scheme::Https,
            _ => return None,
        };
        usable.contains(&scheme).then_some(Self(url))
    }

    /// The whole address, with the login.
    pub fn url(&self) -> &str {
        self.0.as_str()
    }

    /// A name, or an address without brackets.
    pub fn host(&self) -> &str {
        self.0.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }

    /// The port, or the scheme's usual one.
    pub fn port(&self) -> u16 {
        self.0.port_or_known_default().unwrap_or_default()
    }

    /// `USER:PASSWORD`, without the URL's escapes.
    pub fn login(&self) -> Option<Vec<u8>> {
        let user = Some(self.0.username()).filter(|user| !user.is_empty())?;
        let login = format!("{user}:{}", self.0.password().unwrap_or_default());
        Some(percent_decode_str(&login).collect())
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host(), self.port())
    }
}

impl Exception {
    fn parse(entry: &str) -> Option<Self> {
        if let Some(range) = entry.parse().ok().or_else(|| address(entry).map(IpNet::from)) {
            return Some(Self { hosts: Hosts::Range(range), port: None });
        }
        let (host, port) = match entry.rsplit_once(':') {
            Some((host, port)) => (host, Some(port.parse().ok()?)),
            None => (entry, None),
        };
        if host == "*" {
            return Some(Self { hosts: Hosts::All, port });
        }
        let hosts = match Host::parse(host.trim_matches(['*', '.'])).ok()? {
            Host::Domain(name) => Hosts::Domain(name),
            Host::Ipv4(ip) => Hosts::Range(IpAddr::from(ip).into()),
            Host::Ipv6(ip) => Hosts::Range(IpAddr::from(ip).into()),
        };
        Some(Self { hosts, port })
    }

    fn matches(&self, host: &str, port: u16) -> bool {
        let matches_host = match &self.hosts {
            Hosts::All => true,
            Hosts::Domain(domain) => is_within(host, domain),
            Hosts::Range(range) => address(host).is_some_and(|ip| range.contains(&ip)),
        };
        matches_host && self.port.is_none_or(|only| only == port)
    }
}

fn address(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

fn is_within(name: &str, domain: &str) -> bool {
    name.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(vars: &[(&str, &str)]) -> ProxySettings {
        let get = |name: &str| Some(vars.iter().find(|var| var.0 == name)?.1.to_owned());
        ProxySettings::from_vars(get, &[Scheme::Http])
    }

    #[test]
    fn no_proxy_matches_whole_labels_ranges_and_ports() {
        let list = "Corp.test, .lan.test,*.wild.test,10.0.0.0/8,fd00::1,[fd00::2]:443,one.test:80,";
        let settings = read(&[("HTTPS_PROXY", "proxy.test:3128"), ("no_proxy", list)]);
        let is_proxied = |host| settings.choose(Scheme::Https, host, 443).is_some();
        for host in ["notcorp.test", "one.test", "11.0.0.1", "[fd00::3]"] {
            assert!(is_proxied(host), "{host}");
        }
        let direct = "corp.test a.corp.test. a.lan.test a.wild.test 10.1.2.3 [fd00::1] [fd00::2] \
                      localhost app.localhost 127.0.0.2 [::1]";
        for host in direct.split(' ') {
            assert!(!is_proxied(host), "{host}");
        }
    }

    #[test]
    fn all_proxy_serves_only_where_no_other_variable_does() {
        let chosen = |vars: &[_], scheme| {
            read(vars).choose(scheme, "a.test", 1).map(|proxy| proxy.host().to_owned())
        };
        let both = [("ALL_PROXY", "http://all.test"), ("HTTPS_PROXY", "HTTP://[fd00::1]:1")];
        assert_eq!(chosen(&both, Scheme::Https).unwrap(), "fd00::1");
        assert_eq!(chosen(&both, Scheme::Http).unwrap(), "all.test");
        let socks = [("all_proxy", "socks5://all.test"), ("https_proxy", "own.test:1")];
        assert_eq!(chosen(&socks, Scheme::Https).unwrap(), "own.test");
        assert_eq!(chosen(&socks, Scheme::Http), None);
    }

    #[test]
    fn an_unusable_proxy_spares_the_other_and_is_named_without_its_password() {
        let settings = read(&[
            ("http_proxy", "socks5://me:hunter2@proxy.test"),
            ("HTTPS_PROXY", "http://me:hunter2@proxy.test"),
        ]);
        assert!(settings.choose(Scheme::Https, "a.test", 443).is_some());
        assert!(settings.choose(Scheme::Http, "a.test", 80).is_none());
        let [problem] = settings.problems() else { panic!("{settings:?}") };
        assert!(problem.to_string().starts_with("http_proxy"));
        assert!(!format!("{problem} {settings:?}").contains("hunter2"));
    }
}
