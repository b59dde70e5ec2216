//! A host that is behind an HTTP proxy.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use clawk_lab::{Guest, HOST_IP, Server};
use clawk_netstack::Proxies;

use crate::bed::{self, Bed};
use crate::tie::TlsServer;

/// A bed whose proxy, on the host's loopback, is alone in knowing `far.test`. It passes on the
/// head of each request that it gets.
pub fn behind_proxy() -> (Bed, Server, Receiver<String>) {
    let proxies = Proxies::from_vars(|variable| match variable {
        "HTTPS_PROXY" | "http_proxy" => Some("http://me:p%40ss@localhost:3128/".into()),
        "NO_PROXY" => Some("good.test".into()),
        _ => None,
    });
    let bed = Bed::with(|| Guest::attach(bed::stack("*.test !evil.test", proxies)));
    let (heads, seen) = mpsc::channel();
    let proxy = Server::start(TcpListener::bind("127.0.0.1:3128").unwrap(), move |mut client| {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") && (&client).take(1).read_to_string(&mut head)? > 0 {}
        heads.send(head.clone()).unwrap();
        if head.starts_with("GET ") {
            return client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nproxied");
        } else if !head.starts_with("CONNECT far.test:443 ") {
            return client.write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n");
        }
        let server = TcpStream::connect((HOST_IP, 443))?;
        client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &client, &mut &server));
            io::copy(&mut &server, &mut &client)?;
            client.shutdown(Shutdown::Write)
        })
    });
    (bed, proxy, seen)
}

const LOGIN: &str = "\r\nProxy-Authorization: Basic bWU6cEBzcw==\r\n";

#[test]
fn https_goes_through_the_proxy_by_name() {
    let (bed, _proxy, seen) = behind_proxy();
    let server = TlsServer::start(&bed.lab);
    assert_eq!(server.curl(&bed, "https://far.test/"), Some(0));
    let head = seen.try_recv().unwrap();
    assert!(head.starts_with("CONNECT far.test:443 HTTP/1.1\r\n") && head.contains(LOGIN));
    assert_eq!(bed.lab.queries(), [""; 0]);
    assert_eq!(server.curl(&bed, "--connect-to ::far.test: https://evil.test/"), Some(35));
}

#[test]
fn plain_http_is_handed_to_the_proxy_with_a_full_url() {
    let (bed, _proxy, seen) = behind_proxy();
    assert_eq!(bed.curl("http://far.test/a?b").stdout, b"proxied");
    let head = seen.try_recv().unwrap();
    assert!(head.starts_with("GET http://far.test/a?b HTTP/1.1\r\n") && head.contains(LOGIN));
}

#[test]
fn the_proxy_hears_of_neither_exceptions_nor_denied_names() {
    let (bed, proxy, _seen) = behind_proxy();
    let server = TlsServer::start(&bed.lab);
    assert_eq!(server.curl(&bed, "https://good.test/"), Some(0));
    bed.assert_refused("evil.test:443");
    assert_eq!(proxy.connections(), 0);
}

#[test]
fn a_tunnel_that_the_proxy_refuses_fails_the_guests_connect() {
    let (bed, proxy, _seen) = behind_proxy();
    bed.assert_refused("other.test:443");
    assert_eq!(proxy.connections(), 1);
}
