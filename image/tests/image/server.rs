//! A scripted HTTP server on loopback, for what a real one will not do on demand.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

pub struct Request {
    pub target: String,
    /// By lowercase name.
    pub headers: HashMap<String, String>,
    pub body: String,
    pub stream: TcpStream,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    pub fn reply(self, status: u16, headers: &str, body: &[u8]) {
        self.reply_partly(status, headers, body, body.len());
    }

    /// Hangs up after `sent` bytes of the body. Each of `headers` ends in CRLF.
    pub fn reply_partly(mut self, status: u16, headers: &str, body: &[u8], sent: usize) {
        let len = body.len();
        let head = format!(
            "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {len}\r\n{headers}\r\n"
        );
        let _ = self.stream.write_all(&[head.as_bytes(), &body[..sent]].concat());
    }

    pub fn redirect(self, location: &str) {
        self.reply(307, &format!("Location: {location}\r\n"), b"");
    }
}

/// Serves until the tests end.
pub fn serve(handler: impl Fn(Request) + Send + Sync + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let handler = Arc::new(handler);
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let handler = Arc::clone(&handler);
            thread::spawn(move || read(stream).map(&*handler));
        }
    });
    address
}

fn read(stream: TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let mut lines = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let target = lines.next()?.split(' ').nth(1)?.to_owned();
    let headers: HashMap<_, _> = lines
        .filter_map(|line| line.split_once(": ").map(|(k, v)| (k.to_lowercase(), v.to_owned())))
        .collect();
    let len = headers.get("content-length").map_or(Some(0), |len| len.parse().ok())?;
    let mut body = String::new();
    (&mut reader).take(len).read_to_string(&mut body).ok()?;
    Some(Request { target, headers, body, stream: reader.into_inner() })
}
