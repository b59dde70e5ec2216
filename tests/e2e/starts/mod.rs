//! Warm starts, and the command that travels with a start.

mod host_tools;
mod standby;

use std::env;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::process::Signal;

use crate::fixture::{Outcome, Project, assert_contains, eventually, is_alive, signal, text};

fn files_in(folder: &Path, extension: Option<&str>) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension() == extension.map(OsStr::new)).collect()
}

#[test]
fn clones_of_a_template_have_identities_of_their_own() {
    let mut project = Project::new();
    let templates = project.borrow_cache_without("templates").join("templates");
    let identity = "hostname; cat /etc/machine-id /proc/sys/kernel/random/boot_id; od -An -N16 -tx /dev/urandom; ls /tmp; touch /tmp/used";
    let mut seen = Vec::new();
    let mut start = |name: &str, flags: &[&str]| {
        let output = project
            .clawk(&["run", "--name", name])
            .args(flags)
            .args(["--", "sh", "-c", identity])
            .output()
            .unwrap();
        let lines: Vec<String> = text(&output.stdout).lines().map(String::from).collect();
        assert!(
            lines.len() == 4 && lines[0] == name && lines.iter().all(|line| !seen.contains(line)),
            "{output:?}"
        );
        seen.extend(lines);
        let start = project.json(&["status", name])["start"].as_str().unwrap().to_owned();
        project.clawk(&["destroy", name]).succeeds();
        start + text(&output.stderr).split_once("the template").map_or("", |_| " with a notice")
    };
    assert_eq!(
        [start("a", &[]), start("b", &[]), start("c", &[]), start("d", &["--cold"])],
        ["cold", "warm", "warm", "cold"]
    );

    project.wait_for_background_work();
    for template in files_in(&templates, None) {
        File::options()
            .write(true)
            .open(template)
            .unwrap()
            .write_all_at(b"damage", 20 << 20)
            .unwrap();
    }
    assert_eq!([start("e", &[]), start("f", &[])], ["cold with a notice", "warm"]);

    // Only KVM has use for them.
    project.wait_for_background_work();
    let hints = files_in(&templates, Some("pages"));
    assert_eq!(hints.len(), if env::var("CLAWK_PROVIDER").unwrap() == "kvm" { 2 } else { 0 });
    for hint in hints {
        let mut bytes = fs::read(&hint).unwrap();
        bytes.iter_mut().skip(9).step_by(7).for_each(|byte| *byte ^= 0x15);
        fs::write(hint, bytes).unwrap();
    }
    assert_eq!(start("g", &[]), "warm");
}

#[test]
fn a_used_disk_starts_warm_after_down_a_crash_and_a_rollback() {
    let project = Project::new();
    let mut boots = vec![project.sh("echo first >~/own; cat /proc/sys/kernel/random/boot_id")];
    project.clawk(&["checkpoint", "--tag", "first"]).succeeds();
    project.wait_for_background_work();
    let mut restart = |expected: &str| {
        let seen =
            project.sh("cat ~/own /proc/sys/kernel/random/boot_id; echo second >~/own; sync");
        let (own, boot) = seen.split_once('\n').unwrap();
        assert!(own == expected && !boots.iter().any(|earlier| earlier == boot), "{seen}");
        boots.push(boot.into());
        assert_eq!(project.json(&["status"])["start"], "warm");
    };
    project.clawk(&["down"]).succeeds();
    restart("first");

    let status = project.json(&["status"]);
    signal(status["pid"].as_u64().unwrap(), Signal::KILL);
    eventually("the daemon has gone", || !is_alive(status["keeper_pid"].as_u64().unwrap()));
    restart("second");

    project.clawk(&["rollback", "--to", "first"]).succeeds();
    restart("first");
}

#[test]
fn a_machine_id_outlasts_a_restart_and_a_rollback_to_the_creation_gives_another() {
    let project = Project::new();
    let first = project.sh("cat /etc/machine-id");
    project.clawk(&["down"]).succeeds();
    assert_eq!(project.sh("cat /etc/machine-id"), first);
    project.clawk(&["rollback", "--to", "1"]).succeeds();
    assert_eq!(project.sh("cat /etc/machine-id").trim().len(), 32);
}

#[test]
fn a_command_whose_start_was_interrupted_does_not_run() {
    let project = Project::new();
    let mut client = project.clawk(&["run", "--cold", "--", "touch", "ran"]).spawn().unwrap();
    let state = || project.sandboxes().pop().unwrap_or_default();
    eventually("its guest boots", || state()["pid"].is_u64());
    client.kill().and_then(|()| client.wait()).unwrap();
    assert!(state()["start"].is_null(), "the boot was over too soon");
    eventually("its guest is up", || state()["start"] == "cold");
    assert_eq!(project.sh("ls"), "");
}

#[test]
fn a_first_command_fails_as_any_other_and_never_runs_in_a_guest_that_is_not_set_up() {
    let project = Project::new();
    assert_contains(&project.clawk(&["run", "--", "nothing"]).fails_with(127), "not found");
    assert_eq!(project.json(&["status"])["vm_state"], "running");
    project.clawk(&["destroy"]).succeeds();

    fs::write(project.outside().join("file"), "text").unwrap();
    let modfile = format!("sandbox ( files ( {}/file /proc/file ) )", project.outside().display());
    fs::write(project.repo.join("clawk.mod"), modfile).unwrap();
    let error = project.clawk(&["run", "--yes", "--", "touch", "ran"]).fails_with(125);
    assert_contains(&error, "write /proc/file");
    assert!(!project.repo.join("ran").exists() && project.sandboxes().is_empty());
}
