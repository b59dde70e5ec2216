//! What an idle sandbox gives back.

use std::io::Read;
use std::net::TcpStream;
use std::{fs, thread};

use clawk_lab::Lab;
use serde_json::json;

use crate::fixture::{Outcome, Project, assert_contains, eventually};

/// In MiB, for a worker and its QEMU together; each counts its part of what they share.
fn resident(worker: u64) -> u64 {
    let tasks = fs::read_dir(format!("/proc/{worker}/task")).unwrap().flatten();
    let children: String =
        tasks.filter_map(|task| fs::read_to_string(task.path().join("children")).ok()).collect();
    let of = |pid: &str| {
        let summary = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
        summary
            .split_once("Pss:")
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<u64>()
            .unwrap()
            >> 10
    };
    of(&worker.to_string()) + children.split_whitespace().map(of).sum::<u64>()
}

#[test]
fn memory_that_the_guest_has_freed_returns_to_the_host() {
    let project = Project::new();
    project.sh("head -c 8M /dev/urandom > /dev/shm/kept; md5sum /dev/shm/kept > /dev/shm/sum");
    let worker = project.json(&["status"])["pid"].as_u64().unwrap();
    let before = resident(worker);
    project.sh("for size in 700 324; do dd if=/dev/zero of=/dev/shm/$size bs=1M count=$size status=none; done");
    let full = resident(worker);
    assert!(full > before + 900, "{before} MiB, then {full}");
    project.sh("rm /dev/shm/700");
    // What is freed during a release ends up behind all that this has set aside.
    eventually("a release has begun", || resident(worker) + 32 < full);
    project.sh("rm /dev/shm/324");
    // The guest wipes what it gives back, which takes minutes in an emulator on a busy host.
    for back in [256, 512, 768] {
        eventually(&format!("{back} MiB are back"), || {
            thread::sleep(std::time::Duration::from_millis(500));
            resident(worker) + back < full
        });
    }
    project.sh("md5sum -c /dev/shm/sum");
}

#[test]
fn an_idle_sandbox_hibernates_and_a_forwarded_port_wakes_it() {
    let _lab = Lab::enter();
    let project = Project::new();
    project.up_with("sandbox ( vm ( memory 512MiB ) forwards 8080:80 on up \"echo >> boots\" )");
    project.clawk(&["run", "--", "perl", "-e", super::COUNTING_SERVER]).succeeds();
    // A keeper reads the timeout as it starts.
    let keeper = project.json(&["status"])["keeper_pid"].as_u64().unwrap();
    project.clawk(&["snapshot"]).succeeds();
    crate::fixture::signal(keeper, rustix::process::Signal::KILL);
    project.edit_record("repo", "idle_timeout", json!({ "secs": 3, "nanos": 0 }));

    project.sh("sleep 5");
    for expected in ["1", "2"] {
        eventually("it hibernates", || project.json(&["status"])["stop_reason"] == "idle");
        let mut answer = String::new();
        TcpStream::connect("127.0.0.1:8080").unwrap().read_to_string(&mut answer).unwrap();
        assert_eq!(answer, expected);
    }
    assert_eq!(project.sh("wc -l < boots"), "1");
}

#[test]
fn when_memory_is_short_an_idle_sandbox_makes_room_and_a_busy_one_does_not() {
    let mut project = Project::new();
    project.clawk(&["create", "idle", "--memory=512MiB"]).succeeds();
    let mut busy = Project::start(project.clawk(&[
        "run",
        "--name=busy",
        "--memory=512MiB",
        "--",
        "sh",
        "-c",
        "echo; cat",
    ]));
    eventually("one counts as idle", || {
        project.json(&["status", "idle"])["idle_seconds"].is_number()
    });

    project.env.push(("CLAWK_HOST_RESERVE_MIB", u32::MAX.to_string().into()));
    let output = project.clawk(&["run", "--rm", "--memory=512MiB", "--", "true"]).output().unwrap();
    assert!(output.status.success());
    assert_contains(
        &crate::fixture::text(&output.stderr),
        "the idle sandbox idle is saved to disk",
    );
    let states: Vec<_> =
        project.sandboxes().iter().map(|sandbox| sandbox["stop_reason"].clone()).collect();
    assert_eq!(states, [json!(null), json!("low_memory")]);
    assert!(busy.wait().unwrap().success());
}
