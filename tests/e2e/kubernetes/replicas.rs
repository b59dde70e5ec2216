//! `clawk serve`, as the shipped manifests run it.

use std::fs;
use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use clawk_lab::{Server, TestCa};
use serde_json::Value;

use super::namespace::{Namespace, create, kubectl};
use crate::fixture::{Outcome, assert_contains, eventually, program, tool};

const TOKEN: &str = "a-token-for-both-replicas";

/// The addresses of the two, once they are ready.
fn replicas() -> Vec<String> {
    let mut addresses = Vec::new();
    eventually("two replicas are ready", || {
        let pods: Value = kubectl("-n clawk-server get pods -o json").succeeds().parse().unwrap();
        let all = pods["items"].as_array().unwrap().iter().map(|pod| &pod["status"]);
        let ready = all.filter(|it| it["containerStatuses"][0]["ready"] == true);
        addresses = ready.map(|it| format!("{}:8443", it["podIP"].as_str().unwrap())).collect();
        addresses.len() == 2
    });
    addresses
}

/// Hands each connection to the next replica.
fn balance(listener: TcpListener, replicas: Arc<Mutex<Vec<String>>>) -> Server {
    let turn = AtomicUsize::new(0);
    Server::start(listener, move |client| {
        let address = replicas.lock().unwrap()[turn.fetch_add(1, Ordering::SeqCst) % 2].clone();
        let replica = TcpStream::connect(address)?;
        let pass = |mut from: &TcpStream, mut to: &TcpStream| {
            (to.set_nodelay(true), io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write))
        };
        thread::scope(|scope| {
            scope.spawn(|| pass(&client, &replica));
            scope.spawn(|| pass(&replica, &client));
        });
        Ok(())
    })
}

#[test]
fn two_replicas_serve_both_apis_and_keep_no_state() {
    let namespace = Namespace::new("clawk");
    let project = &namespace.project;
    namespace.configure("cpuRequest", "5%");
    let image = fs::read_to_string(std::env::var("CLAWK_CLUSTER").unwrap() + "/image").unwrap();
    let manifests = include_str!("../../../packaging/kubernetes/server.yaml");
    create(
        &manifests.replace("registry.example.com/clawk:VERSION", &image).replace("4GiB", "1GiB"),
    );
    let ca = TestCa::generate();
    let [key, certificate] = ca.issue_pem(&["localhost"]);
    project.write("../key.pem", &key);
    project.write("../cert.pem", &certificate);
    let secret = |line: &str| {
        kubectl(&format!("-n clawk-server create secret {line}"))
            .current_dir(project.outside())
            .succeeds()
    };
    secret("tls clawk-tls --cert cert.pem --key key.pem");
    secret(&format!("generic clawk-token --from-literal token={TOKEN}"));

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://localhost:{}", listener.local_addr().unwrap().port());
    let addresses = Arc::new(Mutex::new(replicas()));
    let _balancer = balance(listener, addresses.clone());
    let api = |path: &str, args: &[&str]| {
        let mut curl =
            project.command_of("curl", &["-qsS", "--fail-with-body", "--oauth2-bearer", TOKEN]);
        curl.arg("--cacert").arg(ca.path()).arg(format!("{url}/v1/{path}")).args(args).succeeds()
    };
    project.write("../sdk.py", include_str!("../server/host_tools/e2b/sdk.py"));
    let python = |args: &[&str]| {
        let mut python = project.command_of(tool("e2b/bin/python"), &["../sdk.py"]);
        python.envs([("E2B_API_URL", &url), ("E2B_SANDBOX_URL", &url)]);
        python.envs([("E2B_API_KEY", TOKEN), ("CLAWK_ON", "far")]);
        python.env("CLAWK", program("clawk")).env("SSL_CERT_FILE", ca.path()).args(args).succeeds()
    };

    api("sandboxes", &["--json", r#"{"name": "plain"}"#]);
    api("sandboxes/plain/files?path=note", &["-X", "PUT", "-d", "written"]);
    let id = python(&["leave"]);
    assert!(!kubectl("-n clawk-server logs deployment/clawk").succeeds().contains(TOKEN));
    kubectl("-n clawk-server delete pods --all").succeeds();
    *addresses.lock().unwrap() = replicas();
    for _each_replica in 0..2 {
        assert_contains(
            &api("sandboxes/plain/exec", &["--json", r#"{"command": ["cat", "note"]}"#]),
            "written",
        );
    }
    assert_contains(&project.clawk(&["--on=far", "list"]).succeeds(), "plain");
    api("sandboxes/plain", &["-X", "DELETE"]);
    python(&["come_back", &id]);
    python(&["inside"]);
    python(&["lifecycle"]);
    eventually("no object is left", || namespace.objects().is_empty());
}
