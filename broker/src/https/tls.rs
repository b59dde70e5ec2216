//! The two handshakes. The server's comes first, so that the guest gets the protocol it chose.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::server::{Accepted, Acceptor, NoServerSessionStorage};
use rustls::{AlertDescription, ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::UnixStream;
use tokio::time::timeout;
use tokio_rustls::server::StartHandshake;
use tokio_rustls::{TlsConnector, TlsStream};

use super::{Failure, Gate, OtherProtocol};
use crate::observer::sanitize_bytes;
use crate::{Notice, Problem};

/// For each of three steps: the guest's hello, the server's handshake and the rest of the guest's.
const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_HELLO: usize = 64 << 10;
const HTTP2: &[u8] = b"h2";
const HTTP: [&[u8]; 3] = [HTTP2, b"http/1.1", b"http/1.0"];

/// The guest's end and the server's.
pub(super) enum Ends {
    /// Not ours to read.
    Opaque(UnixStream, UnixStream),
    Http1(Tls, Tls),
    Http2(Tls, Tls),
    /// The server is unusable, and the guest has yet to hear why.
    Failed {
        guest: Tls,
        is_http2: bool,
        notice: Notice,
    },
}

/// What the host trusts.
pub(super) struct Trust(Arc<RootCertStore>);

impl Trust {
    pub(super) fn load() -> Self {
        let found = rustls_native_certs::load_native_certs();
        for error in found.errors {
            tracing::warn!("cannot read part of the host's trust store: {error}");
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(found.certs);
        Self(Arc::new(roots))
    }
}

pub(super) async fn open(
    gate: &Gate,
    trust: &Trust,
    mut guest: UnixStream,
    mut server: UnixStream,
) -> Result<Ends, Failure> {
    let (hello, bytes) = timeout(TIMEOUT, read_hello(&mut guest)).await??;
    let hello = hello.filter(|_| gate.inspection.is_some() || gate.has_secrets());
    let Some((protocols, hello)) = hello.and_then(|hello| Some((http_offer(&hello)?, hello)))
    else {
        if gate.inspection.is_some() {
            return Err(OtherProtocol.into());
        }
        server.write_all(&bytes).await?;
        return Ok(Ends::Opaque(guest, server));
    };
    let (server, protocol) = match connect(&gate.host, trust, protocols.clone(), server).await {
        Ok((server, protocol)) => (Ok(server), protocol),
        Err(error) => (Err(gate.notify(server_problem(&error))), protocols.into_iter().next()),
    };
    let is_http2 = protocol.as_deref() == Some(HTTP2);
    let guest = accept(gate, StartHandshake::from_parts(hello, guest), protocol).await?;
    Ok(match server {
        Ok(server) if is_http2 => Ends::Http2(guest, server),
        Ok(server) => Ends::Http1(guest, server),
        Err(notice) => Ends::Failed { guest, is_http2, notice },
    })
}

/// The hello, if rustls can make sense of it, and the bytes that were read.
async fn read_hello(guest: &mut UnixStream) -> io::Result<(Option<Accepted>, Vec<u8>)> {
    let mut acceptor = Acceptor::default();
    let mut bytes = Vec::new();
    let mut buffer = [0; 1024];
    while bytes.len() < MAX_HELLO {
        let len = guest.read(&mut buffer).await?;
        let mut fresh = &buffer[..len];
        bytes.extend_from_slice(fresh);
        while !fresh.is_empty() && acceptor.read_tls(&mut fresh)? > 0 {}
        match acceptor.accept() {
            Ok(None) if len > 0 => {}
            hello => return Ok((hello.ok().flatten(), bytes)),
        }
    }
    Ok((None, bytes))
}

/// The versions of HTTP that the guest offers. `None` if it offers only other protocols.
fn http_offer(hello: &Accepted) -> Option<Vec<Vec<u8>>> {
    let Some(offer) = hello.client_hello().alpn() else { return Some(Vec::new()) };
    let http: Vec<_> = offer.filter(|protocol| HTTP.contains(protocol)).map(Vec::from).collect();
    (!http.is_empty()).then_some(http)
}

pub(super) async fn connect_to_localhost(
    gate: &Gate,
    trust: &Trust,
    server: UnixStream,
) -> io::Result<Tls> {
    let connected = connect("localhost", trust, Vec::new(), server).await;
    Ok(connected.inspect_err(|error| _ = gate.notify(server_problem(error)))?.0)
}

async fn connect(
    host: &str,
    trust: &Trust,
    protocols: Vec<Vec<u8>>,
    server: UnixStream,
) -> io::Result<(Tls, Option<Vec<u8>>)> {
    let mut config = ClientConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(Arc::clone(&trust.0))
        .with_no_client_auth();
    config.alpn_protocols = protocols;
    config.resumption = Resumption::disabled();
    let name = ServerName::DnsName(host.to_owned().try_into().map_err(io::Error::other)?);
    let handshake = TlsConnector::from(Arc::new(config)).connect(name, server);
    let server = timeout(TIMEOUT, handshake).await??;
    let protocol = server.get_ref().1.alpn_protocol().map(Vec::from);
    Ok((Tls(Box::new(server.into())), protocol))
}

async fn accept(
    gate: &Gate,
    handshake: StartHandshake<UnixStream>,
    protocol: Option<Vec<u8>>,
) -> Result<Tls, Failure> {
    let (certificate, key) = gate.shared.authority.issue(&gate.host)?;
    let mut config = ServerConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)?;
    config.alpn_protocols = protocol.into_iter().collect();
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    let guest = timeout(TIMEOUT, handshake.into_stream(Arc::new(config))).await?;
    if guest.as_ref().is_err_and(is_distrust) {
        gate.notify(Problem::Distrusted);
    }
    Ok(Tls(Box::new(guest?.into())))
}

fn crypto() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "the other provider is a far larger C build")]
    Arc::new(rustls::crypto::ring::default_provider())
}

fn tls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

fn server_problem(error: &io::Error) -> Problem {
    match tls_error(error) {
        Some(rustls::Error::InvalidCertificate(reason)) => {
            Problem::Unverified(sanitize_bytes(reason.to_string().as_bytes()))
        }
        _ => Problem::Server(sanitize_bytes(error.to_string().as_bytes())),
    }
}

fn is_distrust(error: &io::Error) -> bool {
    use AlertDescription::{BadCertificate, CertificateUnknown, UnknownCA};
    matches!(
        tls_error(error),
        Some(rustls::Error::AlertReceived(BadCertificate | CertificateUnknown | UnknownCA))
    )
}

/// A TLS stream that may end without `close_notify`.
///
/// Many servers end a response so, and clients accept it. A body that has a length or is chunked
/// is still known to be cut short.
pub(super) struct Tls(Box<TlsStream<UnixStream>>);

impl AsyncRead for Tls {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer).map(|outcome| match outcome {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            outcome => outcome,
        })
    }
}

impl AsyncWrite for Tls {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
