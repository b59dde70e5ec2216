//! A network namespace with its own name configuration.

use std::fs;
use std::io::Write;
use std::marker::PhantomData;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread;

use tempfile::TempDir;

use crate::sys::{Namespaces, isolate};

/// A network and a mount namespace, with loopback up and private copies of `/etc/hosts`,
/// `/etc/resolv.conf` and `/etc/nsswitch.conf`. Every other file is the real machine's.
pub struct Machine {
    namespaces: Arc<Namespaces>,
    etc: TempDir,
}

/// Keeps a thread on a machine.
pub(crate) struct Visit {
    home: Namespaces,
    _tied_to_thread: PhantomData<std::sync::MutexGuard<'static, ()>>,
}

impl Machine {
    /// A machine with no cable yet, which sends DNS queries to `name_server`.
    pub fn new(name_server: Ipv4Addr) -> Self {
        let etc = tempfile::tempdir().expect("make a temporary folder");
        let switch = fs::read_to_string("/etc/nsswitch.conf").unwrap_or_default();
        let others: Vec<_> = switch.lines().filter(|line| !line.starts_with("hosts:")).collect();
        let files = [
            ("hosts", "127.0.0.1 localhost\n".to_owned()),
            ("resolv.conf", format!("nameserver {name_server}\nsearch .\n")),
            ("nsswitch.conf", format!("{}\nhosts: files dns\n", others.join("\n"))),
        ];
        let namespaces = on_own_thread(|| isolate(etc.path(), &files))
            .expect("make network and mount namespaces (these tests must run on Linux, as root)");
        let machine = Self { namespaces: Arc::new(namespaces), etc };
        machine.ip("link set lo up");
        machine
    }

    /// Rewrites `hosts` or `resolv.conf`.
    pub fn write_etc(&self, name: &str, text: &str) {
        fs::write(self.etc.path().join(name), text).expect("rewrite a file in /etc");
    }

    /// Runs `work` on this machine. Sockets that it opens and threads that it starts stay here.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        on_own_thread(|| {
            self.namespaces.join().expect("enter a machine's namespaces");
            work()
        })
    }

    /// Binds a TCP port, with room for thousands of connections to wait.
    pub fn listen(&self, address: SocketAddr) -> TcpListener {
        let listener = self.run(|| TcpListener::bind(address)).expect("bind a TCP port");
        rustix::net::listen(&listener, 4096).expect("widen the backlog");
        listener
    }

    /// A command that runs on this machine, without the caller's proxy settings.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        for variable in ["http_proxy", "https_proxy", "all_proxy", "no_proxy"] {
            command.env_remove(variable).env_remove(variable.to_uppercase());
        }
        let namespaces = Arc::clone(&self.namespaces);
        // SAFETY: `join` only makes system calls, which is sound between fork and exec.
        unsafe { command.pre_exec(move || namespaces.join()) };
        command
    }

    /// Runs one `ip` command for each line.
    pub fn ip(&self, lines: &str) {
        let mut ip = self.command("ip");
        let spawned = ip.args(["-batch", "-"]).stdin(Stdio::piped()).spawn();
        let mut child = spawned.expect("run `ip` (install iproute2)");
        writeln!(child.stdin.take().expect("stdin is piped"), "{lines}").expect("write to `ip`");
        assert!(child.wait().expect("wait for `ip`").success(), "`ip` failed on:\n{lines}");
    }

    /// A path by which other processes can open the network namespace.
    pub fn network_path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.namespaces.network.as_raw_fd())
    }

    pub(crate) fn visit(&self) -> Visit {
        let home = Namespaces::current().expect("open this thread's namespaces");
        self.namespaces.join().expect("enter a machine's namespaces");
        Visit { home, _tied_to_thread: PhantomData }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.home.join().expect("leave the lab");
    }
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
