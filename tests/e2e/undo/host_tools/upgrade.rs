//! Sandboxes that the last release has left running or hibernated.

use std::process::Command;

use rustix::process::Signal;

use super::project;
use crate::fixture::{Outcome, Project, assert_contains, eventually, is_alive, signal};

/// Leaves a process that copies what is written to one named pipe into another.
const START: &str = "mkfifo ~/in ~/out; echo guest >>b
    setsid sh -c 'while read -r line <~/in; do echo \"$$ $line\" >~/out; done' >/dev/null 2>&1 </dev/null &";
const PING: &str = "echo ping >~/in; cat ~/out";

fn released(project: &Project, args: &[&str]) -> Command {
    let program = std::env::var_os("CLAWK_TEST_RELEASED");
    project.command_of(program.expect("run this through `scripts/test qemu`"), args)
}

/// Returns the project, and what its process answers.
fn started_by_the_release() -> (Project, String) {
    let mut project = project();
    project.env.push(("TOKEN", "the-real-value".into()));
    project.on_host("echo 'sandbox ( secrets ( TOKEN a.test ) env ( A = b ) )' >clawk.mod");
    released(&project, &["run", "--yes", "--", "sh", "-c", START]).succeeds();
    let answer = released(&project, &["run", "--", "sh", "-c", PING]).succeeds();
    assert_contains(&answer, " ping");
    (project, answer)
}

/// Sends each kind of request that the daemon has.
fn use_fully(project: &Project, answer: &str) {
    assert_eq!(project.sh(PING), answer);
    assert_eq!(project.sh("echo $A"), "b");
    assert!(!["", "the-real-value"].contains(&&*project.sh("echo $TOKEN")));
    project.clawk(&["network", "allow", "b.test"]).succeeds();
    let said = project.script("curl -s http://blocked.test; exit 9").fails_with(9);
    assert_contains(&said, "blocked blocked.test");
    assert_eq!(project.json(&["network", "denials"])["denials"][0]["host"], "blocked.test");
    assert_contains(&project.clawk(&["diff"]).succeeds(), "+guest");
    project.clawk(&["checkpoint"]).succeeds();
    project.clawk(&["pause"]).succeeds();
    project.clawk(&["snapshot"]).succeeds();
    assert_eq!(project.sh(PING), answer);

    project.clawk(&["rollback", "--to", "1"]).succeeds();
    assert_eq!(project.sh("cat b; ls ~/in 2>/dev/null || true"), "b");
}

#[test]
fn one_that_runs_keeps_its_daemon_and_its_processes() {
    let (project, answer) = started_by_the_release();
    let keeper = project.json(&["status"])["keeper_pid"].clone();
    assert_eq!(project.sh(PING), answer);
    assert_eq!(project.json(&["status"])["keeper_pid"], keeper);
    use_fully(&project, &answer);
}

#[test]
fn one_that_hibernates_wakes_under_the_new_daemon_with_its_processes() {
    let (project, answer) = started_by_the_release();
    let keeper = project.json(&["status"])["keeper_pid"].as_u64().unwrap();
    released(&project, &["snapshot"]).succeeds();
    // As a restart of the host does.
    signal(keeper, Signal::KILL);
    eventually("the old keeper is gone", || !is_alive(keeper));
    project.clawk(&["resume"]).succeeds();
    assert_eq!(project.json(&["status"])["start"], "resumed");
    use_fully(&project, &answer);
}
