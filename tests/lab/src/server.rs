//! A TCP server that counts its connections.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use rustix::net::{Shutdown, shutdown};

/// Stops accepting when dropped.
#[must_use = "the server stops when this is dropped"]
pub struct Server {
    listener: Arc<TcpListener>,
    connections: Arc<AtomicUsize>,
}

impl Server {
    /// Runs `serve` on a thread of its own for each connection. An error just ends that connection.
    pub fn start(
        listener: TcpListener,
        serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let server = Self { listener: Arc::new(listener), connections: Arc::default() };
        let listener = Arc::clone(&server.listener);
        let count = Arc::clone(&server.connections);
        let serve = Arc::new(serve);
        thread::spawn(move || {
            while let Ok((stream, _)) = listener.accept() {
                count.fetch_add(1, Ordering::SeqCst);
                let serve = Arc::clone(&serve);
                thread::spawn(move || serve(stream));
            }
        });
        server
    }

    /// Sends back what it gets, and closes when its client does.
    pub fn echo(listener: TcpListener) -> Self {
        Self::start(listener, |stream| {
            stream.set_nodelay(true)?;
            io::copy(&mut &stream, &mut &stream).map(drop)
        })
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // This fails the `accept` that the thread is blocked in.
        let _ = shutdown(&self.listener, Shutdown::Read);
    }
}
