use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn good() -> Name {
    Name::new("good.test").unwrap()
}

fn foreign(name: &str) -> Result<(), Violation> {
    Err(Violation::Foreign(name.to_owned()))
}

/// The verdict, which must not depend on how the stream is split. A stream that passes is intact.
fn verdict(port: u16, stream: impl AsRef<[u8]>) -> Result<(), Violation> {
    let stream = stream.as_ref();
    let (_, whole) = relay(Inspector::Fresh(good(), port), stream, usize::MAX);
    for piece in [1, 7, usize::MAX] {
        let (out, verdict) = relay(Inspector::Fresh(good(), port), stream, piece);
        assert_eq!(verdict, whole, "in pieces of {piece}");
        assert!(if verdict.is_ok() { out == stream } else { stream.starts_with(&out) });
    }
    whole
}

fn vector(width: usize, body: &[u8]) -> Vec<u8> {
    [&body.len().to_be_bytes()[size_of::<usize>() - width..], body].concat()
}

fn hello(names: &[&str], record_size: usize) -> Vec<u8> {
    let mut extensions = [&[0, 21][..], &vector(2, &[0; 300])].concat();
    for name in names {
        let entry = [&[0][..], &vector(2, name.as_bytes())].concat();
        extensions.extend([&[0, 0][..], &vector(2, &vector(2, &entry))].concat());
    }
    let body = [&[3; 34][..], &[0], &[0, 2, 0x13, 1], &[1, 0], &vector(2, &extensions)].concat();
    let message = [&[1][..], &vector(3, &body)].concat();
    message
        .chunks(record_size)
        .flat_map(|part| [vec![22, 3, 1], vector(2, part)].concat())
        .collect()
}

#[test]
fn a_hello_must_carry_the_name_however_it_is_split_into_records() {
    for size in [1, 3, 100, 16384] {
        assert_eq!(verdict(443, [hello(&["GOOD.test."], size), b"more".to_vec()].concat()), Ok(()));
        assert_eq!(verdict(443, hello(&[], size)), Ok(()));
        assert_eq!(verdict(8443, hello(&["evil.test"], size)), foreign("evil.test"));
        assert_eq!(verdict(443, hello(&["good.test", "evil.test"], size)), foreign("evil.test"));
    }
}

#[test]
fn nothing_of_a_foreign_hello_reaches_the_server() {
    assert_eq!(relay(Inspector::Fresh(good(), 443), &hello(&["evil.test"], 50), 1).0, []);
}

#[test]
fn a_foreign_name_is_reported_with_odd_bytes_masked() {
    assert_eq!(verdict(443, hello(&["\x1b[2J$(x)\n.test"], 999)), foreign("??2j??x??.test"));
}

#[test]
fn a_hello_that_cannot_be_read_is_refused() {
    let after_alert = [vec![21, 3, 1, 0, 2, 1, 90], hello(&["evil.test"], 999)].concat();
    let endless = [vec![22, 3, 1, 0xff, 0xff, 1], vec![0; 70_000]].concat();
    for stream in [after_alert, endless, hello(&["good.test"], 999)[..100].to_vec()] {
        assert_eq!(verdict(443, stream), Err(Violation::Unreadable));
    }
}

#[test]
fn every_request_on_a_connection_must_carry_the_name() {
    let evil = "GET / HTTP/1.1\r\nHost: evil.test\r\n\r\n";
    let post = "POST / HTTP/1.1\r\nhost: Good.Test:80\r\n";
    for first in [
        "".to_owned(),
        "\r\n".to_owned(),
        "GET / HTTP/1.0\n\n".to_owned(),
        format!("{post}Content-Length: {}\r\n\r\n{evil}", evil.len()),
        format!(
            "{post}Transfer-Encoding: chunked\r\n\r\n{:x};x\r\n{evil}\r\n0\r\nA: b\r\n\r\n",
            evil.len()
        ),
        format!("{post}Upgrade: websocket\r\n\r\n"),
    ] {
        assert_eq!(verdict(80, &first), Ok(()), "{first}");
        assert_eq!(verdict(80, format!("{first}{evil}")), foreign("evil.test"), "{first}");
    }
}

#[test]
fn a_foreign_name_is_found_wherever_a_server_would_look() {
    for request in [
        "GET http://evil.test/ HTTP/1.1\r\nHost: good.test\r\n\r\n",
        "CONNECT evil.test:443 HTTP/1.1\r\nHost: good.test\r\n\r\n",
        "get / HTTP/1.1\nHost: good.test\nHOST:evil.test\n\n",
    ] {
        assert_eq!(verdict(8080, request), foreign("evil.test"), "{request}");
    }
}

#[test]
fn a_request_that_servers_could_read_in_two_ways_is_refused() {
    for request in [
        "GET / HTTP/1.1\r\nHost : evil.test\r\n\r\n",
        "GET / HTTP/1.1\r\nA: b\r\n Host: evil.test\r\n\r\n",
        "GET  /  http/1.1\r\nHost: evil.test\r\n\r\n",
        "GET http://evil.test/\r\n",
        "GET / HTTP/1.1\r\nHost: evil.test\r\n",
        "PUT / HTTP/1.1\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n",
        "PUT / HTTP/1.1\r\nContent-Length: +5\r\n\r\n",
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    ] {
        assert_eq!(verdict(80, request), Err(Violation::Unreadable), "{request}");
    }
}

#[test]
fn other_protocols_pass_untouched() {
    let streams: [&[u8]; 7] = [
        b"SSH-2.0-OpenSSH_9.2\r\n\0\0",
        b"\0\0\0\x08\x04\xd2\x16\x2f",
        b"\x16\x01\0\0\0\0\0\0",
        b"GET key\r\n",
        b"no newline",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: good.test\r\nUpgrade: websocket\r\n\r\n\x81\x80\n\n\n\n",
    ];
    for stream in streams {
        assert_eq!(verdict(9000, stream), Ok(()));
    }
    assert_eq!(verdict(9000, [b'x'; 70_000]), Ok(()));
}

#[test]
fn a_proxy_is_sent_only_requests_for_the_name() {
    let through = |stream: &str| {
        let inspector = Inspector::for_proxy(good(), "Proxy-Authorization: x\r\n".into());
        relay(inspector, stream.as_bytes(), 3)
    };
    let sent = "GET http://good.test/a HTTP/1.1\r\nProxy-Authorization: x\r\nA: b\r\n\r\n";
    for target in ["/a", "http://good.test:22/a"] {
        assert_eq!(
            through(&format!("GET {target} HTTP/1.1\r\nA: b\r\n\r\n")),
            (sent.into(), Ok(()))
        );
    }
    for stream in ["CONNECT good.test:22 HTTP/1.1\r\n\r\n", "SSH-2.0\r\n"] {
        assert_eq!(through(stream), (vec![], Err(Violation::Unreadable)));
    }
}

#[test]
fn quic_is_known_by_its_port_or_its_first_packet() {
    let initial = [&[0xc3, 0, 0, 0, 1][..], &[0; 1200]].concat();
    assert!(is_quic(8443, &initial) && is_quic(443, b""));
    assert!(!is_quic(8443, &[0xc3; 1400]));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(500) })]

    #[test]
    fn a_damaged_stream_gets_one_verdict_however_it_is_split(
        is_tls: bool,
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..4),
    ) {
        let request = b"PUT / HTTP/1.1\r\nHost: good.test\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n";
        let mut stream = if is_tls { hello(&["good.test"], 40) } else { request.repeat(2) };
        for (at, byte) in &damage {
            *at.get_mut(&mut stream) = *byte;
        }
        prop_assert!(verdict(443, stream).is_ok() || !damage.is_empty());
    }
}
