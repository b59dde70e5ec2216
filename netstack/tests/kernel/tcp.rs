//! Allowed connections behave as direct ones do.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::thread;
use std::time::Duration;

use clawk_lab::{Guest, HOST_IP, SPARE_IP, Server};
use clawk_netstack::{Cause, MAX_FLOWS, Proxies};

use crate::bed::{self, Bed, TIMEOUT, assert_echoes, assert_reset, eventually};

fn read_all(mut stream: &TcpStream) -> Vec<u8> {
    let mut all = Vec::new();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream.read_to_end(&mut all).unwrap();
    all
}

fn pattern(len: u32) -> Vec<u8> {
    (0..len / 4).flat_map(u32::to_le_bytes).collect()
}

#[test]
fn curl_fetches_from_an_allowed_name() {
    let bed = Bed::new("good.test");
    let _server = bed.lab.serve_http(80, "hello");
    assert_eq!(bed.curl("http://good.test/").stdout, b"hello");
    assert_eq!(bed.control.denials(), []);
}

#[test]
fn half_close_is_relayed_both_ways() {
    let bed = Bed::new("good.test");
    let listener = bed.lab.listen(7);
    for guest_closes_first in [true, false] {
        let guest = bed.connect("good.test:7").unwrap();
        let server = listener.accept().unwrap().0;
        let (mut first, mut second) =
            if guest_closes_first { (guest, server) } else { (server, guest) };
        first.write_all(b"question").unwrap();
        first.shutdown(Shutdown::Write).unwrap();
        assert_eq!(read_all(&second), b"question");
        second.write_all(b"answer").unwrap();
        drop(second);
        assert_eq!(read_all(&first), b"answer");
    }
    eventually("no flow is left", || bed.guest.stack().open_flows() == 0);
}

#[test]
fn ten_thousand_connections_in_a_row_leave_nothing_held() {
    let bed = Bed::new("good.test");
    let listener = bed.lab.listen(7);
    let address = bed.resolve("good.test:7").unwrap();
    bed.in_guest(|| {
        for n in 0..10_000 {
            let guest = bed::connect(address).unwrap();
            let server = listener.accept().unwrap().0;
            let (mut closer, other) = if n % 2 == 0 { (guest, server) } else { (server, guest) };
            closer.write_all(b"x").unwrap();
            drop(closer);
            assert_eq!(read_all(&other), b"x");
        }
    });
    eventually("no flow is left", || bed.guest.stack().open_flows() == 0);
    let sockets = std::fs::read_to_string("/proc/thread-self/net/tcp").unwrap();
    let has_owner = |line: &&str| line.split_whitespace().nth(9) != Some("0");
    assert_eq!(sockets.lines().skip(1).filter(has_owner).count(), 0);
}

#[test]
fn connect_succeeds_only_once_the_hosts_has() {
    let bed = Bed::new("good.test");
    bed.assert_refused("good.test:7");
    assert_eq!(bed.control.denials(), [], "a closed port is not a matter of policy");

    let listener = bed.lab.listen(7);
    listener.set_nonblocking(true).unwrap();
    let _guest = bed.connect("good.test:7").unwrap();
    listener.accept().unwrap();
}

#[test]
fn a_dead_or_silent_address_gives_way_to_the_next() {
    let bed = Bed::new("good.test");
    let _server = Server::echo(bed.lab.listen(7));
    let silent = "10.77.0.9";
    bed.lab.own().ip(&format!("neighbour add {silent} lladdr 02:00:00:00:00:09 dev lab0"));
    for first in [SPARE_IP, silent.parse().unwrap()] {
        bed.lab.dns().point("good.test", &[first, HOST_IP]);
        assert_echoes(&bed.connect("good.test:7").unwrap(), b"hello");
    }
}

#[test]
fn bulk_data_survives_a_narrow_link_and_a_slow_reader() {
    let bed = Bed::with(|| Guest::attach_narrowly(bed::stack("good.test", Proxies::default()), 1));
    let _server = Server::echo(bed.lab.listen(7));
    let data = pattern(32 << 20);
    let streams = [(); 3].map(|()| bed.connect("good.test:7").unwrap());
    thread::scope(|scope| {
        for mut stream in &streams {
            let data = &data;
            scope.spawn(move || {
                stream.write_all(data).unwrap();
                stream.shutdown(Shutdown::Write).unwrap();
            });
            scope.spawn(move || {
                thread::sleep(Duration::from_millis(500));
                assert!(read_all(stream) == *data);
            });
        }
    });
}

#[test]
fn a_reset_is_relayed_both_ways_after_the_data_before_it() {
    let bed = Bed::new("good.test");
    let listener = bed.lab.listen(7);
    for guest_resets in [true, false] {
        let guest = bed.connect("good.test:7").unwrap();
        let server = listener.accept().unwrap().0;
        let (mut rude, mut other) = if guest_resets { (guest, server) } else { (server, guest) };
        rude.write_all(b"bye\n").unwrap();
        socket2::SockRef::from(&rude).set_linger(Some(Duration::ZERO)).unwrap();
        drop(rude);
        other.set_read_timeout(Some(TIMEOUT)).unwrap();
        other.read_exact(&mut [0; 4]).unwrap();
        assert_reset(&other);
    }
}

#[test]
fn a_restored_stack_knows_the_names_and_resets_old_connections() {
    let mut bed = Bed::new("good.test");
    let _server = Server::echo(bed.lab.listen(7));
    bed.resolve("evil.test:7").unwrap();
    let address = bed.resolve("good.test:7").unwrap();
    let mut old = bed.in_guest(|| bed::connect(address)).unwrap();
    assert_echoes(&old, b"hello");

    let mut stack = bed::stack("good.test", Proxies::default());
    stack.restore(&bed.guest.stack().save()).unwrap();
    bed.guest.replace(stack);

    let error = old.read(&mut [0]).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    assert_echoes(&bed.in_guest(|| bed::connect(address)).unwrap(), b"hello");
}

#[test]
fn over_four_thousand_connections_work_at_once_and_more_are_refused() {
    clawk_lab::allow_descriptors(3 * MAX_FLOWS as u64 + 1024);
    let bed = Bed::new("good.test");
    let listener = bed.lab.listen(7);
    let address = bed.resolve("good.test:7").unwrap();
    let open = |_| (bed::connect(address).unwrap(), listener.accept().unwrap().0);
    let mut pairs: Vec<_> = bed.in_guest(|| (0..MAX_FLOWS).map(open).collect());
    bed.assert_refused("good.test:7");
    assert_eq!(bed.last_denial().3, Cause::Limit);

    for (guest, server) in &pairs {
        server.set_read_timeout(Some(TIMEOUT)).unwrap();
        for (mut from, mut to) in [(guest, server), (server, guest)] {
            from.write_all(b"x").unwrap();
            to.read_exact(&mut [0]).unwrap();
        }
    }
    // The last connections have small buffers, which this wraps many times.
    let data = pattern(4 << 20);
    let (guest, server) = pairs.pop().unwrap();
    for (mut from, to) in [(&guest, &server), (&server, &guest)] {
        thread::scope(|scope| {
            scope.spawn(|| from.write_all(&data).and_then(|()| from.shutdown(Shutdown::Write)));
            assert!(read_all(to) == data);
        });
    }
    eventually("there is room again", || bed.connect("good.test:7").is_ok());
}

#[test]
fn the_guests_last_bytes_wait_for_a_server_that_has_stopped_sending() {
    let bed = Bed::new("good.test");
    let listener = bed.lab.listen(7);
    let mut guest = bed.connect("good.test:7").unwrap();
    let server = listener.accept().unwrap().0;
    server.shutdown(Shutdown::Write).unwrap();
    assert_eq!(read_all(&guest), b"");

    let data = pattern(64 << 20);
    guest.set_write_timeout(Some(Duration::from_millis(300))).unwrap();
    let sent = guest.write(&data).unwrap();
    assert!(sent < data.len(), "every buffer on the way is full");
    drop(guest);
    assert!(read_all(&server) == data[..sent]);
    eventually("no flow is left", || bed.guest.stack().open_flows() == 0);
}

#[test]
fn a_server_that_closes_before_the_guests_handshake_is_read_to_its_end() {
    let bed = Bed::new("good.test");
    let listener = bed.lab.listen(7);
    let address = bed.resolve("good.test:7").unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().take(500) {
            stream.unwrap().write_all(b"bye").unwrap();
        }
    });
    bed.in_guest(|| {
        for _ in 0..500 {
            assert_eq!(read_all(&bed::connect(address).unwrap()), b"bye");
        }
    });
}

#[test]
fn a_connection_that_died_unnoticed_is_reset() {
    let bed = Bed::new("good.test");
    let listener = bed.lab.listen(7);
    let guest = bed.connect("good.test:7").unwrap();
    let (server, client) = listener.accept().unwrap();
    // As while a laptop sleeps: the server gives up, and its reset is lost.
    bed.lab.host().ip(&format!("route add blackhole {}", client.ip()));
    socket2::SockRef::from(&server).set_linger(Some(Duration::ZERO)).unwrap();
    drop(server);
    bed.lab.host().ip(&format!("route del blackhole {}", client.ip()));
    guest.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    assert_eq!(guest.peek(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    guest.set_read_timeout(Some(TIMEOUT)).unwrap();
    assert_reset(&guest);
}
