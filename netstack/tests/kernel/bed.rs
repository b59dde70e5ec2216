//! A lab, a stack and a guest, and the few things that every test does with them.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream, ToSocketAddrs, UdpSocket};
use std::process::Output;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clawk_lab::{Guest, Lab};
use clawk_netstack::{Cause, Control, Layer, Policy, Protocol, Proxies, Stack, SystemResolver};

/// Long enough for a loaded machine. It bounds a hang, and is no speed target.
pub const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Bed {
    pub guest: Guest,
    pub control: Control,
    pub lab: Lab,
}

/// One layer from rules separated by spaces, where `!` marks a deny.
pub fn policy(rules: &str) -> Policy {
    let mut layer = Layer::default();
    for rule in rules.split_whitespace() {
        match rule.strip_prefix('!') {
            Some(rule) => layer.deny(rule.parse().unwrap()),
            None => layer.allow(rule.parse().unwrap()),
        };
    }
    Policy::new([layer])
}

pub fn stack(rules: &str, proxies: Proxies) -> Stack {
    Stack::with_upstream(policy(rules), Arc::new(SystemResolver), proxies).unwrap()
}

impl Bed {
    /// The test host is both `good.test` and `evil.test`.
    pub fn new(rules: &str) -> Self {
        Self::with(|| Guest::attach(stack(rules, Proxies::default())))
    }

    pub fn with(attach: impl FnOnce() -> Guest) -> Self {
        let lab = Lab::enter();
        lab.name("good.test").name("evil.test");
        let guest = attach();
        let control = guest.stack().control();
        Self { guest, control, lab }
    }

    pub fn in_guest<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.guest.machine().run(work)
    }

    pub fn resolve(&self, to: &str) -> io::Result<SocketAddr> {
        self.in_guest(|| Ok(to.to_socket_addrs()?.next().unwrap()))
    }

    pub fn connect(&self, to: &str) -> io::Result<TcpStream> {
        let address = self.resolve(to)?;
        self.in_guest(|| connect(address))
    }

    pub fn assert_refused(&self, to: &str) {
        let error = self.connect(to).expect_err(to);
        assert_eq!(error.kind(), io::ErrorKind::ConnectionRefused, "{to}");
    }

    pub fn udp(&self, to: &str) -> UdpSocket {
        self.in_guest(|| {
            let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).unwrap();
            socket.connect(to).unwrap();
            socket.set_read_timeout(Some(TIMEOUT)).unwrap();
            socket
        })
    }

    pub fn curl(&self, args: &str) -> Output {
        let mut curl = self.guest.machine().command("curl");
        curl.args(["-qsS", "--max-time", "30"]).args(args.split(' '));
        curl.output().expect("run curl (install curl)")
    }

    pub fn last_denial(&self) -> (String, u16, Protocol, Cause) {
        let denial = self.control.denials().into_iter().next().expect("a denial");
        (denial.host, denial.port, denial.protocol, denial.cause)
    }
}

pub fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect_timeout(&address, TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

pub fn assert_echoes(mut stream: &TcpStream, message: &[u8]) {
    stream.write_all(message).unwrap();
    let mut reply = vec![0; message.len()];
    stream.read_exact(&mut reply).unwrap();
    assert_eq!(reply, message);
}

pub fn assert_reset(mut stream: &TcpStream) {
    assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::ConnectionReset);
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < TIMEOUT, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
