//! Which of the guest's connections go through the host's HTTP proxies.

use base64::prelude::{BASE64_STANDARD, Engine};
use clawk_proxy::{ProxyError, ProxySettings, Scheme};

use crate::name::Name;

pub(crate) type Proxy = clawk_proxy::Proxy;

/// Which names are reached through which proxy. The default is none.
///
/// Only connections to a name on port 443 or 80 use one.
#[derive(Clone, Debug, Default)]
pub struct Proxies(ProxySettings);

impl Proxies {
    /// Reads `https_proxy`, `http_proxy`, `all_proxy` and `no_proxy`, or their upper-case forms.
    pub fn from_env() -> Self {
        Self::from_vars(|name| std::env::var(name).ok())
    }

    /// Like [`Self::from_env`], for variables that `get` looks up.
    pub fn from_vars(get: impl Fn(&str) -> Option<String>) -> Self {
        Self(ProxySettings::from_vars(get, &[Scheme::Http]))
    }

    /// One for each variable that was passed over.
    pub fn problems(&self) -> &[ProxyError] {
        self.0.problems()
    }

    pub(crate) fn choose(&self, name: &Name, port: u16) -> Option<&Proxy> {
        match port {
            443 => self.0.choose(Scheme::Https, name.as_str(), port),
            80 => self.0.choose(Scheme::Http, name.as_str(), port),
            _ => None,
        }
    }

    /// Whether a proxy may know `name` even if the host's resolver does not.
    pub(crate) fn covers(&self, name: &Name) -> bool {
        [443, 80].into_iter().any(|port| self.choose(name, port).is_some())
    }
}

/// A whole `Proxy-Authorization` line, or nothing.
pub(crate) fn authorization(proxy: &Proxy) -> String {
    let line = |login| format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(login));
    proxy.login().map(line).unwrap_or_default()
}
