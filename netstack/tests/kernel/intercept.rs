//! Chosen TLS connections go to an interposer, and stay under the policy.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use clawk_lab::Server;
use clawk_netstack::{Event, Intercepted};

use crate::bed::{Bed, TIMEOUT, assert_echoes, assert_reset, policy};
use crate::proxy::behind_proxy;
use crate::tie::{TlsServer, real_hello};

fn intercept(bed: &Bed, rules: &str) -> Receiver<Intercepted> {
    let (handed, taken) = mpsc::channel();
    let rules = rules.split_whitespace().map(|rule| rule.parse().unwrap());
    bed.control.intercept(rules, move |connection| handed.send(connection).unwrap());
    taken
}

/// The next connection, as its destination and two blocking sockets.
fn take(taken: &Receiver<Intercepted>) -> (String, UnixStream, TcpStream) {
    let Intercepted { host, port, guest, server, .. } = taken.recv_timeout(TIMEOUT).unwrap();
    let guest = UnixStream::from(guest);
    let server = TcpStream::from(server);
    guest.set_nonblocking(false).and(guest.set_read_timeout(Some(TIMEOUT))).unwrap();
    server.set_nonblocking(false).and(server.set_read_timeout(Some(TIMEOUT))).unwrap();
    (format!("{host}:{port}"), guest, server)
}

#[test]
fn the_interposer_gets_the_guests_bytes_and_an_unused_server_and_the_bytes_are_counted() {
    let bed = Bed::new("good.test");
    let taken = intercept(&bed, "*.test");
    let hello = real_hello(&bed, "good.test");
    let (events, heard) = mpsc::channel();
    bed.control.observe(move |event| drop(events.send(event)));
    let _server = Server::echo(bed.lab.listen(8443));

    let mut client = bed.connect("good.test:8443").unwrap();
    let upload = [&hello[..], &vec![7; 3 << 20]].concat();
    thread::scope(|scope| {
        scope.spawn(|| {
            upload.chunks(100).try_for_each(|piece| client.write_all(piece)).unwrap();
            client.shutdown(Shutdown::Write).unwrap();
            assert_eq!(io::read_to_string(&client).unwrap(), "reply");
        });
        let (to, mut guest, server) = take(&taken);
        assert_eq!(to, "good.test:8443");
        assert_echoes(&server, b"nothing came before this");
        let mut seen = Vec::new();
        guest.read_to_end(&mut seen).unwrap();
        assert!(seen == upload);
        guest.write_all(b"reply").unwrap();
    });
    let counts = std::iter::from_fn(|| heard.recv_timeout(TIMEOUT).ok()).find_map(|event| {
        let Event::Closed { sent, received, .. } = event else { return None };
        Some((sent, received))
    });
    assert_eq!(counts, Some((upload.len() as u64, 5)));
}

#[test]
fn everything_else_passes_untouched() {
    let bed = Bed::new("good.test evil.test");
    let taken = intercept(&bed, "good.test");
    let _server = Server::echo(bed.lab.listen(443));
    let passes = |to, bytes: &[u8]| assert_echoes(&bed.connect(to).unwrap(), bytes);
    passes("evil.test:443", &real_hello(&bed, "evil.test"));
    passes("good.test:443", b"GET / HTTP/1.1\r\nHost: good.test\r\n\r\n");
    // A client sends no name when it is given an address.
    passes("good.test:443", &real_hello(&bed, &clawk_lab::HOST_IP.to_string()));
    assert!(taken.try_recv().is_err());

    let replaced = intercept(&bed, "");
    passes("good.test:443", &real_hello(&bed, "good.test"));
    assert!(taken.try_recv().is_err() && replaced.try_recv().is_err());
}

#[test]
fn intercepting_allows_nothing_and_a_block_ends_all_three_sockets() {
    let bed = Bed::new("good.test");
    let taken = intercept(&bed, "good.test evil.test");
    let listener = bed.lab.listen(443);
    bed.assert_refused("evil.test:443");

    let mut client = bed.connect("good.test:443").unwrap();
    client.write_all(&real_hello(&bed, "good.test")).unwrap();
    let (_, mut guest, mut server) = take(&taken);
    bed.control.set_policy(policy("!good.test"));
    assert_reset(&client);
    guest.read_to_end(&mut Vec::new()).unwrap();
    assert!(server.write_all(b"late").is_err());
    assert_eq!(listener.accept().unwrap().0.read(&mut [0]).unwrap(), 0);
}

#[test]
fn behind_a_proxy_the_interposer_gets_the_finished_tunnel() {
    let (bed, proxy, _seen) = behind_proxy();
    let taken = intercept(&bed, "far.test");
    let tls = TlsServer::start(&bed.lab);
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(tls.curl(&bed, "https://far.test/"), Some(0)));
        let (_, guest, server) = take(&taken);
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &guest, &mut &server));
            let _ = io::copy(&mut &server, &mut &guest);
            let _ = guest.shutdown(Shutdown::Write);
        });
    });
    assert_eq!(proxy.connections(), 1);
}
