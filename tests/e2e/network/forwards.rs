//! Ports that lead into the guest, and the one name that leads out to the host.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use clawk_lab::{Lab, Server};

use crate::fixture::{Outcome, Project, assert_contains};

/// Counts what it is sent, and answers only once that has ended.
const COUNTER: &str = "import socket
server = socket.create_server(('127.0.0.1', 80))
print('ready', flush=True)
while True:
    with server.accept()[0] as client:
        client.sendall(b'x' * len(client.makefile('rb').read()))";

fn exchange(port: u16, len: usize) -> io::Result<usize> {
    let mut stream = TcpStream::connect(("localhost", port))?;
    stream.write_all(&vec![0; len])?;
    stream.shutdown(Shutdown::Write)?;
    stream.read_to_end(&mut Vec::new())
}

#[test]
fn forwards_come_and_go_live_and_reach_the_guests_loopback() {
    let lab = Lab::enter();
    let project = Project::new();
    project.up_with("sandbox ( forwards 8080:80 )");
    assert_eq!(exchange(8080, 0).unwrap_or(0), 0, "nothing listens in the guest yet");
    let mut server = Project::start(project.clawk(&["run", "--", "python3", "-c", COUNTER]));
    assert_eq!(exchange(8080, 3_000_000).unwrap(), 3_000_000);
    thread::scope(|scope| {
        for len in 1..=8 {
            scope.spawn(move || assert_eq!(exchange(8080, len).unwrap(), len));
        }
    });
    assert!(TcpStream::connect((clawk_lab::OWN_IP, 8080)).is_err(), "bound beyond loopback");

    let _taken = TcpListener::bind("127.0.0.1:9000").unwrap();
    let error = project.clawk(&["forward", "add", "9001:80", "9000:80"]).fails_with(1);
    assert_contains(&error, "port 9000 of the host is in use");
    assert!(exchange(9001, 1).is_err());
    project.clawk(&["forward", "add", "repo", "9001:80"]).succeeds();
    project.clawk(&["forward", "remove", "8080"]).succeeds();
    assert_eq!(exchange(9001, 5).unwrap(), 5);
    assert_eq!(exchange(8080, 1).unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
    let listed = project.json(&["forward", "list"])["forwards"].clone();
    assert_eq!(listed, serde_json::json!([{ "host_port": 9001, "guest_port": 80, "open": true }]));

    let _own = Server::start(lab.own().listen(([127, 0, 0, 1], 5432).into()), |mut stream| {
        stream.write_all(b"db")
    });
    let reach = || project.script("bash -c 'cat </dev/tcp/host.clawk.internal/5432'");
    reach().fails_with(1);
    project.clawk(&["network", "allow", "host.clawk.internal:5432"]).succeeds();
    assert_eq!(reach().succeeds(), "db");
    server.kill().unwrap();
    server.wait().unwrap();
}
