//! Against Debian's docker-registry.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::{fs, thread};

use clawk_image::{Error, ImageRef, Maintenance};
use serde_json::{Value, json};

use super::{LOGIN, pull_as, tokens};
use crate::fixture::*;
use crate::server::serve;
use crate::{child, disk};

/// bcrypt of `secret`.
const HTPASSWD: &str = "user:$2b$04$abcdefghijklmnopqrstuu2r9OfJnfCsdneAXAGHnS4UpFFP8WIrW";

struct Registry {
    process: Child,
    address: String,
}

impl Registry {
    fn start(bench: &Bench, tls: Value, auth: Value) -> Self {
        let config = json!({
            "version": "0.1",
            "log": {"accesslog": {"disabled": true}},
            "storage": {"filesystem": {"rootdirectory": bench.path("registry")}},
            "http": {"addr": "127.0.0.1:0", "tls": tls},
            "auth": auth,
        });
        fs::write(bench.path("registry.yml"), config.to_string()).unwrap();
        let mut command = program("docker-registry", "docker-registry");
        command.arg("serve").arg(bench.path("registry.yml")).stderr(Stdio::piped());
        let mut registry = Self { process: command.spawn().unwrap(), address: String::new() };
        let mut log = BufReader::new(registry.process.stderr.take().unwrap()).lines();
        let address = log.by_ref().map_while(Result::ok).find_map(|line| {
            Some(line.split_once("listening on ")?.1.split(['"', ',']).next()?.to_owned())
        });
        registry.address = address.expect("docker-registry did not start");
        thread::spawn(|| log.count());
        registry
    }

    fn open(bench: &Bench) -> Self {
        Self::start(bench, json!({}), json!({}))
    }

    /// Pushes the bench's `latest`, and returns its name.
    fn push(&self, bench: &Bench, name: &str, options: &[&str]) -> String {
        let name = format!("{}/{name}", self.address);
        let options = [&["--all", "--dest-tls-verify=false"], options].concat();
        skopeo_copy(&options, &bench.transport(), &format!("docker://{name}"));
        name
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Makes `key.pem` and `cert.pem`.
fn certify(bench: &Bench) {
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
                   -keyout key.pem -out cert.pem -addext basicConstraints=CA:FALSE \
                   -addext subjectAltName=DNS:registry.test,IP:127.0.0.1";
    run(program("openssl", "openssl").current_dir(bench.path("")).args(request.split_whitespace()));
}

fn layers(top: &str) -> [Tar; 2] {
    let base = Tar::default().folder("d").file("d/big", noise(300_000)).file("gone", "");
    [base, Tar::default().file(".wh.gone", "").hard_link(top, "d/big")]
}

#[test]
fn a_pulled_image_matches_umoci_and_then_works_offline() {
    let bench = Bench::with(&layers("top"));
    let registry = Registry::open(&bench);
    let name: ImageRef = registry.push(&bench, "team/app", &["--format=v2s2"]).parse().unwrap();
    let tasks = Arc::new(Tasks::default());
    let image = bench.cache().with_progress(tasks.clone()).image(&name).unwrap();
    assert_eq!(disk::list(&image), disk::list_with_umoci(&bench.path("oci")));
    assert!(tasks.0.lock().unwrap().iter().all(|(_, total, done)| total.unwrap_or(0) == *done));

    drop(registry);
    assert_fails(Maintenance(&bench.cache()).update_image(&name), "refused");
    assert_eq!(bench.cache().image(&format!("{name}:latest").parse().unwrap()).unwrap(), image);
}

#[test]
fn a_moved_tag_is_followed_on_request_and_a_digest_stays() {
    let bench = Bench::new();
    let registry = Registry::open(&bench);
    let cache = bench.cache();
    let publish = |top| {
        let builds = [bench.image("s390x", &[], gzip), bench.image(ARCH, &layers(top), gzip)];
        let index = bench.index(&builds);
        bench.tag(&[("latest", index.clone())]);
        (registry.push(&bench, "app:v1", &[]), index["digest"].as_str().unwrap().to_owned())
    };
    let (name, digest) = publish("old");
    let tag: ImageRef = name.parse().unwrap();
    let old = cache.image(&tag).unwrap();
    publish("new");
    assert_eq!(cache.image(&tag).unwrap(), old);

    let new = Maintenance(&cache).update_image(&tag).unwrap();
    assert_eq!(disk::paths(&new), ["d", "d/big", "new"]);
    assert_eq!(cache.image(&tag).unwrap(), new);
    assert_eq!(cache.image(&format!("{name}@{digest}").parse().unwrap()).unwrap(), old);
    assert_fails(cache.image(&format!("{name}x").parse().unwrap()), "check the name and tag");
    assert_eq!(Maintenance(&cache).layers().unwrap().len(), 3);
    Maintenance(&cache).remove_layers().unwrap();
    assert!(Maintenance(&cache).layers().unwrap().is_empty());
}

#[test]
fn a_layer_that_rotted_in_the_registry_is_refused_and_not_kept() {
    let layer = Tar::default().file("f", noise(1000));
    let bench = Bench::with(std::slice::from_ref(&layer));
    let registry = Registry::open(&bench);
    let name = registry.push(&bench, "app", &[]).parse().unwrap();
    let mut blob = gzip(&layer.finish());
    let hex = &sha256(&blob)[7..];
    blob[500] ^= 1;
    let stored = format!("registry/docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]);
    fs::write(bench.path(stored), blob).unwrap();
    assert!(matches!(bench.cache().image(&name), Err(Error::DigestMismatch { .. })));
    assert!(Maintenance(&bench.cache()).layers().unwrap().is_empty());
}

#[test]
fn a_private_pull_works_with_a_stored_login_or_only_a_credential_helper() {
    let bench = Bench::with(&layers("top"));
    fs::write(bench.path("htpasswd"), HTPASSWD).unwrap();
    let auth = json!({"htpasswd": {"realm": "test", "path": bench.path("htpasswd")}});
    let registry = Registry::start(&bench, json!({}), auth);
    let name = registry.push(&bench, "app", &["--dest-creds=user:secret"]);
    let host = &registry.address;
    let pull = |config, secret| {
        let _ = fs::remove_dir_all(bench.path("cache"));
        let reply = format!(r#"{{"Username":"user","Secret":"{secret}"}}"#);
        child::fetch(&mut pull_as(&bench, &name, &config, &reply))
    };
    assert_fails(pull(json!({}), ""), &format!("run `docker login {host}`"));
    assert_fails(pull(json!({"credsStore": "test"}), "wrong"), "login was not enough");
    assert_fails(pull(json!({"credsStore": "gone"}), ""), "docker-credential-gone failed");
    assert_fails(pull(json!({"auths": {"other.test": {"auth": LOGIN}}}), ""), "no login");
    pull(json!({"credsStore": "test"}), "secret").unwrap();
    pull(json!({"credsStore": "gone", "credHelpers": {host: "test"}}), "secret").unwrap();
    pull(json!({"auths": {format!("https://{host}/v1/"): {"auth": LOGIN}}}), "").unwrap();
}

#[test]
fn signed_tokens_open_a_public_repository_to_all_and_a_private_one_to_a_login() {
    let bench = Bench::with(&layers("top"));
    certify(&bench);
    let registry = Registry::start(&bench, json!({}), tokens::start(&bench));
    let push = |name| registry.push(&bench, name, &["--dest-creds=user:secret"]);
    let public = push("public/app");
    let private = push("private/app");
    let pull = |name, config, secret| {
        let reply = json!({"Username": "user", "Secret": secret}).to_string();
        child::fetch(&mut pull_as(&bench, name, &config, &reply))
    };
    assert_fails(pull(&private, json!({}), ""), "no login is stored");
    assert_fails(pull(&private, json!({"credsStore": "test"}), "wrong"), "login was not enough");
    pull(&private, json!({"credsStore": "test"}), "secret").unwrap();
    fs::remove_dir_all(bench.path("cache")).unwrap();
    pull(&public, json!({}), "").unwrap();
}

#[test]
fn zstd_layers_from_a_registry_give_the_same_tree() {
    let bench = Bench::with(&layers("top"));
    let registry = Registry::open(&bench);
    let name = registry.push(&bench, "app", &["--dest-compress-format=zstd"]);
    let image = bench.cache().image(&name.parse().unwrap()).unwrap();
    assert_eq!(disk::list(&image), disk::list_with_umoci(&bench.path("oci")));
    let layers = Maintenance(&bench.cache()).layers().unwrap().into_iter();
    let magic: Vec<_> = layers.map(|layer| fs::read(layer).unwrap()[..4].to_vec()).collect();
    assert_eq!(magic, [b"\x28\xb5\x2f\xfd"; 2]);
}

#[test]
fn a_remote_registry_is_reached_through_the_proxy_and_must_be_trusted() {
    let bench = Bench::with(&layers("top"));
    certify(&bench);
    let tls = json!({"certificate": bench.path("cert.pem"), "key": bench.path("key.pem")});
    let registry = Registry::start(&bench, tls, json!({}));
    let local_name = registry.push(&bench, "app", &[]);

    let upstream = registry.address.clone();
    let proxy = serve(move |request| {
        assert_eq!(request.target, "registry.test:443");
        let client = request.stream;
        let server = TcpStream::connect(&upstream).unwrap();
        (&client).write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &server, &mut &client));
            let _ = io::copy(&mut &client, &mut &server);
        });
    });
    for name in ["registry.test/app", &local_name] {
        let mut command = child::command(&bench, name);
        command.env("HTTPS_PROXY", format!("http://{proxy}"));
        assert_fails(child::fetch(&mut command), "certificate");
        child::fetch(command.env("SSL_CERT_FILE", bench.path("cert.pem"))).unwrap();
    }
}
