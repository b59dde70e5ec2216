//! What the user is told before work is lost or ended.

use super::project;
use crate::fixture::{Outcome, Project, Pty, assert_contains, text};

/// What a command that succeeds says on stderr.
fn said(project: &Project, args: &[&str]) -> String {
    project.clawk(args).fails_with(0)
}

#[test]
fn held_files_are_listed_wherever_the_user_looks_until_they_are_applied() {
    let project = project();
    project.on_host("mkdir hooks; echo old >hooks/pre-push; git add hooks; git commit -qm hook; git config core.hooksPath hooks");
    let run = said(&project, &["run", "--", "sh", "-c", "printf 'new\\033[2J\\n' >hooks/pre-push"]);
    for notice in [run, said(&project, &["diff"])] {
        assert_contains(&notice, "modified  hooks/pre-push");
    }
    assert_eq!(project.json(&["status"])["held"][0]["path"], "hooks/pre-push");
    assert_contains(&project.clawk(&["status"]).succeeds(), "clawk held repo");
    assert_contains(&said(&project, &["destroy"]), "clawk held repo --apply");

    let mut terminal = Pty::new(24, 200);
    let mut child = terminal.spawn(project.clawk(&["held", "--apply"]));
    terminal.expect("+new\\u{1b}[2J");
    terminal.expect("Apply? [y/N]");
    assert_eq!(project.on_host("cat hooks/pre-push"), "old");
    terminal.press("y\n");
    assert!(child.wait().unwrap().success());
    assert_eq!(project.git(&["status", "-suno"]), " M hooks/pre-push");
    assert_eq!(project.json(&["held"])["held"], serde_json::json!([]));
}

#[test]
fn destroy_names_unaccepted_work_and_accept_shows_its_plan_and_its_undo() {
    let project = project();
    project
        .clawk(&["run", "--isolated", "--", "sh", "-c", "echo guest >b; git commit -qam guest"])
        .succeeds();
    assert_contains(&said(&project, &["destroy"]), "1 commit(s) and 1 changed file(s)");
    assert_eq!(project.clawk(&["accept", "--dry-run"]).succeeds(), "modified  b");
    assert_eq!(project.json(&["accept"])["commits"], 1);
    assert_eq!(project.on_host("cat b"), "guest");
    project.clawk(&["rollback"]).succeeds();
    assert_eq!(project.on_host("cat b; git log --format=%s; git status -suno"), "b\none");
}

#[test]
fn a_rollback_asks_before_it_ends_commands_and_those_say_why_they_ended() {
    let project = project();
    let command = Project::start(project.script("echo guest >b; echo ready; sleep 999"));
    for (answer, contents) in [("n\n", "guest"), ("y\n", "b")] {
        let mut terminal = Pty::new(24, 200);
        let mut child = terminal.spawn(project.clawk(&["rollback"]));
        terminal.expect("Roll back? [y/N]");
        terminal.press(answer);
        assert_eq!(child.wait().unwrap().success(), answer == "y\n");
        assert_eq!(project.on_host("cat b"), contents);
    }
    assert_contains(
        &text(&command.wait_with_output().unwrap().stderr),
        "`clawk rollback` has ended this",
    );
}

#[test]
fn a_rollback_that_cannot_restore_a_file_names_it_and_fails() {
    let project = project();
    project.clawk(&["run", "--rm", "--", "sh", "-c", "echo x >b; echo x >ignored"]).succeeds();
    project.on_host(
        "printf Z | dd of=$(echo ../home/undo/*/journal/1/kept/*) conv=notrunc status=none",
    );
    assert_contains(&project.clawk(&["rollback"]).fails_with(1), "not restored:\n  b: ");
    assert_eq!(project.on_host("cat ignored"), "i");
}

#[test]
fn without_a_name_a_destroyed_sandbox_is_not_mistaken_for_the_one_that_exists() {
    let project = project();
    project.sh("echo kept >b");
    project.clawk(&["destroy"]).succeeds();
    project.sh("true");
    assert_contains(&said(&project, &["rollback"]), "the work of an earlier sandbox stays");
    assert_eq!(project.on_host("cat b"), "kept");

    project.clawk(&["pause"]).succeeds();
    project.clawk(&["fork", "repo", "bad"]).succeeds();
    assert_eq!(project.json(&["status"])["vm_state"], "paused");
    project.sh_in("bad", "echo rejected >b");
    let command = Project::start(project.clawk(&[
        "run",
        "--name",
        "bad",
        "--",
        "sh",
        "-c",
        "echo; sleep 999",
    ]));
    project.clawk(&["destroy", "bad"]).succeeds();
    assert_contains(&text(&command.wait_with_output().unwrap().stderr), "`clawk destroy` has");
    assert_contains(&project.clawk(&["accept"]).fails_with(1), "`clawk accept bad`");
    assert_eq!(project.on_host("cat b"), "kept");

    project.clawk(&["run", "--rm", "--", "touch", "new"]).succeeds();
    assert_contains(&said(&project, &["diff"]), "for the one that exists, run `clawk diff repo`");
    assert_ne!(project.json(&["diff"])["sandbox"], "repo");
    assert_contains(&said(&project, &["rollback"]), "this is about the destroyed sandbox");
    assert!(!project.repo.join("new").exists());
    assert_contains(
        &said(&project, &["run", "--name", "typo", "--", "true"]),
        "there was no sandbox typo",
    );
}
