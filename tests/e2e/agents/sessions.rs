//! Seeing sessions, returning to them, and what crosses an agent's terminal.

use std::fs;

use serde_json::Value;

use super::with_stand_in;
use crate::fixture::{Outcome, Project, Pty, assert_contains, eventually};

fn session(project: &Project, label: &str) -> Value {
    let all = project.json(&["ps"])["sessions"].as_array().unwrap().clone();
    all.into_iter().rfind(|it| it["label"] == label).unwrap_or_default()
}

#[test]
fn a_detached_command_is_listed_peeked_at_returned_to_and_killed() {
    let mut project = Project::new();
    let told = project.outside().join("told");
    project.host_program("notify-send", &format!("#!/bin/sh\necho \"$*\" >>{}", told.display()));
    let hears = |news: &str| {
        eventually(news, || fs::read_to_string(&told).unwrap_or_default().contains(news))
    };
    let start =
        |label, script| project.clawk(&["run", "-d", "--session", label, "--", "sh", "-c", script]);

    let id = start("count", "seq 300; read line; echo got $line; sleep 1000").succeeds();
    hears("count waits for you");
    assert_eq!(session(&project, "count")["id"], id);
    assert_eq!(project.clawk(&["peek", &id[..4], "-n", "2"]).succeeds(), "299\n300");
    assert_contains(&start("count", "true").fails_with(125), "labelled count is running");

    project.clawk(&["snapshot"]).succeeds();
    assert_eq!(session(&project, "count")["asleep"], true);
    let mut terminal = Pty::new(24, 80);
    let mut client = terminal.spawn(project.clawk(&["attach", "--session", "count"]));
    for line in ["1\r\n2\r\n", "150\r\n", "300"] {
        terminal.expect(line);
    }
    terminal.press("this\r");
    terminal.expect("got this");
    let seen = session(&project, "count");
    assert_eq!((&seen["state"], &seen["attached"]), (&"working".into(), &true.into()));
    terminal.press("\x1c");
    terminal.expect(&format!("`clawk attach --session {id}` returns to it"));
    assert!(client.wait().unwrap().success());

    start("brief", "echo last words; curl -s http://refused.test; sleep 2; exit 3").succeeds();
    hears("was refused refused.test:80");
    hears("brief has ended with status 3");
    assert_eq!(project.clawk(&["peek", "brief"]).succeeds(), "last words");
    project.clawk(&["kill", "count", "brief"]).succeeds();
    assert_eq!(session(&project, "count")["exit_code"], 143);
    assert_eq!(session(&project, "brief"), Value::Null);
    assert_eq!(project.sh("pgrep -c sleep || true"), "0");
}

#[test]
fn a_dropped_file_reaches_an_agent_and_a_hidden_one_needs_a_yes() {
    let project = with_stand_in();
    let dropped = |name: &str| {
        let path = project.outside().join(name);
        fs::write(&path, name).unwrap();
        format!("\x1b[200~'{}'\x1b[201~", path.display())
    };
    let mut terminal = Pty::new(24, 200);
    let mut client = terminal.spawn(project.clawk(&[]));
    terminal.expect("Run `clawk setup` first?");
    terminal.press("n\r");
    terminal.expect("pid");
    terminal.press(&(dropped("my notes.txt") + "\r"));
    terminal.expect("heard");
    terminal.expect("/my_notes.txt");
    terminal.press(&dropped(".secret"));
    terminal.expect("It is a hidden file. [y/N]");
    terminal.press("\r");
    terminal.expect("/.secret'");
    terminal.press("\rquit\r");
    assert_eq!(client.wait().unwrap().code(), Some(3));
    assert_eq!(project.sh("find ~/.cache/clawk/pasted -type f -exec cat {} +"), "my notes.txt");
}
