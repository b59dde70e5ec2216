//! Making a sandbox's environment, and changing it while the sandbox exists.

mod host_tools;

use std::fs;
use std::io::{Read, Write};
use std::thread;

use crate::fixture::{Outcome, Project, Pty, assert_contains, is_slow_bed};
use crate::workspace::on_host;

#[test]
fn a_share_comes_and_goes_under_a_terminal_and_a_stream_that_lose_nothing() {
    let project = Project::new();
    on_host(&project, "mkdir ../data; echo shared >../data/file");
    project.up_with("sandbox ( vm ( memory 512MiB ) )");
    let mut pty = Pty::new(24, 80);
    let mut shell = pty.spawn(project.clawk(&["run", "--", "sh"]));
    pty.press("kept=$((6 * 7)); echo set-$kept\r");
    pty.expect("set-42");
    let mut cat = Project::start(project.script("echo ready; cat; exit 7"));
    let (mut input, mut output) = (cat.stdin.take().unwrap(), cat.stdout.take().unwrap());
    let worker = project.json(&["status"])["pid"].clone();

    let mut sent = Vec::new();
    let received = thread::scope(|scope| {
        let reader = scope.spawn(move || {
            let mut bytes = Vec::new();
            output.read_to_end(&mut bytes).map(|_| bytes).unwrap()
        });
        let adding =
            scope.spawn(|| project.clawk(&["share", "add", "../data", "~/data"]).succeeds());
        while !adding.is_finished() {
            let line = format!("{:01000}\n", sent.len());
            input.write_all(line.as_bytes()).unwrap();
            sent.extend(line.bytes());
            thread::sleep(std::time::Duration::from_millis(if is_slow_bed() { 100 } else { 1 }));
        }
        drop(input);
        reader.join().unwrap()
    });
    assert!(received == sent, "{} bytes of {} came back", received.len(), sent.len());
    assert_eq!(cat.wait().unwrap().code(), Some(7));
    pty.press("cat ~/data/file; touch ~/data/new || echo refused-$kept\r");
    pty.expect("shared");
    pty.expect("refused-42");

    let now = project.json(&["status"])["pid"].clone();
    assert_ne!(now, worker);
    let status = fs::read_to_string(format!("/proc/{now}/status")).unwrap();
    assert_contains(&status, "Seccomp:\t2");
    let listed = project.json(&["share", "list"])["shares"][0].clone();
    assert_eq!(
        (&listed["guest"], &listed["read_only"]),
        (&"/home/agent/data".into(), &true.into())
    );
    project.clawk(&["share", "remove", "repo", "../data"]).succeeds();
    pty.press("ls ~/data || exit $kept\r");
    assert_eq!(shell.wait().unwrap().code(), Some(42));
}
