//! clawk run by users who are not root.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::fixture::{Outcome, Project, busybox, fast_kernel, is_slow_bed, program};

#[test]
fn files_made_by_the_guests_user_and_by_its_root_belong_to_the_host_user() {
    // Whoever may use KVM is in its group.
    let gid = fs::metadata("/dev/kvm").map_or(100, |device| device.gid());
    for uid in [501, 1000, 1001].into_iter().take(if is_slow_bed() { 1 } else { 3 }) {
        let project = Project::new();
        let outside = project.outside();
        busybox().save_as_docker_tar(&outside.join("image.tar")).unwrap();
        // Root's own folders are closed to others.
        fs::copy(program("clawk"), outside.join("clawk")).unwrap();
        fs::copy(fast_kernel(), outside.join("vmlinux")).unwrap();
        Command::new("chown").args(["-R", &uid.to_string()]).arg(outside).succeeds();

        let script = "id -u; touch by-user; sudo mkdir by-root; sudo touch by-root/file; echo more >> by-root/file";
        let template = project.with_own_cache(&[
            "run",
            "--image",
            "../image.tar",
            "--kernel",
            "../vmlinux",
            "--",
            "sh",
            "-ec",
            script,
        ]);
        let mut command = Command::new("env");
        command
            .arg(outside.join("clawk"))
            .args(template.get_args())
            .current_dir(&project.repo)
            .uid(uid)
            .gid(gid);
        command.envs(template.get_envs().filter_map(|(name, value)| Some((name, value?))));
        assert_eq!(command.succeeds(), uid.to_string());
        for path in ["by-user", "by-root", "by-root/file"] {
            assert_eq!(fs::metadata(project.repo.join(path)).unwrap().uid(), uid, "{path}");
        }
    }
}

#[test]
fn another_user_of_the_guest_keeps_its_data_on_the_share() {
    let project = Project::new();
    project.sh("mkdir pg; sudo chown nobody pg; sudo chmod 700 pg; sudo -u nobody touch pg/f");
    project.clawk(&["down"]).succeeds();
    assert_eq!(project.sh("sudo -u nobody stat -c %U pg pg/f"), "nobody\nnobody");
    let owner = |path: &str| fs::metadata(project.repo.join(path)).unwrap().uid();
    assert_eq!([owner("pg"), owner("pg/f")], [owner("."); 2]);
}

#[test]
fn an_isolated_copy_names_the_folder_that_it_cannot_read() {
    let project = Project::new();
    let outside = project.outside();
    busybox().save_as_docker_tar(&outside.join("image.tar")).unwrap();
    fs::copy(program("clawk"), outside.join("clawk")).unwrap();
    fs::copy(fast_kernel(), outside.join("vmlinux")).unwrap();
    Command::new("chown").args(["-R", "1001"]).arg(outside).succeeds();
    Command::new("mkdir").args(["-m", "700"]).arg(project.repo.join("pgdata")).succeeds();

    let up = ["up", "--isolated", "--image", "../image.tar", "--kernel", "../vmlinux"];
    let mut command = project.command_of(outside.join("clawk"), &up);
    command.env("CLAWK_CACHE", outside.join("cache")).uid(1001);
    let said =
        command.gid(fs::metadata("/dev/kvm").map_or(100, |device| device.gid())).fails_with(1);
    assert!(said.contains("repo/pgdata") && said.contains("`hide`"), "{said}");
}
