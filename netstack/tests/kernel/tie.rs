//! A connection is tied to its name, for real TLS and HTTP clients.

use std::io::{self, ErrorKind, Read, Write};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use clawk_lab::{HOST_IP, Lab, Server};
use clawk_netstack::{Cause, Protocol};
use tempfile::TempDir;

use crate::bed::{self, Bed, assert_echoes, assert_reset, eventually};

/// OpenSSL's test server on port 443 of the test host.
pub struct TlsServer {
    process: Child,
    files: TempDir,
}

impl TlsServer {
    pub fn start(lab: &Lab) -> Self {
        let files = tempfile::tempdir().unwrap();
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=lab \
            -addext subjectAltName=DNS:good.test,DNS:evil.test,DNS:far.test -keyout key -out cert";
        let mut openssl = Command::new("openssl");
        let made = openssl.args(request.split_whitespace()).current_dir(&files).output();
        assert!(made.expect("run openssl (install openssl)").status.success());
        let mut server = lab.command("openssl");
        server.args("s_server -accept 443 -www -cert cert -key key".split(' ')).current_dir(&files);
        let process = server.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        eventually("openssl listens", || bed::connect((HOST_IP, 443).into()).is_ok());
        Self { process, files }
    }

    pub fn curl(&self, bed: &Bed, args: &str) -> Option<i32> {
        let cert = self.files.path().join("cert");
        bed.curl(&format!("--cacert {} {args}", cert.display())).status.code()
    }
}

impl Drop for TlsServer {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

#[test]
fn tls_works_only_when_the_name_and_the_address_are_both_the_allowed_ones() {
    let bed = Bed::new("good.test");
    let server = TlsServer::start(&bed.lab);
    assert_eq!(server.curl(&bed, "https://good.test/"), Some(0));

    for foreign in ["evil.test".to_owned(), HOST_IP.to_string()] {
        let args = format!("--connect-to ::{foreign}: https://good.test/");
        assert_eq!(server.curl(&bed, &args), Some(7));
        assert_eq!(bed.last_denial(), (foreign, 443, Protocol::Tcp, Cause::Unlisted));
    }
    assert_eq!(server.curl(&bed, "--connect-to ::good.test: https://evil.test/"), Some(35));
    assert_eq!(bed.last_denial(), ("evil.test".into(), 443, Protocol::Tcp, Cause::NameMismatch));
}

/// The first record that curl sends to `name`.
pub fn real_hello(bed: &Bed, name: &str) -> Vec<u8> {
    let listener = bed.lab.listen(4433);
    let mut curl = bed.lab.command("curl");
    curl.args(["-qsk", "--connect-to", &format!("::{HOST_IP}:4433"), &format!("https://{name}/")]);
    let mut curl = curl.spawn().unwrap();
    let mut stream = listener.accept().unwrap().0;
    let mut hello = vec![0; 5];
    stream.read_exact(&mut hello).unwrap();
    let len = u16::from_be_bytes([hello[3], hello[4]]);
    stream.take(len.into()).read_to_end(&mut hello).unwrap();
    curl.wait().unwrap();
    hello
}

#[test]
fn a_hello_split_over_segments_is_still_checked() {
    let bed = Bed::new("good.test");
    let listener = bed.lab.listen(443);
    for name in ["good.test", "evil.test"] {
        let hello = real_hello(&bed, name);
        let mut guest = bed.connect("good.test:443").unwrap();
        for piece in hello.chunks(37) {
            guest.write_all(piece).unwrap();
            thread::sleep(Duration::from_millis(2));
        }
        let mut seen = Vec::new();
        let outcome = listener.accept().unwrap().0.take(hello.len() as u64).read_to_end(&mut seen);
        if name == "good.test" {
            assert_eq!(seen, hello);
        } else {
            assert_eq!((outcome.unwrap_err().kind(), seen), (ErrorKind::ConnectionReset, vec![]));
            assert_reset(&guest);
        }
    }
}

#[test]
fn a_later_request_for_another_host_ends_the_connection() {
    let bed = Bed::new("good.test");
    let _server = Server::echo(bed.lab.listen(80));
    let mut guest = bed.connect("good.test:80").unwrap();
    let upload = "POST / HTTP/1.1\r\nHost: good.test\r\nContent-Length: 100000\r\n\r\n";
    assert_echoes(&guest, format!("{upload}{}", "x".repeat(100_000)).as_bytes());
    guest.write_all(b"GET / HTTP/1.1\r\nHost: evil.test\r\n\r\n").unwrap();
    assert_reset(&guest);
    assert_eq!(bed.last_denial(), ("evil.test".into(), 80, Protocol::Tcp, Cause::NameMismatch));
}

#[test]
fn a_server_that_speaks_first_does_not_wait_for_a_hello() {
    let bed = Bed::new("good.test");
    let _server = Server::start(bed.lab.listen(443), |mut stream| stream.write_all(b"SSH-2.0\r\n"));
    assert_eq!(io::read_to_string(bed.connect("good.test:443").unwrap()).unwrap(), "SSH-2.0\r\n");
}

#[test]
fn quic_to_a_name_is_refused_even_inside_an_open_flow() {
    let bed = Bed::new("good.test");
    let initial = [&[0xc3, 0, 0, 0, 1][..], &[0; 1200]].concat();
    for port in [443, 8443] {
        let server = bed.lab.bind_udp(port);
        let guest = bed.udp(&format!("good.test:{port}"));
        if port != 443 {
            guest.send(b"not QUIC").unwrap();
            assert_eq!(server.recv(&mut [0; 16]).unwrap(), 8);
        }
        guest.send(&initial).unwrap();
        assert_eq!(guest.recv(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionRefused);
        eventually("it is logged", || {
            bed.control.denials().iter().any(|d| (d.port, d.cause) == (port, Cause::Quic))
        });
        server.set_nonblocking(true).unwrap();
        assert_eq!(server.recv(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}
