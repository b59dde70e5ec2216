//! Pods, nodes, API servers and clients that go away.

use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use super::namespace::{Namespace, script};
use crate::fixture::{Outcome, Project, assert_contains, eventually};
use crate::remote::host_tools::journey::{self, read};

/// Adds a line to a file on the disk and to one in the workspace, and returns what both then have.
fn work(project: &Project, word: &str) -> String {
    project.sh(&format!(
        "echo {word} | sudo tee -a /on-disk >>work; sync; cmp /on-disk work && xargs <work"
    ))
}

#[test]
fn sandboxes_spread_and_no_fault_loses_synced_work() {
    let namespace = Namespace::alone("faults");
    let project = &namespace.project;
    project.clawk(&["--on=far", "up", "--yes"]).succeeds();
    project.clawk(&["--on=far", "create", "second"]).succeeds();
    let ([pod, node], [_, other_node]) = (namespace.pod_of("repo"), namespace.pod_of("second"));
    assert_ne!(node, other_node);

    let (_terminal, mut client, process) = journey::start_agent(project);
    work(project, "start");
    client.kill().and_then(|()| client.wait()).unwrap();
    journey::talk(project, "client", &process);

    let (mut terminal, mut client) = journey::return_to_agent(project);
    namespace.kubectl(&format!("delete pod {pod}")).succeeds();
    terminal.expect("clawk attach");
    client.wait().unwrap();
    assert_eq!(work(project, "pod"), "start pod");
    journey::talk(project, "pod", &process);

    script(&["kill", "api"]);
    assert_eq!(project.json(&["status"])["vm_state"], "unknown");
    thread::scope(|scope| {
        scope.spawn(|| script(&["start", "api"]));
        assert_eq!(work(project, "api"), "start pod api");
    });
    journey::talk(project, "api", &process);

    script(&["kill", &node]);
    assert_contains(
        &project.script("true").fails_with(125),
        &format!("the node {node}, which has repo, does not answer"),
    );
    project.clawk(&["run", "--name=second", "--", "true"]).succeeds();
    script(&["start", &node]);
    assert_eq!(work(project, "node"), "start pod api node");
    assert_eq!(project.sh("xargs <~/.talk/log"), "first client pod api");
    project.clawk(&["accept", "--yes"]).succeeds();
    assert_eq!(read(project, "work"), "start\npod\napi\nnode\n");
}

#[test]
fn a_client_that_is_killed_while_it_creates_leaves_nothing_behind() {
    let namespace = Namespace::new("killed");
    let project = &namespace.project;
    let up = || project.clawk(&["--on=far", "up", "--yes"]);
    let began = Instant::now();
    up().succeeds();
    let took = began.elapsed();
    for delay in [Duration::ZERO, took / 2] {
        project.clawk(&["destroy", "--force"]).succeeds();
        assert_eq!(namespace.objects(), "");
        let mut client = up().stderr(Stdio::null()).spawn().unwrap();
        eventually("it has a claim", || !namespace.objects().is_empty());
        thread::sleep(delay);
        client.kill().and_then(|()| client.wait()).unwrap();
    }
    up().succeeds();
    assert_eq!(project.sh("cat changed"), "uncommitted");
    project.clawk(&["destroy"]).succeeds();
    assert_eq!(namespace.objects(), "");
}

#[test]
fn a_sandbox_whose_claim_is_deleted_is_not_stopped_and_can_be_moved_home() {
    let namespace = Namespace::new("claim");
    let project = &namespace.project;
    project.clawk(&["--on=far", "up", "--yes"]).succeeds();
    work(project, "before");
    namespace.kubectl("delete persistentvolumeclaims --all --wait=false").succeeds();
    assert_eq!(project.sandboxes()[0]["vm_state"], "unknown");
    assert_contains(&project.script("true").fails_with(125), "has been deleted");
    assert_contains(&project.clawk(&["down"]).fails_with(1), "clawk move repo --to local");
    project.clawk(&["move", "--to", "local"]).succeeds();
    assert_eq!(work(project, "after"), "before after");
    assert_eq!(namespace.objects(), "");
}
