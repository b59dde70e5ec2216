//! `scripts/release`, and the clawk that its packages and its install script install.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::served::Served;
use crate::fixture::{Outcome, Project, Pty, assert_contains, busybox, program};

const USER: u32 = 1001;

#[test]
fn a_release_installs_and_runs_a_guest_for_an_ordinary_user_with_nothing_else_fetched() {
    let project = Project::new();
    let outside = project.outside();
    let sh =
        |script: &str| Command::new("bash").args(["-ec", script]).current_dir(outside).succeeds();
    let release = |args: &[&str]| {
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/release"))
            .args(args)
            .current_dir(outside)
            .env("CLAWK_BINARY", program("clawk"))
            // The cluster's tests make the OCI image.
            .env("CLAWK_PACKAGES", "tarball deb")
            .envs([("DPKG_DEB_COMPRESSOR_TYPE", "none"), ("CLAWK_GZIP_LEVEL", "1")])
            .succeeds()
    };
    release(&["linux", "release"]);
    let server = Served::start(outside.join("release"));
    release(&["finish", "release", &server.address]);
    busybox().save_as_docker_tar(&outside.join("image.tar")).unwrap();
    sh(&format!(
        "dpkg-deb -x release/clawk_*.deb deb; mkdir home cache me; chown -R {USER} home cache repo me"
    ));
    assert_contains(&sh("dpkg-deb -f release/clawk_*.deb Depends"), "libc6 (>= 2.");

    let as_user = |program: &Path, args: &[&str]| {
        let mut command = project.command_of(program, args);
        command.envs([("CLAWK_CACHE", outside.join("cache")), ("HOME", outside.join("me"))]);
        // Whoever may use KVM is in its group.
        command.uid(USER).gid(fs::metadata("/dev/kvm").map_or(100, |device| device.gid()));
        command
    };
    let install = |args: &[&str]| {
        let mut command = as_user("sh".as_ref(), &["../release/install.sh"]);
        command.args(args);
        command
    };
    let mut pty = Pty::new(24, 80);
    let piped = "cat ../release/install.sh | sh -s run --rm shell";
    let mut shell = pty.spawn(as_user("sh".as_ref(), &["-c", piped]));
    pty.expect("agent@");
    pty.press("exit 5\r");
    assert_eq!(shell.wait().unwrap().code(), Some(5));
    assert!(!outside.join("cache/images").exists());

    let elsewhere = install(&[]).env("CLAWK_RELEASE_URL", "http://other.test").fails_with(1);
    assert_contains(&elsewhere, "must start with https://");
    sh("echo >>$(echo release/clawk-*-linux-*.tar.gz)");
    assert_contains(&install(&[]).fails_with(1), "does not match its checksum");
    assert_eq!(sh("ls -A me/.local/opt"), "clawk");

    for prefix in ["deb/usr", "me/.local/opt/clawk"] {
        let read = |path: &str| sh(&format!("zcat -f {prefix}/share/{path}"));
        assert_contains(&read("doc/clawk/kernel/COPYING"), "GNU GENERAL PUBLIC LICENSE");
        assert_contains(&read("doc/clawk/kernel/SOURCE"), "sha256:");
        assert_contains(&read("doc/clawk/kernel/config"), "CONFIG_VIRTIO_FS=y");
        let notices = read("doc/clawk/THIRD-PARTY");
        for part in ["\nglibc 2.", "\nsmoltcp v", "\nvt100 v"] {
            assert!(notices.contains(part), "{part}");
        }
        assert_contains(&read("man/man1/clawk-image-gc.1.gz"), r"\-\-dry\-run");
        assert_contains(&read("man/man1/clawk.1.gz"), ".SH EXAMPLES");
        assert_contains(&read("zsh/*/_clawk"), "#compdef clawk");
        assert_contains(&read("fish/*/clawk.fish"), "complete -c clawk");
        let completed = sh(&format!(
            ". {prefix}/share/bash-completion/completions/clawk; set +e
             COMP_WORDS=(clawk system pr) COMP_CWORD=2; _clawk clawk pr system; echo $COMPREPLY"
        ));
        assert_eq!(completed, "prune");

        let link = outside.join(prefix.replace('/', "-") + "-link");
        symlink(outside.join(prefix).join("bin/clawk"), &link).unwrap();
        let uname = ["run", "--rm", "--image", "../image.tar", "--", "busybox", "uname", "-r"];
        let release = as_user(&link, &uname).succeeds();
        assert!(release.ends_with("-clawk"), "{release}");
        assert!(!outside.join("cache/kernels").exists());
        sh("rm -r home/kernels");
    }
}
