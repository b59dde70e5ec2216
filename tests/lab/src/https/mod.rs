//! An HTTPS server that answers as a closure says, and remembers what it was asked.

mod ca;
mod reply;
mod request;
mod websocket;

use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;

pub use self::ca::TestCa;
pub use self::reply::Reply;
pub use self::request::Request;
use crate::Server;

/// Speaks HTTP/2 and HTTP/1.1 over TLS. It stops accepting when dropped.
///
/// ```no_run
/// use clawk_lab::{HttpsServer, Lab, Reply, TestCa};
///
/// let (lab, ca) = (Lab::enter(), TestCa::generate());
/// let server = HttpsServer::start(lab.listen(443), &ca, &["api.test"], |request| {
///     match request.header("x-api-key") {
///         Some("right") => Reply::events(["data: 1\n\n".to_owned()]),
///         _ => Reply::new(401, "wrong key"),
///     }
/// });
/// assert!(server.requests().is_empty());
/// ```
#[must_use = "the server stops when this is dropped"]
pub struct HttpsServer {
    server: Server,
    site: Arc<Site>,
}

struct Site {
    tls: Option<TlsAcceptor>,
    answer: Box<dyn Fn(&Request) -> Reply + Send + Sync>,
    requests: Mutex<Vec<Request>>,
}

impl HttpsServer {
    /// Serves `names` with a certificate from `ca`. `answer` may block.
    pub fn start(
        listener: TcpListener,
        ca: &TestCa,
        names: &[&str],
        answer: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        Self::with_protocols(listener, ca, names, &["h2", "http/1.1"], answer)
    }

    /// The same, offering only these protocols by ALPN.
    pub fn with_protocols(
        listener: TcpListener,
        ca: &TestCa,
        names: &[&str],
        protocols: &[&str],
        answer: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let mut config = ca.server_config(names);
        config.alpn_protocols = protocols.iter().map(|&protocol| protocol.into()).collect();
        Self::serve(listener, Some(Arc::new(config).into()), answer)
    }

    /// The same, in plain HTTP/1.
    pub fn without_tls(
        listener: TcpListener,
        answer: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        Self::serve(listener, None, answer)
    }

    fn serve(
        listener: TcpListener,
        tls: Option<TlsAcceptor>,
        answer: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let site = Arc::new(Site { tls, answer: Box::new(answer), requests: Mutex::default() });
        let served = Arc::clone(&site);
        let server = Server::start(listener, move |stream| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(served.serve(stream))
        });
        Self { server, site }
    }

    /// Every request so far, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.site.requests.lock().expect("no holder panics").clone()
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.server.connections()
    }
}

impl Site {
    async fn serve(self: &Arc<Self>, stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true).and(stream.set_nonblocking(true))?;
        let stream = tokio::net::TcpStream::from_std(stream)?;
        let Some(tls) = &self.tls else { return self.speak(stream, false).await };
        let stream = tls.accept(stream).await?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        self.speak(stream, is_http2).await
    }

    async fn speak(
        self: &Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        is_http2: bool,
    ) -> io::Result<()> {
        let stream = TokioIo::new(stream);
        let tunnel = Arc::new(Mutex::new(None));
        let service = service_fn(|mut request: hyper::Request<Incoming>| {
            *tunnel.lock().expect("no holder panics") = Some(hyper::upgrade::on(&mut request));
            let site = Arc::clone(self);
            tokio::task::spawn_blocking(move || site.respond(&Request::new(request)))
        });
        let served = if is_http2 {
            http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await
        } else {
            http1::Builder::new().serve_connection(stream, service).with_upgrades().await
        };
        served.map_err(io::Error::other)?;
        let tunnel = tunnel.lock().expect("no holder panics").take();
        match tunnel {
            Some(tunnel) => websocket::echo(tunnel.await.map_err(io::Error::other)?).await,
            None => Ok(()),
        }
    }

    fn respond(&self, request: &Request) -> hyper::Response<reply::Body> {
        self.requests.lock().expect("no holder panics").push(request.clone());
        let reply = (self.answer)(request);
        if request.header("expect").is_none() {
            request.body();
        }
        reply.0
    }
}
