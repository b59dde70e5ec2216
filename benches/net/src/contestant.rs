//! The ways from a client's machine to a server.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use clawk_lab::{Guest, HOST_IP, Lab, Machine};
use clawk_netstack::{Layer, Policy, Proxies, Stack, SystemResolver};

pub const SERVER_NAME: &str = "bench.test";
/// An address of the machine on which the stacks run. The peers' servers listen there, because pasta
/// otherwise changes how it acknowledges whenever a round trip to the server takes over 10 µs.
pub const NEAR_IP: Ipv4Addr = Ipv4Addr::new(10, 78, 0, 1);
/// No ports are forwarded, since pasta would splice those past its TAP device.
const PASTA_OPTIONS: &str = "--foreground --quiet --ipv4-only --runas 0 --config-net --no-map-gw \
    --no-netns-quit -t none -u none -T none -U none";
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Clawk,
    Slirp,
    Pasta,
    /// No stack in between: the limit.
    Loopback,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Clawk => "clawk",
            Self::Slirp => "slirp4netns",
            Self::Pasta => "pasta",
            Self::Loopback => "loopback",
        }
    }

    pub fn is_peer(self) -> bool {
        matches!(self, Self::Slirp | Self::Pasta)
    }
}

/// What a peer's speed depends on.
#[derive(Clone, Copy)]
pub struct Tuning {
    pub mtu: u16,
    /// The server's receive buffer, unless the kernel sizes it. When that grows large, pasta drops
    /// what the client sends, and becomes a hundred times slower.
    pub server_buffer: Option<usize>,
}

/// A running contestant, with a server of its own behind it.
pub struct Contestant {
    client: Client,
    listener: TcpListener,
    address: SocketAddr,
}

enum Client {
    Guest(Guest),
    Peer(Child, Machine),
    Alone(Machine),
}

impl Contestant {
    /// `tuning` applies to the peers. Ours has none.
    pub fn start(kind: Kind, tuning: Tuning, lab: &Lab) -> io::Result<Self> {
        let client = match kind {
            Kind::Clawk => return Self::clawk(Layer::default(), lab),
            Kind::Slirp | Kind::Pasta => start_peer(kind, tuning.mtu, lab)?,
            Kind::Loopback => Client::Alone(Machine::new(Ipv4Addr::LOCALHOST)),
        };
        let listener = match &client {
            Client::Alone(machine) => machine.listen((Ipv4Addr::LOCALHOST, 0).into()),
            _ => lab.own().listen((NEAR_IP, 0).into()),
        };
        if let Some(size) = tuning.server_buffer {
            rustix::net::sockopt::set_socket_recv_buffer_size(&listener, size)?;
        }
        let contestant = Self { client, address: listener.local_addr()?, listener };
        let start = Instant::now();
        while let Err(error) = contestant.run(|| contestant.connect()) {
            if start.elapsed() > TIMEOUT {
                return Err(io::Error::other(format!("{} did not come up: {error}", kind.name())));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(contestant)
    }

    /// Our stack, which is asked for the server by name and consults `blocklist` first.
    pub fn clawk(blocklist: Layer, lab: &Lab) -> io::Result<Self> {
        let mut allowed = Layer::default();
        allowed.allow(SERVER_NAME.parse().map_err(io::Error::other)?);
        let policy = Policy::new([allowed, blocklist]);
        let stack = Stack::with_upstream(policy, Arc::new(SystemResolver), Proxies::default())?;
        let guest = Guest::attach(stack);
        let listener = lab.listen(0);
        let server = (SERVER_NAME, listener.local_addr()?.port());
        let address = guest.machine().run(|| server.to_socket_addrs())?.next();
        let address = address.ok_or(io::ErrorKind::NotFound)?;
        Ok(Self { client: Client::Guest(guest), listener, address })
    }

    /// Runs `work` on the client's machine.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        match &self.client {
            Client::Guest(guest) => guest.machine().run(work),
            Client::Peer(_, machine) | Client::Alone(machine) => machine.run(work),
        }
    }

    /// The client's and the server's end of a new connection. Call it within [`Self::run`].
    pub fn connect(&self) -> io::Result<[TcpStream; 2]> {
        let client = TcpStream::connect_timeout(&self.address, TIMEOUT)?;
        let ends = [client, self.listener.accept()?.0];
        for end in &ends {
            end.set_nodelay(true)?;
            end.set_read_timeout(Some(TIMEOUT))?;
        }
        Ok(ends)
    }
}

fn start_peer(kind: Kind, mtu: u16, lab: &Lab) -> io::Result<Client> {
    let machine = Machine::new(HOST_IP);
    // pasta drops the right to open another process's descriptors, so each peer inherits its own.
    let namespace = std::fs::File::open(machine.network_path())?;
    let path = "/proc/self/fd/0";
    let (package, arguments) = match kind {
        Kind::Pasta => ("passt", format!("{PASTA_OPTIONS} -m {mtu} --netns {path}")),
        _ => ("slirp4netns", format!("--configure -m {mtu} --netns-type=path {path} tap0")),
    };
    let mut command = lab.own().command(kind.name());
    command.args(arguments.split_whitespace());
    command.stdin(namespace).stdout(Stdio::null()).stderr(Stdio::null());
    let child = command.spawn().map_err(|error| {
        io::Error::other(format!("cannot run {}: {error} (apt-get install {package})", kind.name()))
    })?;
    Ok(Client::Peer(child, machine))
}

impl Drop for Client {
    fn drop(&mut self) {
        if let Self::Peer(child, _) = self {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
