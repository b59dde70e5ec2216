//! Watching flows, and deciding on held connections.

use std::io::ErrorKind;
use std::net::TcpStream;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use clawk_lab::Server;
use clawk_netstack::{Cause, Decision, Event, FlowInfo, Protocol};

use crate::bed::{Bed, TIMEOUT, assert_echoes, assert_reset, policy};

fn observe(bed: &Bed) -> Receiver<Event> {
    let (sender, events) = mpsc::channel();
    bed.control.observe(move |event| drop(sender.send(event)));
    events
}

/// Connects to an unlisted name, and runs `answer` while the connection is held.
fn connect_held(bed: &Bed, answer: impl FnOnce(FlowInfo)) -> Result<TcpStream, ErrorKind> {
    let events = observe(bed);
    thread::scope(|scope| {
        let attempt = scope.spawn(|| bed.connect("evil.test:7"));
        let Ok(Event::Held(flow)) = events.recv_timeout(TIMEOUT) else { panic!("not held") };
        assert_eq!((flow.host.as_str(), flow.port), ("evil.test", 7));
        answer(flow);
        attempt.join().unwrap().map_err(|error| error.kind())
    })
}

#[test]
fn the_observer_gets_each_flow_with_its_byte_counts() {
    let bed = Bed::new("good.test");
    let events = observe(&bed);
    let next = || events.recv_timeout(TIMEOUT).unwrap();
    let _server = bed.lab.serve_http(80, &"x".repeat(1_000_000));
    let sizes = "%{size_request},%{size_header}";
    let curl = bed.curl(&format!("-o /dev/null -w {sizes} http://good.test/")).stdout;
    let (request, header) = str::from_utf8(&curl).unwrap().split_once(',').unwrap();

    let (Event::Opened(opened), Event::Closed { flow, sent, received, .. }) = (next(), next())
    else {
        panic!("expected a flow to open and close");
    };
    assert_eq!((flow.host.as_str(), flow.port, flow.protocol), ("good.test", 80, Protocol::Tcp));
    assert_eq!(flow, opened);
    assert_eq!(sent.to_string(), request);
    assert_eq!((received - 1_000_000).to_string(), header);

    bed.assert_refused("good.test:81");
    assert!(matches!(next(), Event::Failed { error, .. } if error.contains("refused")));
    bed.assert_refused("evil.test:80");
    assert!(matches!(next(), Event::Denied(denial) if denial.host == "evil.test"));
}

#[test]
fn allowing_once_lets_one_connection_through_until_it_is_blocked() {
    let bed = Bed::new("");
    let server = Server::echo(bed.lab.listen(7));
    bed.control.hold_unlisted(Some(TIMEOUT));
    let stream = connect_held(&bed, |flow| {
        assert_eq!(bed.control.held(), std::slice::from_ref(&flow));
        assert_eq!((server.connections(), bed.lab.queries().len()), (0, 0));
        assert!(bed.control.decide(flow.id, Decision::AllowOnce));
        assert!(!bed.control.decide(flow.id, Decision::Deny));
    });
    let stream = stream.unwrap();
    let second = connect_held(&bed, |flow| assert!(bed.control.decide(flow.id, Decision::Deny)));
    assert_eq!(second.unwrap_err(), ErrorKind::ConnectionRefused);

    bed.control.set_policy(policy("good.test"));
    assert_echoes(&stream, b"still allowed");
    bed.control.set_policy(policy("!evil.test"));
    assert_reset(&stream);
    bed.assert_refused("evil.test:7");
    assert_eq!(bed.last_denial().3, Cause::Rule, "a denied name is never held");
}

#[test]
fn a_rule_that_allows_a_held_connection_releases_it() {
    let bed = Bed::new("");
    let _server = Server::echo(bed.lab.listen(7));
    bed.control.hold_unlisted(Some(TIMEOUT));
    let stream = connect_held(&bed, |_| bed.control.set_policy(policy("evil.test")));
    assert_echoes(&stream.unwrap(), b"hello");
    assert_eq!((bed.control.held(), bed.control.denials()), (vec![], vec![]));
}

#[test]
fn a_held_connection_is_refused_when_time_runs_out_or_holding_ends() {
    let bed = Bed::new("");
    bed.control.hold_unlisted(Some(Duration::from_millis(50)));
    assert_eq!(connect_held(&bed, drop).unwrap_err(), ErrorKind::ConnectionRefused);

    bed.control.hold_unlisted(Some(2 * TIMEOUT));
    let outcome = connect_held(&bed, |_| bed.control.hold_unlisted(None));
    assert_eq!(outcome.unwrap_err(), ErrorKind::ConnectionRefused);
    assert_eq!((bed.control.held(), bed.control.denials()[0].count), (vec![], 2));
}
