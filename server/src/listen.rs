//! Taking connections, with or without TLS.

use std::io;
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{Request, State};
use axum::http::HeaderValue;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use clawk_api::{Call, Caller, Result, Service};
use clawk_message::Context;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::access::{Tokens, check_site};
use crate::failure::{Failure, invalid};
use crate::limits::{MAX_CONNECTIONS, MAX_OPERATIONS, MAX_STREAMS};
use crate::{Server, Settings, console, e2b, routes};

/// For a TLS handshake, and for the head of each request.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HEAD: usize = 64 << 10;
/// Enough for each connection, and for the pipes of each command.
const DESCRIPTORS: u64 = 8192;
const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", console::CONTENT_POLICY),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// A server that has its port, and has yet to answer.
pub struct Listener {
    server: Arc<Server>,
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    /// Where it listens.
    pub url: String,
}

fn acceptor([certificate, key]: &[PathBuf; 2]) -> Result<TlsAcceptor> {
    let unusable = |path: &PathBuf, why: &dyn std::error::Error| {
        invalid(format!("cannot use {}: {why}", path.display()))
            .hint("give a certificate and its key, both as PEM")
    };
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
    let chain = chain.map_err(|why| unusable(certificate, &why))?;
    let key = PrivateKeyDer::from_pem_file(key).map_err(|why| unusable(key, &why))?;
    #[allow(deprecated, reason = "the other provider is a far larger C build")]
    let config = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::ring::default_provider().into(),
    )
    .with_safe_default_protocol_versions()
    .and_then(|it| it.with_no_client_auth().with_single_cert(chain, key));
    Ok(Arc::new(config.map_err(|why| unusable(certificate, &why))?).into())
}

impl Listener {
    /// `call` is that of the owner, who gets the server's own notices.
    pub fn bind(service: Arc<dyn Service>, call: &Call, mut settings: Settings) -> Result<Self> {
        let address = settings.address;
        let tls = settings.tls.as_ref().map(acceptor).transpose()?;
        if tls.is_none() && !address.ip().is_loopback() {
            return Err(invalid(format!("on {address}, the token would cross the network unencrypted"))
                .hint("add --tls-cert and --tls-key, or listen on 127.0.0.1 and forward the port with ssh"));
        }
        let tokens = Tokens::new(settings.token.take())?;
        let socket = TcpListener::bind(address).context(format_args!("listen on {address}"))?;
        let address = socket.local_addr().context("listen")?;
        let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        let mut call = call.clone();
        // No request is about the folder that the server was started in, or may use its terminal.
        let caller = Caller::clone(&call.caller);
        call.caller = Caller {
            folder: Some("/".into()),
            has_terminal: false,
            approves: false,
            reaches_destroyed: false,
            ..caller
        }
        .into();
        settings.address = address;
        let (limits, hub, questions, e2b) = Default::default();
        let server = Server { service, call, settings, tokens, limits, hub, questions, e2b }.into();
        Ok(Self { server, socket, tls, url })
    }

    /// The owner's.
    pub fn token(&self) -> &str {
        &self.server.tokens.owner
    }

    /// What an E2B client takes as its domain.
    pub fn domain(&self) -> String {
        self.server.domain()
    }

    /// Returns only when it has been idle for as long as its settings say.
    pub fn serve(self) -> Result<()> {
        let limit = getrlimit(Resource::Nofile);
        let wanted =
            limit.current.map(|it| it.max(DESCRIPTORS).min(limit.maximum.unwrap_or(u64::MAX)));
        let _ = setrlimit(Resource::Nofile, Rlimit { current: wanted, ..limit });
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime =
            runtime.max_blocking_threads(MAX_OPERATIONS + MAX_STREAMS).enable_all().build();
        let runtime = runtime.context("start the server")?;
        let outcome = runtime.block_on(self.accept());
        runtime.shutdown_background();
        Ok(outcome.context("serve")?)
    }

    async fn accept(self) -> io::Result<()> {
        let Self { server, socket, tls, .. } = self;
        socket.set_nonblocking(true)?;
        // The standard library's backlog is too short for hundreds of clients at once.
        rustix::net::listen(&socket, MAX_CONNECTIONS.try_into().unwrap_or(i32::MAX))?;
        let socket = tokio::net::TcpListener::from_std(socket)?;
        let router = e2b::add_to(console::add_to(routes::all()))
            .layer(from_fn_with_state(server.clone(), around));
        let router = router.with_state(server.clone());
        tokio::spawn(e2b::keep_house(server.clone()));
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let mut last_use = Instant::now();
        loop {
            let accepted = timeout(Duration::from_secs(10), socket.accept()).await;
            if accepted.is_ok()
                || room.available_permits() < MAX_CONNECTIONS
                || server.limits.open_streams() > 0
            {
                last_use = Instant::now();
            }
            match (accepted, room.clone().try_acquire_owned()) {
                (Ok(Ok((stream, _))), Ok(permit)) => {
                    let _ = stream.set_nodelay(true);
                    let (router, tls) = (router.clone(), tls.clone());
                    tokio::spawn(async move {
                        let _permit = permit;
                        let Some(tls) = tls else { return converse(stream, router).await };
                        if let Ok(Ok(stream)) = timeout(HEAD_TIMEOUT, tls.accept(stream)).await {
                            converse(stream, router).await;
                        }
                    });
                }
                // Descriptors have run out.
                (Ok(Err(_)), _) => sleep(Duration::from_millis(100)).await,
                _ if server.settings.idle_timeout.is_some_and(|it| last_use.elapsed() > it) => {
                    return Ok(());
                }
                _ => {}
            }
        }
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, router: Router) {
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD);
    // An error only means that the client has gone, or speaks no HTTP.
    let _ = http
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
        .with_upgrades()
        .await;
}

async fn around(State(server): State<Arc<Server>>, request: Request, next: Next) -> Response {
    // A guest's own pages have their own hosts, and so none of the console's rights or limits.
    let destination = e2b::Destination::of(request.headers(), &server.settings.offer.domain);
    if let Some(destination) = destination.filter(e2b::Destination::is_in_guest) {
        return e2b::forward(server, destination, request).await;
    }
    let mut response = match check_site(request.headers(), server.settings.tls.is_some()) {
        Ok(()) => next.run(request).await,
        Err(error) => Failure::from(error).into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    let class = server.limits.responses.get(usize::from(response.status().as_u16() / 100));
    class.inspect(|count| _ = count.fetch_add(1, Ordering::Relaxed));
    response
}
