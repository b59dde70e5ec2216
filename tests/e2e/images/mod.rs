//! `--image`, with images that have none of the default's comforts, and the commands that maintain the cache.

mod debug;
mod host_tools;
mod installer;
mod maintenance;

use std::fs;
use std::process::Command;

use crate::fixture::{Outcome, Project, assert_contains, busybox, fast_kernel};

fn run(project: &Project, image: &str, script: &str) -> Command {
    let mut command = project.with_own_cache(&["run", "--image", image, "--kernel"]);
    command.arg(fast_kernel()).args(["shell", "--", "-c", script]);
    command
}

#[test]
fn docker_tars_oci_folders_and_oci_archives_boot() {
    let project = Project::new();
    let lower = [
        ("data/gone", &b""[..]),
        ("data/kept", b""),
        ("etc/passwd", b"root:x:0:0::/root:/bin/sh\nnode:x:1000:1000::/:/bin/sh\n"),
    ];
    let image = busybox()
        .layer(lower)
        .unwrap()
        .layer([("data/.wh.gone", &b""[..])])
        .unwrap()
        .env("FROM_IMAGE=yes");
    image.save_as_docker_tar(&project.outside().join("docker.tar")).unwrap();
    image.save_as_oci_folder(&project.outside().join("oci")).unwrap();
    Command::new("tar")
        .args(["-C", "oci", "-cf", "oci.tar", "."])
        .current_dir(project.outside())
        .succeeds();

    for form in ["../docker.tar", "../oci", "../oci.tar"] {
        let output =
            run(&project, form, "echo $FROM_IMAGE $SHELL $(id -un) $(sudo id -u) $(ls /data)")
                .succeeds();
        assert_eq!(output, "yes /bin/sh agent 0 kept", "{form}");
        project.clawk(&["destroy"]).succeeds();
    }
}

#[test]
fn a_sandbox_needs_neither_the_cache_nor_its_images_source() {
    let project = Project::new();
    busybox().save_as_docker_tar(&project.outside().join("a.tar")).unwrap();
    busybox().env("B=1").save_as_docker_tar(&project.outside().join("b.tar")).unwrap();
    run(&project, "../a.tar", "echo kept > ~/note").succeeds();
    assert_contains(&run(&project, "../b.tar", "true").fails_with(125), "clawk destroy repo");

    project.clawk(&["down"]).succeeds();
    fs::remove_dir_all(project.outside().join("cache")).unwrap();
    fs::remove_file(project.outside().join("a.tar")).unwrap();
    assert_eq!(
        project.with_own_cache(&["run", "--", "cat", "/home/agent/note"]).succeeds(),
        "kept"
    );
}

#[test]
fn a_file_that_is_no_image_is_refused_and_nothing_is_created() {
    let project = Project::new();
    fs::write(project.outside().join("junk.tar"), "junk").unwrap();
    assert_contains(&run(&project, "../junk.tar", "true").fails_with(125), "junk.tar");
    assert!(project.sandboxes().is_empty());
}
