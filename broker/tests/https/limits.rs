//! What one guest can make the broker hold.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use clawk_broker::{Broker, MAX_CONNECTIONS, Problem};

use crate::bed::{self, Bed, TIMEOUT};

/// The far ends of a connection that the broker serves: the guest's and the server's.
fn connect(broker: &Broker) -> [UnixStream; 2] {
    let [(guest, for_guest), (server, for_server)] = [(); 2].map(|()| UnixStream::pair().unwrap());
    broker.serve("api.test", for_guest.into(), for_server.into());
    guest.set_read_timeout(Some(TIMEOUT)).and(server.set_read_timeout(Some(TIMEOUT))).unwrap();
    [guest, server]
}

fn assert_closed(mut end: &UnixStream) {
    assert_eq!(end.read(&mut [0]).unwrap(), 0);
}

#[test]
fn connections_past_the_limit_are_closed_until_silent_ones_time_out() {
    clawk_lab::allow_descriptors(4096);
    let (broker, notices) = bed::broker();
    let silent: Vec<_> = (0..MAX_CONNECTIONS).map(|_| connect(&broker)).collect();
    connect(&broker).iter().for_each(assert_closed);
    assert_eq!(notices.try_iter().map(|n| n.problem).collect::<Vec<_>>(), [Problem::Busy]);

    silent.iter().flatten().for_each(assert_closed);
    let [mut guest, mut server] = connect(&broker);
    guest.write_all(b"not TLS").unwrap();
    let mut carried = [0; 7];
    server.read_exact(&mut carried).unwrap();
    assert_eq!(&carried, b"not TLS");

    drop(broker);
    [guest, server].iter().for_each(assert_closed);
}

#[test]
fn connections_that_have_ended_give_their_places_back() {
    let bed = Bed::new();
    let _server = bed.serve_ok();
    let script = "
import socket, ssl
context = ssl.create_default_context()
for n in range(COUNT):
    context.set_alpn_protocols([['h2', 'http/1.1'][n % 2]])
    context.wrap_socket(socket.create_connection(('api.test', 443)), server_hostname='api.test').close()";
    let count = 2 * MAX_CONNECTIONS + 20;
    bed.run(&format!("python3 -c \"{}\"", script.replace("COUNT", &count.to_string())));
    assert_eq!(bed.problems(), []);
}

#[test]
fn an_oversized_head_is_not_sent() {
    let bed = Bed::new();
    let server = bed.serve_ok();
    let send = |kib| {
        bed.run(&format!("printf 'x-large: %0{kib}000d' 0 > header"));
        bed.run("curl -qs --http1.1 -H @header https://api.test/ || true")
    };
    assert_eq!((send(60), send(300), server.requests().len()), ("ok".into(), "".into(), 1));
}
