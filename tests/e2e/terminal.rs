//! Shells and commands on a terminal.

use std::process::Child;

use rustix::process::Signal;

use crate::fixture::{Outcome, Project, Pty, assert_contains, eventually, signal};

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
        pty.expect("\r\n\x1b[J");
    }
    let mut child = shell(&project, &mut pty);
    project.clawk(&["destroy"]).succeeds();
    assert_eq!((child.wait().unwrap().code(), pty.settings()), (Some(125), before));
    pty.expect("the sandbox stopped");
}

#[test]
fn the_prompt_starts_on_a_clean_line_after_a_snapshot() {
    let project = Project::new();
    let mut pty = Pty::new(24, 80);
    let draw = r"printf '\033[?25l\033[>1u> typing\nfooter\033[1A'; sleep 600";
    let mut child = pty.spawn(project.clawk(&["run", "--", "sh", "-c", draw]));
    pty.expect("footer\x1b[1A");
    project.clawk(&["snapshot"]).succeeds();
    child.wait().unwrap();
    pty.expect("\x1b[<1u\x1b[?25h");
    pty.expect("\r\n\x1b[J");
}

/// Some programs leave the stop to the kernel, some raise `SIGTSTP`, and some `SIGSTOP`.
#[test]
fn a_command_suspends_to_the_hosts_shell_and_fg_continues_it() {
    let project = Project::new();
    project.clawk(&["up"]).succeeds();
    let mut pty = Pty::new(24, 200);
    let mut host = pty.spawn(project.host_shell());
    for (stop, key) in [(":", "\x1a"), ("kill -TSTP 0", "\r"), ("kill -STOP 0", "\r")] {
        let script = format!("echo $((6*7)); read _; seq 20000; {stop}; echo $((7*8)); exit 5");
        pty.press(&format!("\"$CLAWK\" run -- sh -c '{script}'\r"));
        pty.expect("42\r");
        pty.press(key);
        if key == "\r" {
            pty.expect("\n20000\r");
        }
        pty.expect("Stopped");
        pty.press("echo host $((8*9)); fg; echo status $?\r");
        pty.expect("host 72");
        if key != "\r" {
            pty.press("\r");
        }
        pty.expect("\n56\r");
        pty.expect("status 5");
    }
    pty.press("exit\r");
    host.wait().unwrap();
    eventually("init's helpers have ended", || {
        !project.sh("cat /proc/*/comm").contains("clawk-job")
    });

    // With no shell to return to, it goes on.
    let pty = Pty::new(24, 80);
    let mut alone = pty.spawn(project.script("kill -STOP 0; exit 6"));
    assert_eq!(alone.wait().unwrap().code(), Some(6));
}

#[test]
fn a_suspended_command_obeys_bg_and_kill() {
    let project = Project::new();
    project.clawk(&["up"]).succeeds();
    let mut pty = Pty::new(24, 200);
    let mut host = pty.spawn(project.host_shell());
    let suspend = |pty: &mut Pty, first: &str, script: &str| {
        pty.press(&format!("set -b; \"$CLAWK\" run -- sh -c '{first}; echo $((6*7)); {script}'\r"));
        pty.expect("42\r");
        pty.press("\x1a");
        pty.expect("Stopped");
    };
    suspend(&mut pty, ":", "until [ -e go ]; do sleep 0.1; done; echo $((7*8)); read x; exit $x");
    pty.press("bg; touch go\r");
    pty.expect("56\r");
    pty.press("fg; echo status $?\r");
    pty.expect("exit $x'\r");
    pty.press("5\r");
    pty.expect("status 5");

    // One that needs the terminal stops again.
    suspend(&mut pty, r#"printf "\033[?2004h""#, "sleep 600");
    pty.press("bg\r");
    pty.expect("Stopped");
    pty.press("kill %%\r");
    pty.expect("Exit 143");
    pty.press("exit\r");
    host.wait().unwrap();
}

#[test]
fn an_attach_continues_a_suspended_command_and_sends_no_signal_to_one_that_runs() {
    let project = Project::new();
    let script = "trap 'n=$((n+1))' CONT; n=0; echo ready; while :; do read x && eval $x; done";
    let mut pty = Pty::new(24, 200);
    let mut first = pty.spawn(project.script(script));
    pty.expect("ready");
    project.clawk(&["snapshot"]).succeeds();
    first.wait().unwrap();

    let mut host = pty.spawn(project.host_shell());
    pty.press("\"$CLAWK\" attach\r");
    pty.expect("ready");
    pty.press("echo got $n; kill -TSTP 0\r");
    pty.expect("got 0");
    pty.expect("Stopped");
    project.clawk(&["snapshot"]).succeeds();

    let mut other = Pty::new(24, 200);
    let mut second = other.spawn(project.clawk(&["attach"]));
    other.expect("got 0");
    other.press("exit $n\r");
    assert_eq!(second.wait().unwrap().code(), Some(1));
    host.kill().and_then(|()| host.wait()).unwrap();
}

#[test]
fn a_terminal_that_only_the_host_knows_works_in_the_guest() {
    let project = Project::new();
    let entry = project
        .clawk(&["run", "--", "cat", "/usr/share/terminfo/v/vt100"])
        .output()
        .unwrap()
        .stdout;
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("78")).unwrap();
    std::fs::write(folder.path().join("78/xterm-novel"), entry).unwrap();
    for (term, shown) in
        [("xterm-novel", "xterm-novel -1 -1"), ("unheard-of", "xterm-256color 256 256")]
    {
        let mut pty = Pty::new(24, 80);
        let mut command = project.script("echo $TERM $(tput colors) $(sudo tput colors)");
        command.env("TERM", term).env("TERMINFO", folder.path());
        let mut child = pty.spawn(command);
        pty.expect(shown);
        child.wait().unwrap();
    }
}

#[test]
fn a_login_shell_keeps_the_path_and_programs_install_without_sudo() {
    let project = Project::new();
    project.sh("mkdir -p ~/.local/bin ~/tool; cd ~/tool
        printf '#!/bin/sh\\necho $0' >tool; chmod +x tool; cp tool ~/.local/bin/mine
        echo '{\"name\": \"tool\", \"version\": \"1.0.0\", \"bin\": \"tool\"}' >package.json
        npm install --global --offline --no-audit --install-links .");
    let found = "/home/agent/.local/bin/mine\n/usr/local/bin/tool";
    assert_eq!(project.sh("mine; tool"), found);
    // Debian's profile would leave out the folders of the system's programs.
    let path = project.sh("printf %s $PATH");
    assert_contains(&project.sh("bash -lc 'echo $PATH'"), &path);
}
