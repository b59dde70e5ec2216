//! The default image, made in a VM as on a Mac. Scripts stand in for apt and mmdebstrap.

use std::fs;

use clawk_lab::Lab;

use crate::fixture::{Outcome, Project, assert_contains, busybox};

const APT: &[u8] = br#"#!/bin/sh
case "$*" in
    *no-release-info*) echo http://mirror.test/debian/ ;;
    indextargets*) echo Debian http://mirror.test/debian/ ;;
    update*) busybox wget -qO /fetched http://mirror.test/ && ! busybox wget http://other.test/ ;;
esac"#;
const MMDEBSTRAP: &[u8] = br#"#!/bin/sh
[ -s /fetched ] || { echo E: the mirror is empty >&2; exit 25; }
mkdir /made; echo "$(id -u) $(cat /fetched) $*" >/made/by
exec busybox tar -C / -c bin made"#;

#[test]
fn the_default_image_is_what_mmdebstrap_makes_in_a_vm_that_reaches_only_its_mirror() {
    let lab = Lab::enter();
    let mut project = Project::new();
    lab.name("mirror.test").name("other.test");
    let tools = busybox().layer([("usr/bin/apt-get", APT), ("usr/bin/mmdebstrap", MMDEBSTRAP)]);
    let base = project.outside().join("base.tar");
    tools.unwrap().save_as_docker_tar(&base).unwrap();
    project.env.push(("CLAWK_BASE_IMAGE", base.into()));
    let cache = project.borrow_cache_without("refs");
    // What the test makes must not reach the shared cache.
    for shelf in ["images", "locks", "registries", "templates"].map(|name| cache.join(name)) {
        let _ = fs::remove_file(shelf);
    }
    let shared = clawk_vmm::Cache::from_env().unwrap().path().join("refs/kernels");
    fs::create_dir(cache.join("refs")).unwrap();
    std::os::unix::fs::symlink(shared, cache.join("refs/kernels")).unwrap();

    let empty = lab.serve_http(80, "");
    let error = project.clawk(&["image", "pull", "default"]).fails_with(1);
    assert_contains(&error, "mmdebstrap failed (exit status: 25):\nE: the mirror is empty");
    drop(empty);

    let mirror = lab.serve_http(80, "packages");
    project.clawk(&["image", "pull", "default"]).succeeds();
    assert_eq!(mirror.connections(), 1);
    let made = project.sh("cat /made/by; [ ! -e /fetched ]");
    assert!(made.starts_with("0 packages --mode=root"), "{made}");
    assert_contains(&made, "ripgrep");
    assert_contains(&made, "] http://mirror.test/debian/ trixie main");
}
