//! From Debian's docker-registry to a running guest.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::{fs, thread};

use serde_json::json;

use crate::fixture::{Outcome, Project, assert_contains, busybox, program};
use crate::images::run;

const LOADER: &str = "lib/ld-musl-x86_64.so.1";
/// musl reads the account files, and asks the resolver, in its own way.
const PROBE: &str = r#"
#include <netdb.h>
#include <pwd.h>
#include <stdio.h>
#include <unistd.h>
int main(void) {
    struct addrinfo *found;
    printf("%s %d\n", getpwuid(getuid())->pw_name, getaddrinfo("any.test", 0, 0, &found));
}"#;

struct Registry(Child);

impl Registry {
    /// Returns its address too.
    fn start(project: &Project) -> (Self, String) {
        let config = project.outside().join("registry.yml");
        let storage = json!({ "filesystem": { "rootdirectory": project.outside().join("blobs") } });
        let settings =
            json!({ "version": "0.1", "storage": storage, "http": { "addr": "127.0.0.1:0" } });
        fs::write(&config, settings.to_string()).unwrap();
        let mut command = Command::new(program("docker-registry"));
        command.arg("serve").arg(config).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut registry = Self(command.spawn().unwrap());
        let mut log =
            BufReader::new(registry.0.stderr.take().unwrap()).lines().map_while(Result::ok);
        let port = log.find_map(|line| {
            line.split_once("listening on 127.0.0.1:")?.1.split('"').next()?.parse::<u16>().ok()
        });
        thread::spawn(|| log.count());
        (registry, format!("127.0.0.1:{}", port.expect("docker-registry did not start")))
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn a_pulled_image_with_musl_no_bash_and_a_user_at_our_uid_boots_and_then_boots_offline() {
    let project = Project::new();
    let outside = project.outside();
    fs::write(outside.join("probe.c"), PROBE).unwrap();
    Command::new(program("musl-gcc"))
        .args(["-o", "probe", "probe.c"])
        .current_dir(outside)
        .succeeds();
    let layer = [
        ("bin/probe", &fs::read(outside.join("probe")).unwrap()[..]),
        (LOADER, &fs::read(format!("/{LOADER}")).unwrap()),
        ("etc/passwd", b"root:x:0:0::/root:/bin/sh\nnode:x:1000:1000::/:/bin/sh\n"),
    ];
    busybox().layer(layer).unwrap().save_as_docker_tar(&outside.join("image.tar")).unwrap();
    let (registry, address) = Registry::start(&project);
    let name = format!("{address}/team/app:v1");
    Command::new(program("skopeo"))
        .args(["--insecure-policy", "copy", "--dest-tls-verify=false", "docker-archive:image.tar"])
        .arg(format!("docker://{name}"))
        .current_dir(outside)
        .succeeds();

    let script = "echo $(probe) $(sudo probe) $SHELL $(id -u) $(id -u node)";
    let expected = "agent 0 root 0 /bin/sh 1000 1000";
    assert_eq!(run(&project, &name, script).succeeds(), expected);
    let pull = || project.with_own_cache(&["image", "pull", &name, "--json"]);
    assert_contains(&pull().succeeds(), r#""changed": false"#);
    assert_contains(
        &project.with_own_cache(&["image", "gc", "--layers"]).succeeds(),
        "2 downloaded",
    );

    drop(registry);
    project.clawk(&["destroy"]).succeeds();
    assert_eq!(run(&project, &name, script).succeeds(), expected);
}
