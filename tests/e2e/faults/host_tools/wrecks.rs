//! Guests that wreck themselves, hosts that run out of room, and commands that race.

use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, io, thread};

use crate::faults::{CONVERSATION, assert_whole, with_work};
use crate::fixture::{Outcome, Project, assert_contains, eventually, text};

#[test]
fn a_guest_that_runs_out_of_memory_forks_without_end_or_deletes_itself_is_replaced() {
    let project = with_work(Project::new());
    project.script("exec tail /dev/zero").fails_with(137);
    assert_whole(&project);

    project.sh("(bomb() { bomb & bomb & touch /tmp/lit; wait; }; bomb) >/dev/null 2>&1 &
        until [ -e /tmp/lit ]; do sleep 0.1; done");
    project.clawk(&["destroy", "-f"]).succeeds();
    assert_whole(&project);

    // The workspace and the agents' state are mounts, and are left out here.
    project.sh("sudo rm -rf --no-preserve-root --one-file-system / 2>/dev/null; true");
    assert_contains(&project.script("true").fails_with(127), "sh");
    project.clawk(&["destroy", "-f"]).succeeds();
    assert_whole(&project);
}

#[test]
fn a_rollback_undoes_the_removal_of_everything() {
    let project = with_work(Project::new());
    project.clawk(&["checkpoint"]).succeeds();
    project.sh("sudo rm -rf ~/.claude/projects \"$PWD\" /etc /usr/bin 2>/dev/null; true");
    assert!(!project.repo.join("draft").exists());
    project.clawk(&["rollback"]).succeeds();
    assert_eq!(project.sh("cat committed draft"), "1\n2");
    // No checkpoint covers conversations, which a rollback must not take back.
    project.script(&format!("test -e {CONVERSATION}")).fails_with(1);
}

#[test]
#[ignore = "waits for minutes; run it with `scripts/test qemu --ignored`"]
fn a_rollback_revives_a_guest_that_no_longer_answers() {
    let project = with_work(Project::new());
    project.sh("echo 4 > later");
    project.clawk(&["checkpoint"]).succeeds();
    let readers = [(); 32].map(|()| Project::start(project.script("echo; cat >/dev/null")));
    let freeze_init = "set -e; touch ~/wreck; ice=/sys/fs/cgroup/ice; sudo mkdir $ice
        echo 1 | sudo tee $ice/cgroup.procs $ice/cgroup.freeze >/dev/null
        until grep -q 'frozen 1' $ice/cgroup.events; do sleep 0.1; done; mkdir frozen";
    let mut wrecker = project.script(freeze_init).stderr(Stdio::null()).spawn().unwrap();
    // Without the folder, the workspace is as it was at the checkpoint.
    eventually("init is frozen", || fs::remove_dir(project.repo.join("frozen")).is_ok());
    // Their input fills the control stream, so that not even a question gets through.
    let floods = readers.map(|mut reader| {
        thread::spawn(move || {
            let _ = io::copy(&mut io::repeat(0), &mut reader.stdin.take().unwrap());
            reader.wait().unwrap()
        })
    });
    thread::sleep(Duration::from_secs(5));

    project.clawk(&["rollback"]).succeeds();
    assert!(floods.into_iter().all(|flood| !flood.join().unwrap().success()));
    assert!(!wrecker.wait().unwrap().success());
    assert_eq!(project.sh("test ! -e ~/wreck && cat later"), "4");
    assert_whole(&project);
}

/// Keeps a small filesystem mounted.
struct Mount(std::path::PathBuf);

impl Drop for Mount {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

#[test]
fn a_full_host_disk_fails_writes_and_snapshots_and_loses_nothing() {
    let project = Project::new();
    let mount = Mount(project.home.join("sandboxes"));
    fs::create_dir_all(&mount.0).unwrap();
    let resize = |options: &str| {
        Command::new("mount").args(["-t", "tmpfs", "-o", options, "none"]).arg(&mount.0).succeeds()
    };
    resize("size=40M,mode=700");
    let project = with_work(project);
    project.sh("echo kept > ~/note; sync");

    let fill = "dd if=/dev/zero of=$HOME/big bs=1M count=60 conv=fsync";
    assert_contains(&project.script(fill).fails_with(1), "rror");
    assert_contains(&project.clawk(&["snapshot"]).fails_with(1), "No space left");
    resize("remount,size=1G");
    project.clawk(&["down"]).succeeds();
    assert_whole(&project);
    assert_eq!(project.sh("cat ~/note; touch ~/new"), "kept");
    project.clawk(&["destroy", "-f"]).succeeds();
}

#[test]
fn commands_that_race_on_one_sandbox_end_cleanly() {
    let project = with_work(Project::new());
    let run = &["run", "--", "true"][..];
    let destroy = &["destroy", "-f"][..];
    let pairs: [[&[&str]; 2]; 6] = [
        [&["snapshot"], run],
        [&["checkpoint"], &["down"]],
        [&["snapshot"], &["snapshot"]],
        [&["pause"], destroy],
        [destroy, run],
        [destroy, destroy],
    ];
    for pair in pairs {
        let racers = pair.map(|args| project.clawk(args).stderr(Stdio::piped()).spawn().unwrap());
        for output in racers.map(|racer| racer.wait_with_output().unwrap()) {
            let code = output.status.code();
            let error = text(&output.stderr);
            let is_explained =
                matches!(code, Some(1 | 125 | 129 | 143)) && !error.contains("panic");
            assert!(code == Some(0) || is_explained, "{pair:?}: {code:?} {error}");
        }
        assert_whole(&project);
    }
    project.clawk(destroy).succeeds();
    eventually("no process is left", || project.processes().is_empty());
}
