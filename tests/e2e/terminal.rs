//! `clawk run shell` on a terminal.

use std::process::Child;

use rustix::process::Signal;

use crate::fixture::{Outcome, Project, Pty, signal};

fn shell(project: &Project, pty: &mut Pty) -> Child {
    let child = pty.spawn(project.clawk(&["run", "shell"]));
    pty.expect("agent@repo");
    child
}

#[test]
fn the_shell_has_the_terminals_size_and_job_control() {
    let project = Project::new();
    let mut pty = Pty::new(31, 101);
    let before = pty.settings();
    let mut child = shell(&project, &mut pty);
    assert_ne!(pty.settings(), before);
    pty.press("echo $(stty size) $TERM $PWD\r");
    pty.expect(&format!("31 101 xterm-256color {}", project.repo.display()));

    pty.press("sh -c 'trap \"stty size\" WINCH; echo $((6*7)); while :; do sleep 0.2; done'\r");
    pty.expect("42");
    pty.resize(40, 120);
    pty.expect("40 120");
    pty.press("\x03");
    pty.expect("agent@repo");

    pty.press("exit 5\r");
    assert_eq!(child.wait().unwrap().code(), Some(5));
    assert_eq!(pty.settings(), before);
}

#[test]
fn the_terminal_is_restored_on_every_way_out() {
    let project = Project::new();
    let mut pty = Pty::new(24, 80);
    let before = pty.settings();
    for (sent, status) in [(Signal::TERM, 143), (Signal::HUP, 129), (Signal::INT, 130)] {
        let mut child = shell(&project, &mut pty);
        signal(child.id(), sent);
        assert_eq!((child.wait().unwrap().code(), pty.settings()), (Some(status), before.clone()));
        pty.expect("\x1b[?25h");
    }
    let mut child = shell(&project, &mut pty);
    project.clawk(&["destroy"]).succeeds();
    assert_eq!((child.wait().unwrap().code(), pty.settings()), (Some(125), before));
    pty.expect("the sandbox stopped");
}
