//! `clawk run -- COMMAND`: streams, signals and statuses.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::{fs, thread};

use rustix::process::Signal;

use crate::fixture::{Outcome, Project, assert_contains, eventually, is_slow_bed, signal, text};

#[test]
fn git_works_in_the_live_repo_from_any_of_its_folders() {
    let project = Project::new();
    let deep = project.repo.join("src/deep");
    fs::create_dir_all(&deep).unwrap();
    fs::write(deep.join("a.txt"), "one\n").unwrap();
    fs::write(project.outside().join("secret"), "").unwrap();
    assert_eq!(
        project.clawk(&["run", "--", "pwd"]).current_dir(&deep).succeeds(),
        deep.to_str().unwrap()
    );
    assert_eq!(project.sh("git status --short; ls ..; ls ~/workspace/"), "?? src/\nrepo\nsrc");

    project
        .sh("git add . && git -c user.name=Guest -c user.email=guest@example.com commit -qm First");
    assert_eq!(project.git(&["log", "--format=%s"]), "First");
    fs::write(deep.join("a.txt"), "two, from the host\n").unwrap();
    assert_eq!(project.sh("cat src/deep/a.txt"), "two, from the host");
    assert_eq!(project.sandboxes().len(), 1);
}

#[test]
fn streams_arguments_and_variables_pass_through() {
    let project = Project::new();
    let output =
        project.script("echo out; echo err >/dev/stderr; cat; test ! -t 1").output().unwrap();
    assert_eq!((output.status.code(), text(&output.stdout).as_str()), (Some(0), "out\n"));
    assert!(text(&output.stderr).ends_with("err\n"));

    let bytes = project
        .clawk(&["run", "--", "printf", "%s|", "", "a b"])
        .arg(OsStr::from_bytes(b"\xff"))
        .output();
    assert_eq!(bytes.unwrap().stdout, b"|a b|\xff|");
    let mut with_variables = project.clawk(&[
        "run",
        "-e",
        "A=b=c",
        "-e",
        "PASSED",
        "shell",
        "--",
        "-c",
        "echo $A $PASSED $KEPT",
    ]);
    assert_eq!(with_variables.envs([("PASSED", "yes"), ("KEPT", "leaked")]).succeeds(), "b=c yes");
}

#[test]
fn statuses_are_those_of_a_shell() {
    let project = Project::new();
    project.script("exit 42").fails_with(42);
    project.script("kill -KILL $$").fails_with(137);
    assert_contains(
        &project.clawk(&["run", "--", "no-such-program"]).fails_with(127),
        "command not found",
    );
    assert_contains(
        &project.clawk(&["run", "--", "/etc/passwd"]).fails_with(126),
        "Permission denied",
    );
    assert_contains(
        &project.clawk(&["run", "--memory", "4", "--", "true"]).fails_with(125),
        "such as 4GiB",
    );
    project.clawk(&["list", "--nonsense"]).fails_with(2);
    assert_contains(&project.clawk(&["down", "other"]).fails_with(1), "no sandbox named other");
}

#[test]
fn signals_reach_the_command() {
    let project = Project::new();
    for (sent, name) in [(Signal::INT, "INT"), (Signal::TERM, "TERM"), (Signal::USR1, "USR1")] {
        let mut child = Project::start(
            project.script(&format!("trap 'exit 7' {name}; echo ready; while :; do sleep 1; done")),
        );
        signal(child.id(), sent);
        assert_eq!(child.wait().unwrap().code(), Some(7), "{name}");
    }
    let mut child = Project::start(project.script("echo ready; exec sleep 600"));
    signal(child.id(), Signal::TERM);
    assert_eq!(child.wait().unwrap().code(), Some(143));
}

#[test]
fn a_command_whose_client_is_killed_is_hung_up_on() {
    let project = Project::new();
    let mut child = Project::start(project.script(
        "trap 'touch hung-up; exit' HUP; exec 2>&-; echo ready; while :; do sleep 1; done",
    ));
    child.kill().unwrap();
    child.wait().unwrap();
    eventually("the command has heard", || project.repo.join("hung-up").exists());
}

#[test]
fn a_closed_output_breaks_the_commands_pipe() {
    let project = Project::new();
    let mut child = Project::start(project.clawk(&["run", "--", "yes"]));
    child.stdout = None;
    assert_eq!(child.wait().unwrap().code(), Some(141));
}

#[test]
fn a_background_process_outlives_its_command_without_holding_it_up() {
    let project = Project::new();
    assert!(
        project
            .sh("(while echo tick; do touch /tmp/alive; sleep 0.2; done) & echo started")
            .contains("started")
    );
    project.sh("for round in 1 2 3; do until rm /tmp/alive 2>/dev/null; do sleep 0.1; done; done");
}

#[test]
fn a_quarter_gibibyte_passes_through_cat_intact() {
    let rounds = if is_slow_bed() { 16 } else { 256 };
    // A prime length, so that a lost or repeated chunk shifts the pattern.
    let block: Vec<u8> =
        (0..1_048_583u32).map(|index| index.wrapping_mul(2_654_435_761).to_be_bytes()[0]).collect();
    let project = Project::new();
    let mut child = Project::start(project.script("echo ready; cat; exit 3"));
    let mut stdin = child.stdin.take().unwrap();
    let mut stdout = child.stdout.take().unwrap();
    thread::scope(|scope| {
        let block = &block;
        scope.spawn(move || (0..rounds).for_each(|_| stdin.write_all(block).unwrap()));
        let mut seen = vec![0; block.len()];
        for round in 0..rounds {
            stdout.read_exact(&mut seen).unwrap();
            assert!(seen == *block, "block {round} differs");
        }
        assert_eq!(stdout.read(&mut seen).unwrap(), 0);
    });
    assert_eq!(child.wait().unwrap().code(), Some(3));
}

#[test]
fn a_slow_reader_stalls_only_its_own_command() {
    let project = Project::new();
    let stalled =
        Project::start(project.script("echo ready; head -c 20000000 /dev/zero; touch finished"));
    thread::scope(|scope| {
        for number in 0..16 {
            let project = &project;
            scope.spawn(move || {
                assert_eq!(project.sh(&format!("echo {number}")), number.to_string())
            });
        }
    });
    assert!(!project.repo.join("finished").exists());
    assert_eq!(stalled.wait_with_output().unwrap().stdout.len(), 20_000_000);
}
