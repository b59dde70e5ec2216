//! The guest's DNS server, and what the host's resolver gets to see.

use std::io::{Read, Write};

use clawk_lab::{HOST_IP, NameServer, SPARE_IP, Server};
use clawk_netstack::{Cause, GATEWAY_IP, Protocol};
use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::rdata::svcb::{
    Alpn, EchConfigList, IpHint, Mandatory, SvcParamKey as Key, SvcParamValue as Value,
};
use hickory_proto::rr::rdata::{A, HTTPS, MX, PTR, SRV, SVCB, TXT};
use hickory_proto::rr::{Name, RData, RecordType};

use crate::bed::{Bed, assert_echoes, policy};

fn name(text: &str) -> Name {
    Name::from_ascii(format!("{text}.")).unwrap()
}

fn query(host: &str, kind: RecordType) -> Vec<u8> {
    Message::query().add_query(Query::query(name(host), kind)).to_vec().unwrap()
}

fn by_udp(bed: &Bed, host: &str, kind: RecordType) -> Message {
    let socket = bed.udp(&format!("{GATEWAY_IP}:53"));
    socket.send(&query(host, kind)).unwrap();
    let mut reply = [0; 4096];
    let len = socket.recv(&mut reply).unwrap();
    Message::from_vec(&reply[..len]).unwrap()
}

/// Sends the query twice without waiting, and returns the second reply.
fn by_tcp(bed: &Bed, host: &str, kind: RecordType) -> Message {
    let mut stream = bed.connect(&format!("{GATEWAY_IP}:53")).unwrap();
    let query = query(host, kind);
    let framed = [&u16::try_from(query.len()).unwrap().to_be_bytes(), &query[..]].concat();
    stream.write_all(&framed.repeat(2)).unwrap();
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    let mut replies = Vec::new();
    stream.read_to_end(&mut replies).unwrap();
    let (first, second) = replies.split_at(replies.len() / 2);
    assert_eq!(first, second);
    Message::from_vec(&second[2..]).unwrap()
}

fn data(reply: Message) -> Vec<RData> {
    assert_eq!(reply.metadata.response_code, ResponseCode::NoError);
    reply.answers.into_iter().map(|record| record.data).collect()
}

fn text(value: &str) -> RData {
    RData::TXT(TXT::try_new(std::iter::once(value.as_bytes())).unwrap())
}

#[test]
fn the_resolver_sees_no_query_of_any_type_for_a_name_that_is_not_allowed() {
    let bed = Bed::new("good.test *.open.test !closed.open.test");
    for host in ["evil.test", "secret.good.test", "open.test", "a.closed.open.test"] {
        for kind in (1..=65).chain([99, 255, 257, 65280]).map(RecordType::from) {
            let answers = by_udp(&bed, host, kind).answers.len();
            assert_eq!(answers, usize::from(kind == RecordType::A), "{host} {kind}");
        }
        assert_eq!(data(by_tcp(&bed, host, RecordType::TXT)), []);
        let (logged, port, protocol, _) = bed.last_denial();
        assert_eq!((logged.as_str(), port, protocol), (host, 53, Protocol::Dns));
    }
    assert_eq!(bed.lab.queries(), [""; 0]);
}

#[test]
fn aaaa_gets_an_empty_answer_without_a_lookup() {
    let bed = Bed::new("good.test");
    assert_eq!(data(by_udp(&bed, "good.test", RecordType::AAAA)), []);
    assert_eq!(bed.lab.queries(), [""; 0]);
}

#[test]
fn an_allowed_name_that_does_not_exist_says_so() {
    let bed = Bed::new("*.test");
    assert_eq!(bed.curl("http://absent.test/").status.code(), Some(6));
}

#[test]
fn a_synthetic_address_maps_back_to_its_name() {
    let bed = Bed::new("good.test");
    let reverse = Name::from(bed.resolve("good.test:0").unwrap().ip()).to_ascii();
    let reply = by_udp(&bed, reverse.trim_end_matches('.'), RecordType::PTR);
    assert_eq!(data(reply), [RData::PTR(PTR(name("good.test")))]);
}

#[test]
fn every_record_type_is_answered_for_an_allowed_name() {
    let bed = Bed::new("*.good.test");
    let records = [
        text("hello"),
        RData::MX(MX::new(10, name("mail.good.test"))),
        RData::SRV(SRV::new(1, 2, 27017, name("db.good.test"))),
    ];
    for record in records {
        bed.lab.dns().add("_x._tcp.good.test", record.clone());
        for ask in [by_udp, by_tcp] {
            let found = data(ask(&bed, "_x._tcp.good.test", record.record_type()));
            assert_eq!(found, std::slice::from_ref(&record));
        }
    }
}

#[test]
fn a_large_answer_is_truncated_over_udp_and_whole_over_tcp() {
    let bed = Bed::new("good.test");
    let records: Vec<_> = (0..200).map(|n| text(&format!("{n:0200}"))).collect();
    records.iter().for_each(|record| bed.lab.dns().add("good.test", record.clone()));
    assert!(by_udp(&bed, "good.test", RecordType::TXT).metadata.truncation);
    assert_eq!(data(by_tcp(&bed, "good.test", RecordType::TXT)), records);
}

#[test]
fn a_web_servers_service_record_is_no_refusal_if_that_server_is_allowed() {
    let bed = Bed::new("good.test");
    for host in ["_http._tcp.evil.test", "_http._tcp.good.test"] {
        assert_eq!(data(by_udp(&bed, host, RecordType::SRV)), []);
    }
    assert_eq!(bed.last_denial().0, "_http._tcp.evil.test");
    assert!(bed.lab.queries().is_empty());
}

#[test]
fn ech_keys_and_address_hints_are_stripped() {
    let bed = Bed::new("good.test");
    let service = |params| RData::HTTPS(HTTPS(SVCB::new(1, Name::root(), params)));
    let alpn = (Key::Alpn, Value::Alpn(Alpn(vec!["h2".into()])));
    let upstream = service(vec![
        (Key::Mandatory, Value::Mandatory(Mandatory(vec![Key::EchConfigList]))),
        alpn.clone(),
        (Key::Ipv4Hint, Value::Ipv4Hint(IpHint(vec![A(HOST_IP)]))),
        (Key::EchConfigList, Value::EchConfigList(EchConfigList(vec![0, 2, 1, 2]))),
    ]);
    bed.lab.dns().add("good.test", upstream);
    assert_eq!(data(by_udp(&bed, "good.test", RecordType::HTTPS)), [service(vec![alpn])]);
}

#[test]
fn dns_open_resolves_unlisted_names_but_opens_no_connection() {
    let bed = Bed::new("");
    let server = Server::echo(bed.lab.listen(7));
    bed.control.set_policy(policy("!evil.test").dns_open(true));
    bed.lab.dns().add("good.test", text("hello"));
    assert_eq!(data(by_udp(&bed, "good.test", RecordType::TXT)), [text("hello")]);
    assert_eq!(data(by_udp(&bed, "evil.test", RecordType::TXT)), []);
    assert_eq!(bed.lab.queries(), ["good.test"]);

    bed.assert_refused("good.test:7");
    assert_eq!((bed.last_denial().3, server.connections()), (Cause::Unlisted, 0));
}

#[test]
fn an_allowed_name_survives_an_alias_and_a_change_of_address() {
    let bed = Bed::new("www.test");
    bed.lab.name("cdn.test").dns().alias("www.test", "cdn.test");
    let servers = [HOST_IP, SPARE_IP].map(|ip| Server::echo(bed.lab.host().listen((ip, 7).into())));
    assert_echoes(&bed.connect("www.test:7").unwrap(), b"old");
    bed.lab.dns().point("cdn.test", &[SPARE_IP]);
    assert_echoes(&bed.connect("www.test:7").unwrap(), b"new");
    assert_eq!(servers.each_ref().map(Server::connections), [1, 1]);
    bed.assert_refused("cdn.test:7");
}

#[test]
fn a_new_resolver_and_the_hosts_file_take_effect_without_a_restart() {
    let bed = Bed::new("*.corp.test");
    let _server = Server::echo(bed.lab.listen(7));
    assert!(bed.resolve("wiki.corp.test:7").is_err());

    let vpn = NameServer::start(bed.lab.host(), SPARE_IP);
    vpn.point("wiki.corp.test", &[HOST_IP]);
    vpn.add("wiki.corp.test", text("inside"));
    bed.lab.own().write_etc("resolv.conf", &format!("# VPN\nnameserver {SPARE_IP}\n"));
    assert_echoes(&bed.connect("wiki.corp.test:7").unwrap(), b"hello");
    assert_eq!(data(by_udp(&bed, "wiki.corp.test", RecordType::TXT)), [text("inside")]);

    bed.lab.own().write_etc("hosts", &format!("{HOST_IP} pinned.corp.test\n"));
    assert_echoes(&bed.connect("pinned.corp.test:7").unwrap(), b"hello");
}

#[test]
fn special_use_names_are_answered_here_whatever_the_rules_say() {
    for rules in ["good.test", "*.localhost *.invalid", "!localhost !invalid"] {
        let bed = Bed::new(rules);
        let answers = |host, kind| data(by_udp(&bed, host, kind));
        assert_eq!(answers("App.localhost", RecordType::A), [RData::A(A::new(127, 0, 0, 1))]);
        assert_eq!(answers("a.b.localhost", RecordType::AAAA)[0].to_string(), "::1");
        assert_eq!(answers("app.localhost", RecordType::MX), []);
        let reverse = answers("1.0.0.127.in-addr.arpa", RecordType::PTR);
        assert_eq!(reverse, [RData::PTR(PTR(name("localhost")))]);
        let invalid = by_udp(&bed, "a.invalid", RecordType::A);
        assert_eq!(invalid.metadata.response_code, ResponseCode::NXDomain);
        assert_eq!(bed.lab.queries(), [""; 0]);
    }
}
