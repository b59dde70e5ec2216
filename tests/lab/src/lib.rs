//! Private networks for tests and benchmarks, with no route out.
//!
//! [`Lab::enter`] moves the calling thread, and so everything it starts, onto a machine whose only
//! neighbour is a test host. That host runs the machine's DNS server and whatever the test puts
//! there. A [`Guest`] adds a third machine, whose kernel reaches the others through a network stack.
//!
//! It needs Linux, root and `ip` (iproute2). Being a fixture, it panics when anything fails.
//!
//! ```no_run
//! let lab = clawk_lab::Lab::enter();
//! lab.name("good.test");
//! let server = lab.serve_http(80, "hello");
//! let curl = std::process::Command::new("curl").arg("http://good.test/").output().unwrap();
//! assert_eq!((&curl.stdout[..], server.connections()), (&b"hello"[..], 1));
//! ```

mod guest;
mod https;
mod machine;
mod name_server;
mod server;
mod ssh;
#[cfg_attr(target_os = "linux", path = "sys/linux.rs")]
#[cfg_attr(target_os = "macos", path = "sys/macos.rs")]
mod sys;
mod tap;

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::process::Command;

pub use guest::Guest;
pub use https::{HttpsServer, Reply, Request, TestCa};
pub use machine::Machine;
use machine::Visit;
pub use name_server::NameServer;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
pub use server::Server;
pub use ssh::{KeyAgent, SshKey, Sshd};

/// The lab's own address: that of the thread that entered it.
pub const OWN_IP: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 1);
/// The test host's address.
pub const HOST_IP: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 2);
/// A second address of the test host. Nothing listens there unless a test binds it.
pub const SPARE_IP: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 3);

/// Two machines joined by a cable. Dropping it returns the thread to where it was.
pub struct Lab {
    dns: NameServer,
    _visit: Visit,
    own: Machine,
    host: Machine,
}

impl Lab {
    /// Builds a lab and moves the calling thread into it.
    pub fn enter() -> Self {
        let own = Machine::new(HOST_IP);
        let host = Machine::new(HOST_IP);
        own.ip(&format!(
            "link add lab0 type veth peer name lab1 netns {}
             address add {OWN_IP}/24 dev lab0
             link set lab0 up",
            host.network_path()
        ));
        host.ip(&format!(
            "address add {HOST_IP}/24 dev lab1
             address add {SPARE_IP}/24 dev lab1
             link set lab1 up"
        ));
        Self { dns: NameServer::start(&host, HOST_IP), _visit: own.visit(), own, host }
    }

    /// The machine that the calling thread is on.
    pub fn own(&self) -> &Machine {
        &self.own
    }

    /// The test host.
    pub fn host(&self) -> &Machine {
        &self.host
    }

    /// The test host's address.
    pub fn address(&self) -> Ipv4Addr {
        HOST_IP
    }

    /// The DNS server that the lab's `/etc/resolv.conf` names.
    pub fn dns(&self) -> &NameServer {
        &self.dns
    }

    /// Gives the test host a name in DNS.
    pub fn name(&self, name: &str) -> &Self {
        self.dns.point(name, &[HOST_IP]);
        self
    }

    /// The name in each query that the DNS server has seen, in order.
    pub fn queries(&self) -> Vec<String> {
        self.dns.queries()
    }

    /// Binds a TCP port on the test host.
    pub fn listen(&self, port: u16) -> TcpListener {
        self.host.listen((HOST_IP, port).into())
    }

    /// Binds a UDP port on the test host.
    pub fn bind_udp(&self, port: u16) -> UdpSocket {
        self.host.run(|| UdpSocket::bind((HOST_IP, port)).expect("bind a UDP port"))
    }

    /// Answers every HTTP request to a port of the test host with `body`.
    pub fn serve_http(&self, port: u16, body: &str) -> Server {
        let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n", body.len());
        let reply = format!("{head}Connection: close\r\n\r\n{body}");
        Server::start(self.listen(port), move |mut stream| {
            for line in BufReader::new(&stream).lines() {
                if line?.is_empty() {
                    return stream.write_all(reply.as_bytes());
                }
            }
            Ok(())
        })
    }

    /// A command that runs on the test host.
    pub fn command(&self, program: &str) -> Command {
        self.host.command(program)
    }
}

/// Lets this process open at least `count` descriptors.
pub fn allow_descriptors(count: u64) {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raise = |limit: Option<u64>| limit.map(|limit| limit.max(count));
    setrlimit(Resource::Nofile, Rlimit { current: raise(current), maximum: raise(maximum) })
        .expect("raise the limit on open files");
}
