//! `scripts/package`, and the clawk that its packages install.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::fixture::{Outcome, Project, assert_contains, busybox, program};

const USER: u32 = 1001;

#[test]
fn both_packages_run_a_guest_on_their_own_kernel_for_an_ordinary_user() {
    let project = Project::new();
    let outside = project.outside();
    let sh =
        |script: &str| Command::new("bash").args(["-ec", script]).current_dir(outside).succeeds();
    Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/package"))
        .arg(outside)
        .env("CLAWK_BINARY", program("clawk"))
        .env("DPKG_DEB_COMPRESSOR_TYPE", "none")
        .succeeds();
    busybox().save_as_docker_tar(&outside.join("image.tar")).unwrap();
    sh(&format!(
        "dpkg-deb -x clawk_*.deb deb; mkdir tarball; tar -C tarball --strip-components=1 -xf *.tar.gz
         mkdir home cache; chown -R {USER} home cache repo"
    ));
    assert_contains(&sh("dpkg-deb -f clawk_*.deb Depends"), "libc6 (>= 2.");

    for prefix in ["deb/usr", "tarball"] {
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
        let release = Command::new(link)
            .args(["run", "--rm", "--image", "../image.tar", "--", "busybox", "uname", "-r"])
            .envs([("CLAWK_HOME", &project.home), ("CLAWK_CACHE", &outside.join("cache"))])
            .current_dir(&project.repo)
            .uid(USER)
            // Whoever may use KVM is in its group.
            .gid(fs::metadata("/dev/kvm").map_or(100, |device| device.gid()))
            .succeeds();
        assert!(release.ends_with("-clawk"), "{release}");
        assert!(!outside.join("cache/kernels").exists());
        sh("rm -r home/kernels");
    }
}
