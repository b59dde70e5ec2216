//! Opening a guest's address in the user's browser, and carrying a login's callback back to it.

use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use clawk_api::{Process, SandboxName, Tunnel, relay};
use clawk_vmm::Listening;
use url::Url;

use crate::client::Client;

const CALLBACK_TIME: Duration = Duration::from_secs(10 * 60);
/// Below this are the host's own services.
const FIRST_PORT: u16 = 1024;

pub struct Address {
    pub url: Url,
    /// Where the page will send the browser afterwards, if that is the guest's `localhost`.
    pub callback: Option<u16>,
}

impl Address {
    /// Only HTTPS to a name, so that no page of this machine is opened, and no other program.
    pub fn parse(text: &str) -> Option<Self> {
        let url = Url::parse(text).ok()?;
        let is_outside =
            url.domain().is_some_and(|name| !name.trim_end_matches('.').ends_with("localhost"));
        let is_plain =
            url.scheme() == "https" && url.username().is_empty() && url.password().is_none();
        let callback = url.query_pairs().find_map(|(_, value)| {
            let url = Url::parse(&value).ok()?;
            let is_local = matches!(url.host_str()?, "localhost" | "127.0.0.1" | "[::1]");
            url.port().filter(|&port| is_local && port >= FIRST_PORT)
        });
        (is_outside && is_plain).then_some(Self { url, callback })
    }

    pub fn open(&self, client: &Client) -> Result<(), String> {
        client.open_in_browser(self.url.as_str())
    }
}

/// It ends after ten minutes, or with this process.
pub fn forward(client: &Client, sandbox: &SandboxName, port: u16) -> Result<(), String> {
    let target = Arc::new((client.clone(), sandbox.clone()));
    let serve = move |browser: TcpStream| {
        let target = target.clone();
        thread::spawn(move || {
            let (client, sandbox) = &*target;
            let tunnel = Tunnel::Tcp("localhost".into(), port);
            let Process { stdin, mut stdout, control, .. } =
                client.service.open_tunnel(&client.call, Some(sandbox), tunnel).ok()?;
            // The first byte says that the guest's server has answered.
            stdout.read_exact(&mut [0]).ok()?;
            let from_browser = browser.try_clone().ok()?;
            thread::spawn(move || relay(from_browser, stdin));
            let _ = relay(stdout, &browser);
            drop(control);
            browser.shutdown(Shutdown::Both).ok()
        });
    };
    let listening = Listening::bind(port, serve).map_err(|error| error.to_string())?;
    thread::spawn(move || {
        thread::sleep(CALLBACK_TIME);
        drop(listening);
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_outside_https_page_opens_and_only_a_high_local_port_is_its_callback() {
        for text in [
            "http://a.test",
            "file:///etc",
            "https://localhost:1/",
            "https://[::1]",
            "https://a.test@b.test",
            "-x",
        ] {
            assert!(Address::parse(text).is_none(), "{text}");
        }
        let callback =
            |to| Address::parse(&format!("https://a.test/?redirect_uri={to}")).unwrap().callback;
        assert_eq!(callback("http%3A%2F%2Flocalhost%3A1455%2Fcb"), Some(1455));
        assert_eq!(callback("http://localhost:631/"), None);
        assert_eq!(callback("http://b.test:1455/"), None);
    }
}
