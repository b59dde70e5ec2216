//! `clawk.mod`, from the question on the terminal to what the guest sees.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use clawk_lab::Server;

use crate::fixture::{Outcome, Project, Pty, assert_contains};
use crate::workspace::on_host;

#[test]
fn a_file_takes_effect_once_it_is_approved_on_a_terminal() {
    let project = Project::new();
    on_host(&project, "mkdir ../data; echo shared > ../data/file; echo secret > .env");
    let text = "sandbox ( vm ( cpu 1 ) shares ( ../data ~/data ) hide .env private out )";
    fs::write(project.repo.join("clawk.mod"), text).unwrap();
    assert_contains(&project.script("true").fails_with(125), "--yes");

    for (answer, is_approved) in [("\n", false), ("y\n", true)] {
        let mut pty = Pty::new(24, 200);
        let mut clawk = pty.spawn(project.clawk(&["up"]));
        pty.expect("data as /home/agent/data");
        pty.expect("Approve? [y/N] ");
        pty.press(answer);
        assert_eq!(clawk.wait().unwrap().success(), is_approved);
        assert_eq!(project.sandboxes().len(), usize::from(is_approved));
    }
    let seen =
        project.sh("nproc; cat ~/data/file; ! touch ~/data/new && test ! -e .env && touch out/a");
    assert_eq!(seen, "1\nshared");
    assert!(!project.repo.join("out/a").exists());

    project.sh("rm clawk.mod");
    assert_eq!(project.json(&["status"])["mod_changed"], true);
    project.clawk(&["destroy"]).succeeds();
    assert_contains(&project.script("cat .env").fails_with(125), "- hide .env");
}

#[test]
fn a_root_shares_its_folder_and_the_repositories_that_it_includes() {
    let project = Project::new();
    on_host(
        &project,
        "git init -q api; git init -q ../lib; touch api/.env api/key api/a ../lib/.env ../lib/key
        echo 'sandbox ( includes ( api ../lib ) hide .env )' > clawk.mod
        echo 'sandbox ( hide key )' > api/clawk.mod",
    );
    project.clawk(&["up", "--yes"]).succeeds();
    let seen = project.sh("echo $(ls -A api) / $(ls -A ../lib) / $(ls)");
    assert_eq!(seen, ".git a clawk.mod / .git key / api clawk.mod");
}

#[test]
fn a_failed_hook_keeps_the_sandbox_and_apply_reaches_it_at_once() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = format!("host.clawk.internal:{}", listener.local_addr().unwrap().port());
    let _server = Server::start(listener, |mut stream| {
        BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
        stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nreached")
    });
    let project = Project::new();
    let apply = |rules: &str| {
        fs::write(project.outside().join("rules"), format!("policy corp ( {rules} )")).unwrap();
        project.clawk(&["apply", "-f", "../rules"]).succeeds();
    };
    apply("");
    let text = r#"sandbox ( network ( use corp ) on create "test -e ready" )"#;
    fs::write(project.repo.join("clawk.mod"), text).unwrap();
    assert_contains(&project.clawk(&["up", "--yes"]).fails_with(1), "test -e ready");
    assert_eq!(project.json(&["status"])["vm_state"], "running");

    on_host(&project, "touch ready");
    let fetch = format!("curl -sm 20 {host} || echo refused");
    assert_eq!(project.sh(&fetch), "refused");
    apply(&format!("allow {host}"));
    assert_eq!(project.sh(&fetch), "reached");
}

#[test]
fn variables_and_files_reach_hooks_shells_and_commands() {
    let mut project = Project::new();
    on_host(&project, "echo one > ../netrc");
    project.env.push(("OWN", "it's mine".into()));
    project.up_with(
        r#"sandbox (
            env ( OWN  ALIAS = ${OWN}  ELSE = ${UNSET:-fallback} )
            files ( ../netrc ~/deep/netrc 0600 )
            on create "echo create $OWN >> log"
            on up "echo up $ALIAS $ELSE $(cat ~/deep/netrc) >> log"
        )"#,
    );
    on_host(&project, "echo two > ../netrc");
    project.clawk(&["down"]).succeeds();
    project.clawk(&["run", "shell", "--", "-lc", "echo shell $OWN >> log"]).succeeds();
    assert_eq!(project.clawk(&["run", "--", "printenv", "ALIAS"]).succeeds(), "it's mine");
    assert_eq!(project.sh("stat -c '%U %a' ~/deep ~/deep/netrc"), "agent 755\nagent 600");
    let log =
        "create it's mine\nup it's mine fallback one\nup it's mine fallback two\nshell it's mine\n";
    assert_eq!(fs::read_to_string(project.repo.join("log")).unwrap(), log);
}

#[test]
fn a_file_that_is_missing_is_named_and_copied_once_it_exists() {
    let project = Project::new();
    fs::write(project.repo.join("clawk.mod"), "sandbox ( files ( ../netrc ~/netrc ) )").unwrap();
    let up = project.clawk(&["up", "--yes"]).output().unwrap();
    assert!(up.status.success(), "{up:?}");
    assert_contains(&String::from_utf8(up.stderr).unwrap(), "netrc does not exist");
    on_host(&project, "echo late > ../netrc");
    project.clawk(&["down"]).succeeds();
    assert_eq!(project.sh("cat ~/netrc"), "late");
}
