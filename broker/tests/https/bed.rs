//! A lab whose guest trusts a broker, and the few things that every test does with it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use clawk_broker::{Authority, Broker, Notice, Problem, Secret};
use clawk_lab::{Guest, HttpsServer, Lab, Reply, Request, Server, TestCa};
use clawk_netstack::{Layer, Policy, Proxies, Stack, SystemResolver};
use rustls::{ServerConnection, StreamOwned};
use tempfile::TempDir;

/// Long enough for a loaded machine. It bounds a hang, and is no speed target.
pub const TIMEOUT: Duration = Duration::from_secs(30);
pub const VALUE: &str = "the-real-value";
pub const NAMES: &[&str] = &["api.test", "a.cdn.test", "other.test", "plain.test"];
/// curl's flag for each version of HTTP.
pub const VERSIONS: [&str; 2] = ["--http1.1", "--http2"];

/// The one authority that the host trusts.
pub static CA: LazyLock<TestCa> = LazyLock::new(|| {
    let ca = TestCa::generate();
    // SAFETY: a test that could read the environment from C waits for this before anything else.
    unsafe { std::env::set_var("SSL_CERT_FILE", ca.path()) };
    ca
});

/// `TOKEN` is for `api.test` and `*.cdn.test`, and `OTHER` is for `other.test`.
pub fn broker() -> (Broker, Receiver<Notice>) {
    LazyLock::force(&CA);
    let broker = Broker::new(Authority::generate().unwrap());
    let token = Secret::new("TOKEN", ["api.test", "*.cdn.test"]).unwrap();
    broker.declare(&[token, Secret::new("OTHER", ["other.test"]).unwrap()]);
    broker.set_value("TOKEN", Some(VALUE)).unwrap();
    broker.set_value("OTHER", Some("another-value")).unwrap();
    let (tell, notices) = mpsc::channel();
    broker.on_notice(move |notice| drop(tell.send(notice)));
    (broker, notices)
}

pub struct Bed {
    pub broker: Broker,
    pub guest: Guest,
    pub folder: TempDir,
    pub lab: Lab,
    notices: Receiver<Notice>,
}

impl Bed {
    /// The broker is handed every name, so that it alone decides what to read.
    pub fn new() -> Self {
        let (broker, notices) = broker();
        let lab = NAMES.iter().fold(Lab::enter(), |lab, name| {
            lab.name(name);
            lab
        });
        let mut layer = Layer::default();
        layer.allow("*.test".parse().unwrap());
        let policy = Policy::new([layer]);
        let resolver = Arc::new(SystemResolver);
        let stack = Stack::with_upstream(policy, resolver, Proxies::default()).unwrap();
        let served = broker.clone();
        let rules = ["*.test".parse().unwrap()];
        stack.control().intercept(rules, move |it| served.serve(&it.host, it.guest, it.server));
        let folder = tempfile::tempdir().unwrap();
        let bed = Self { broker, guest: Guest::attach(stack), folder, lab, notices };
        std::fs::write(bed.trusted(), bed.broker.certificate().unwrap()).unwrap();
        bed
    }

    /// The one authority that the guest trusts.
    pub fn trusted(&self) -> PathBuf {
        self.folder.path().join("ca.pem")
    }

    pub fn serve(&self, answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> HttpsServer {
        HttpsServer::start(self.lab.listen(443), &CA, NAMES, answer)
    }

    pub fn serve_ok(&self) -> HttpsServer {
        self.serve(|_| Reply::new(200, "ok"))
    }

    /// Reads one request's head, sends `reply`, and closes without `close_notify`.
    pub fn serve_bytes(&self, reply: &'static str) -> Server {
        let config = Arc::new(CA.server_config(NAMES));
        Server::start(self.lab.listen(443), move |stream: TcpStream| {
            let connection = ServerConnection::new(Arc::clone(&config)).unwrap();
            let mut tls = StreamOwned::new(connection, stream);
            let mut head = Vec::new();
            while !head.ends_with(b"\r\n\r\n") && (&mut tls).take(1).read_to_end(&mut head)? > 0 {}
            tls.write_all(reply.as_bytes()).and_then(|()| tls.flush())
        })
    }

    /// A shell in the guest, with the placeholders and the trust that a sandbox would give it.
    pub fn shell(&self, script: &str) -> Command {
        let mut shell = self.guest.machine().command("timeout");
        shell.args(["30", "sh", "-ec", script]).current_dir(&self.folder);
        for variable in ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"]
        {
            shell.env(variable, self.trusted());
        }
        shell.envs(["TOKEN", "OTHER"].map(|name| (name, self.broker.placeholder(name))));
        shell
    }

    /// What a script that must succeed prints.
    pub fn run(&self, script: &str) -> String {
        let output = self.shell(script).output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|o| String::from_utf8(o).unwrap());
        assert!(output.status.success(), "{script}\n{}\n{out}{err}", output.status);
        out
    }

    /// The body, then the status.
    pub fn curl(&self, args: &str) -> String {
        self.run(&format!("curl -qsS -w %{{http_code}} {args}"))
    }

    /// Those since the last call.
    pub fn problems(&self) -> Vec<Problem> {
        self.notices.try_iter().map(|notice| notice.problem).collect()
    }

    pub fn next_problem(&self) -> Problem {
        self.notices.recv_timeout(TIMEOUT).unwrap().problem
    }
}

pub fn last(server: &HttpsServer) -> Request {
    server.requests().pop().expect("a request")
}
