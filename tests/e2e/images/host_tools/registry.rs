//! From Debian's docker-registry to a running guest.

use std::fs;
use std::process::Command;

use crate::fixture::{Outcome, Project, Registry, assert_contains, busybox, program};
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
    let (registry, name) = Registry::holding(&project, &busybox().layer(layer).unwrap());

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
