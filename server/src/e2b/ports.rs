//! Passing HTTP and WebSockets on to a guest's port.

use std::io::{self, Read};
use std::sync::Arc;
use std::thread;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{CONNECTION, HOST, UPGRADE};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use clawk_api::{Code, Error, Process, Result, SandboxName, Tunnel};
use hyper_util::rt::TokioIo;
use tokio::io::{DuplexStream, copy_bidirectional, duplex, split};
use tokio::sync::oneshot;
use tokio_util::io::SyncIoBridge;

use super::errand::{find, open_tunnel};
use super::reply::{Outcome, header};
use crate::Server;
use crate::access::is_same_secret;
use crate::context::Context;
use crate::failure::invalid;
use crate::table::blocking;

/// Where E2B's sandboxes have their daemon, for which this server stands in.
const DAEMON_PORT: u16 = 49983;
const TRAFFIC_TOKEN: &str = "e2b-traffic-access-token";
const BUFFER: usize = 64 << 10;

/// The port of a sandbox that a request is for.
#[derive(Debug, PartialEq)]
pub(crate) struct Destination {
    pub(super) name: SandboxName,
    port: u16,
}

impl Destination {
    /// From a host `PORT-ID.DOMAIN`, or else from two headers.
    pub(crate) fn of(headers: &HeaderMap, domain: &str) -> Option<Self> {
        let in_host = || {
            let host = header(headers, "host")?.parse::<Authority>().ok()?.host().to_lowercase();
            let (port, name) = host.strip_suffix(domain)?.strip_suffix('.')?.split_once('-')?;
            Some(Self { name: name.parse().ok()?, port: port.parse().ok()? })
        };
        in_host().or_else(|| {
            let port = header(headers, "e2b-sandbox-port")
                .map_or(Some(DAEMON_PORT), |it| it.parse().ok())?;
            Some(Self { name: header(headers, "e2b-sandbox-id")?.parse().ok()?, port })
        })
    }

    pub(crate) fn is_in_guest(&self) -> bool {
        self.port != DAEMON_PORT
    }
}

/// Dropping the stream hangs the tunnel up.
async fn connect(
    context: &Context,
    Process { mut stdin, mut stdout, control, .. }: Process,
    port: u16,
) -> Result<DuplexStream> {
    let permit = context.server.limits.stream()?;
    let (near, far) = duplex(BUFFER);
    let (requests, responses) = split(far);
    let (mut requests, mut responses) = (SyncIoBridge::new(requests), SyncIoBridge::new(responses));
    let (greeter, greeted) = oneshot::channel();
    thread::spawn(move || {
        let _held = (control, permit);
        io::copy(&mut requests, &mut stdin)
    });
    thread::spawn(move || {
        stdout.read_exact(&mut [0])?;
        let _ = greeter.send(());
        io::copy(&mut stdout, &mut responses).and(responses.shutdown())
    });
    // The SDKs look for "port is not open".
    let closed = |_| {
        Error::new(
            Code::NotRunning,
            format!("the port is not open: nothing in the sandbox listens on localhost:{port}"),
        )
    };
    greeted.await.map(|()| near).map_err(closed)
}

pub(crate) async fn forward(
    server: Arc<Server>,
    destination: Destination,
    request: Request,
) -> Response {
    pass_on(&server.own_context(), destination, request).await.into_response()
}

async fn pass_on(
    context: &Context,
    Destination { name, port }: Destination,
    mut request: Request,
) -> Outcome {
    let token = request.headers_mut().remove(TRAFFIC_TOKEN);
    let open = move |context: &Context| {
        let lease = find(context, &name)?;
        let token = token.as_ref().map_or(&[][..], HeaderValue::as_bytes);
        if !lease.network.is_public() && !is_same_secret(token, lease.traffic_token.as_bytes()) {
            return Err(Error::new(Code::Forbidden, "this sandbox's ports are not public")
                .hint(format!("send its traffic access token as `{TRAFFIC_TOKEN}`")));
        }
        let process = open_tunnel(context, &name, &lease, Tunnel::Tcp("localhost".into(), port))?;
        Ok((process, lease.network.mask_request_host))
    };
    let (process, mask) = blocking(context, open).await?;
    let stream = connect(context, process, port).await?;

    let upgrade = request.headers().contains_key(UPGRADE).then(|| hyper::upgrade::on(&mut request));
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    let headers = request.headers_mut();
    headers.insert(
        CONNECTION,
        HeaderValue::from_static(if upgrade.is_some() { "upgrade" } else { "close" }),
    );
    if let Some(mask) = mask {
        let host = mask.replace("${PORT}", &port.to_string()).parse();
        headers
            .insert(HOST, host.map_err(|_| invalid("the sandbox's `maskRequestHost` is no host"))?);
    }
    let broken = |why| {
        Error::new(
            Code::NotRunning,
            format!("port {port} of the sandbox has not answered in HTTP: {why}"),
        )
    };
    let mut client = hyper::client::conn::http1::Builder::new();
    let (mut sender, connection) =
        client.title_case_headers(true).handshake(TokioIo::new(stream)).await.map_err(broken)?;
    tokio::spawn(connection.with_upgrades());
    let mut response = sender.send_request(request).await.map_err(broken)?;
    match upgrade.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
        Some(client) => {
            let guest = hyper::upgrade::on(&mut response);
            tokio::spawn(async move {
                if let (Ok(client), Ok(guest)) = tokio::join!(client, guest) {
                    let _ = copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(guest))
                        .await;
                }
            });
        }
        None => {
            *response.version_mut() = Default::default();
            response.headers_mut().remove(CONNECTION);
        }
    }
    Ok(response.map(Body::new))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn destination(pairs: &[(&'static str, &str)]) -> Option<(String, u16)> {
        let headers = pairs
            .iter()
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect();
        Destination::of(&headers, "box.test").map(|it| (it.name.to_string(), it.port))
    }

    #[test]
    fn a_host_names_a_port_only_below_the_domain() {
        assert_eq!(destination(&[("host", "80-E2B-a.Box.test:7")]), Some(("e2b-a".into(), 80)));
        assert_eq!(
            destination(&[("host", "box.test"), ("e2b-sandbox-id", "a")]),
            Some(("a".into(), DAEMON_PORT))
        );
        for host in
            ["80-a.evil.test", "80-abox.test", "api.box.test", "70000-a.box.test", "80-.box.test"]
        {
            assert_eq!(destination(&[("host", host)]), None, "{host}");
        }
    }
}
