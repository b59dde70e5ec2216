//! An address that the user has chosen for an API, and how a guest reaches it.

use clawk_broker::Loopback;
use clawk_netstack::HOST_NAME;
use clawk_vmm::Rule;
use url::{Host, Url};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Gateway {
    /// As the guest is to have it.
    pub url: String,
    pub rule: Rule,
    /// The host of a secret that is for it. `None` if no value can be sent there safely.
    pub secret_host: Option<String>,
    pub is_on_host: bool,
}

impl Gateway {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut url =
            Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
        let port = url.port_or_known_default()?;
        let is_secure = url.scheme() == "https";
        let is_on_host = match url.host()? {
            Host::Domain(name) => name == "localhost" || name == HOST_NAME,
            Host::Ipv4(address) => address.is_loopback() || address.is_unspecified(),
            Host::Ipv6(address) => address.is_loopback(),
        };
        if !is_on_host {
            let host = url.host_str().filter(|host| !host.contains('*'))?;
            let secret_host = url.domain().filter(|_| is_secure).map(String::from);
            let rule = format!("{host}:{port}").parse().ok()?;
            return Some(Self { url: text.into(), rule, secret_host, is_on_host });
        }
        url.set_scheme("http").ok()?;
        url.set_host(Some(HOST_NAME)).ok()?;
        url.set_port(Some(port)).ok()?;
        let shown =
            if text.ends_with('/') { url.as_str() } else { url.as_str().trim_end_matches('/') };
        Some(Self {
            url: shown.into(),
            rule: format!("{HOST_NAME}:{port}").parse().ok()?,
            secret_host: Some(Loopback { port, is_secure }.host()),
            is_on_host,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_goes_to_a_named_https_host_or_to_one_port_of_this_machine() {
        let host = |url| Gateway::parse(url).and_then(|it| it.secret_host);
        assert_eq!(host("HTTPS://me:pw@Gw.test:8443/v1").unwrap(), "gw.test");
        assert_eq!(host("https://[::1]/v1").unwrap(), "https-443.localhost");
        for url in ["http://gw.test/v1", "https://10.0.0.1", "gw.test/v1", "https://*.gw.test"] {
            assert_eq!(host(url), None, "{url}");
        }
        let local = Gateway::parse("http://127.0.0.1:4000").unwrap();
        assert_eq!(local.url, "http://host.clawk.internal:4000");
        assert_eq!(local.rule.to_string(), "host.clawk.internal:4000");
    }
}
