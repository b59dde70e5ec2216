//! What no rule allows is refused at once, and logged by name.

use std::io::ErrorKind;
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, TcpListener};

use clawk_lab::{HOST_IP, OWN_IP, Server};
use clawk_netstack::{Cause, GATEWAY_IP, Protocol};
use socket2::{Domain, Socket, Type};

use crate::bed::{Bed, TIMEOUT, assert_echoes, assert_reset, policy};

const OPEN_PING: (&str, &str) = ("/proc/sys/net/ipv4/ping_group_range", "0 2147483647");

#[test]
fn curl_is_refused_for_an_unlisted_name_which_is_logged_and_never_resolved() {
    let bed = Bed::new("good.test");
    let server = bed.lab.serve_http(80, "hello");
    for _ in 0..2 {
        assert_eq!(bed.curl("http://EVIL.test/").status.code(), Some(7));
    }
    assert_eq!(bed.last_denial(), ("evil.test".into(), 80, Protocol::Tcp, Cause::Unlisted));
    let denials = bed.control.denials();
    assert_eq!((denials.len(), denials[0].count, &denials[0].rule), (1, 2, &None));
    assert_eq!((server.connections(), bed.lab.queries().len()), (0, 0));
}

#[test]
fn a_port_rule_opens_only_its_port() {
    let bed = Bed::new("good.test:7");
    let _servers = [7, 8].map(|port| Server::echo(bed.lab.listen(port)));
    assert_echoes(&bed.connect("good.test:7").unwrap(), b"hello");
    bed.assert_refused("good.test:8");
}

#[test]
fn a_literal_address_needs_its_own_rule() {
    let bed = Bed::new("good.test");
    let _server = Server::echo(bed.lab.listen(7));
    bed.connect("good.test:7").unwrap();
    bed.assert_refused(&format!("{HOST_IP}:7"));
    assert_eq!(bed.last_denial(), (HOST_IP.to_string(), 7, Protocol::Tcp, Cause::Unlisted));

    bed.control.set_policy(policy("10.77.0.0/24"));
    assert_echoes(&bed.connect(&format!("{HOST_IP}:7")).unwrap(), b"hello");
}

#[test]
fn a_denied_range_holds_under_an_allowed_name() {
    let bed = Bed::new("good.test");
    let _server = Server::echo(bed.lab.listen(7));
    let open = bed.connect("good.test:7").unwrap();
    bed.control.set_policy(policy("good.test !10.77.0.0/24"));
    assert_reset(&open);
    bed.assert_refused("good.test:7");
    assert_eq!(bed.control.denials()[0].rule.as_deref(), Some("10.77.0.0/24"));
}

#[test]
fn a_new_policy_acts_at_once_on_cached_answers_and_open_connections() {
    let bed = Bed::new("good.test");
    let _server = Server::echo(bed.lab.listen(7));
    let cached = bed.resolve("evil.test:7").unwrap().to_string();
    bed.assert_refused(&cached);

    bed.control.set_policy(policy("*.test"));
    let kept = bed.connect("good.test:7").unwrap();
    let cut = bed.connect(&cached).unwrap();
    bed.control.set_policy(policy("*.test !evil.test"));
    assert_reset(&cut);
    assert_echoes(&kept, b"still here");
    assert_eq!(bed.control.denials()[0].rule.as_deref(), Some("evil.test"));
}

#[test]
fn neither_a_name_nor_the_gateway_leads_to_the_host_itself() {
    let bed = Bed::new("*.test 0.0.0.0/0");
    let server = Server::echo(TcpListener::bind((Ipv4Addr::UNSPECIFIED, 7)).unwrap());
    for address in [Ipv4Addr::LOCALHOST, Ipv4Addr::UNSPECIFIED, OWN_IP] {
        bed.lab.dns().point("good.test", &[address]);
        bed.assert_refused("good.test:7");
        assert_eq!(bed.last_denial(), ("good.test".into(), 7, Protocol::Tcp, Cause::LocalAddress));
    }
    bed.assert_refused(&format!("{GATEWAY_IP}:7"));
    assert_eq!(bed.last_denial(), (GATEWAY_IP.to_string(), 7, Protocol::Tcp, Cause::LocalAddress));
    assert_eq!(server.connections(), 0);
}

#[test]
fn the_hosts_loopback_opens_only_to_a_rule_that_names_it() {
    let bed = Bed::new("*.internal");
    let _servers = [7, 8].map(|port| Server::echo(TcpListener::bind(("127.0.0.1", port)).unwrap()));
    bed.assert_refused("host.clawk.internal:7");

    bed.control.set_policy(policy("host.clawk.internal:7"));
    let request = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
    assert_echoes(&bed.connect("host.clawk.internal:7").unwrap(), request);
    bed.assert_refused("host.clawk.internal:8");
    assert_eq!(bed.lab.queries(), [""; 0]);
}

#[test]
fn udp_obeys_the_same_rules() {
    let bed = Bed::new("good.test");
    let server = bed.lab.bind_udp(9);
    server.set_read_timeout(Some(TIMEOUT)).unwrap();
    let mut buffer = vec![0; 1 << 16];
    let refused =
        [("evil.test".to_owned(), 9), (HOST_IP.to_string(), 53), (GATEWAY_IP.to_string(), 9)];
    for (host, port) in refused {
        let socket = bed.udp(&format!("{host}:{port}"));
        socket.send(b"refused").unwrap();
        assert_eq!(socket.recv(&mut buffer).unwrap_err().kind(), ErrorKind::ConnectionRefused);
        let (logged, logged_port, protocol, _) = bed.last_denial();
        assert_eq!((logged, logged_port, protocol), (host, port, Protocol::Udp));
    }

    let socket = bed.udp("good.test:9");
    for message in [vec![], vec![1; 100], vec![2; 60_000]] {
        socket.send(&message).unwrap();
        let (len, from) = server.recv_from(&mut buffer).unwrap();
        server.send_to(&buffer[..len], from).unwrap();
        let len = socket.recv(&mut buffer).unwrap();
        assert_eq!(buffer[..len], message);
    }

    // Closing would not do: a child of another test may still hold the socket.
    server.connect(server.local_addr().unwrap()).unwrap();
    socket.send(b"nobody listens").unwrap();
    assert_eq!(socket.recv(&mut buffer).unwrap_err().kind(), ErrorKind::ConnectionRefused);
}

fn ping(bed: &Bed, host: &str) -> Result<usize, ErrorKind> {
    let address = bed.resolve(&format!("{host}:0")).unwrap();
    bed.in_guest(|| {
        std::fs::write(OPEN_PING.0, OPEN_PING.1).unwrap();
        let socket = Socket::new(Domain::IPV4, Type::DGRAM, Some(socket2::Protocol::ICMPV4))?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.connect(&address.into())?;
        socket.send(b"\x08\0\0\0\0\0\0\x01ping")?;
        socket.recv(&mut [MaybeUninit::uninit(); 64])
    })
    .map_err(|error| error.kind())
}

#[test]
fn ping_obeys_the_same_rules() {
    let bed = Bed::new("good.test evil.test:443");
    assert_eq!(ping(&bed, "good.test"), Err(ErrorKind::HostUnreachable), "the host forbids ping");
    std::fs::write(OPEN_PING.0, OPEN_PING.1).unwrap();
    assert_eq!(ping(&bed, "good.test"), Ok(12));
    for host in ["evil.test".to_owned(), HOST_IP.to_string(), GATEWAY_IP.to_string()] {
        assert_eq!(ping(&bed, &host), Err(ErrorKind::HostUnreachable));
        let (logged, port, protocol, _) = bed.last_denial();
        assert_eq!((logged, port, protocol), (host, 0, Protocol::Icmp));
    }
}
